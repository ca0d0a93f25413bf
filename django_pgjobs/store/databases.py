"""Which database a queue operation uses. Reads go to the write alias too: a replica would be behind."""

from contextlib import AbstractContextManager

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import ProgrammingError, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError

from django_pgjobs import conf


def default_alias() -> str:
    try:
        model = apps.get_registered_model("django_pgjobs", "Job")
    except LookupError:
        raise ImproperlyConfigured(
            "Add 'django_pgjobs' to INSTALLED_APPS, and run `manage.py migrate`."
        ) from None
    return router.db_for_write(model)


def connection_for(database: str | None) -> BaseDatabaseWrapper:
    alias = default_alias() if database is None else database
    if alias not in connections.settings:
        raise ImproperlyConfigured(
            f"There is no database {alias!r}. {conf.suggest(alias, connections.settings)}"
        )
    connection = connections[alias]
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"django-pgjobs needs PostgreSQL, but the database {alias!r} is {connection.display_name}. "
            "Set its ENGINE to 'django.db.backends.postgresql'."
        )
    return connection


def connection_for_insert(database: str | None) -> BaseDatabaseWrapper:
    """Refuses to write outside the transaction that the caller believes it is in."""
    connection = connection_for(database)
    if database is None and len(connections.settings) > 1 and not connection.in_atomic_block:
        for other in connections.all(initialized_only=True):
            if other.in_atomic_block:
                raise TransactionManagementError(
                    f"A transaction is open on {other.alias!r}, but this would go to {connection.alias!r} "
                    f"and would not roll back with it. Say which you mean: database={other.alias!r} or "
                    f"database={connection.alias!r}."
                )
    return connection


class migration_advice(AbstractContextManager[None]):
    """Adds the remedy to an error that comes from missing tables or functions."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, ProgrammingError) or "pgjobs_" not in str(error):
            return
        if getattr(error.__cause__, "sqlstate", None) in {"42P01", "42883"} and "manage.py" not in str(error):
            error.args = (f"The tables of django-pgjobs are missing: run `manage.py migrate`. ({error})",)
