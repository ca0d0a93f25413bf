from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections, router
from django.db.models.signals import post_migrate, pre_migrate


class PgJobsConfig(AppConfig):
    name = "django_pgjobs"
    verbose_name = "Jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_pgjobs.checks import check_configuration

        checks.register(check_configuration)
        pre_migrate.connect(_refuse_other_databases, sender=self)
        post_migrate.connect(_install_without_migrations, sender=self)

    def clean_schedule(self, schedule: Any) -> None:
        """`Schedule.clean()` needs the registered jobs, which a model cannot import."""
        from django_pgjobs.jobs.schedules import clean_schedule

        clean_schedule(schedule)


def _refuse_other_databases(**kwargs: Any) -> None:
    """Test runners migrate before they run the checks."""
    from django_pgjobs.store.databases import connection_for

    connection_for(None)


def _install_without_migrations(app_config: AppConfig, using: str, **kwargs: Any) -> None:
    """Test runners can make tables from the models alone, which leaves out the SQL functions."""
    from django.db.migrations.loader import MigrationLoader

    from django_pgjobs.store import schema

    connection = connections[using]
    if (
        MigrationLoader.migrations_module(app_config.label)[0] is None
        and connection.vendor == "postgresql"
        and router.allow_migrate_model(using, app_config.get_model("Job"))
        and "pgjobs_job" in connection.introspection.table_names()
    ):
        schema.install_all(connection)
