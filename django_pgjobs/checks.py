"""System checks. None of them opens a connection."""

from collections.abc import Callable
from typing import Any

from django.core.checks import Error
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_pgjobs import conf
from django_pgjobs.exceptions import InvalidJob


def _database() -> None:
    from django.db.backends.postgresql.psycopg_any import is_psycopg3

    from django_pgjobs.store.databases import connection_for

    connection_for(None)
    if not is_psycopg3:
        raise ImproperlyConfigured("django-pgjobs needs psycopg 3: pip install 'psycopg[binary]'.")


def _settings() -> None:
    from django_pgjobs.jobs import middleware, options

    options.configured()
    middleware.installed()
    for pair in conf.settings().DIRECT_DATABASES.items():
        for alias in pair:
            if not isinstance(alias, str) or alias not in connections.settings:
                raise ImproperlyConfigured(f"PGJOBS['DIRECT_DATABASES']: {alias!r} is not in DATABASES.")


def _jobs() -> None:
    from django_pgjobs.jobs import registry, schedules

    schedules.check()
    limits: dict[str, tuple[int, str]] = {}
    for job in registry.all_jobs():
        if not registry.is_script(job.module):
            _ = job.run
        for group, limit in job.rules.group_limits().items():
            other_limit, other = limits.setdefault(group, (limit, job.name))
            if other_limit != limit:
                raise InvalidJob(
                    f"{other} and {job.name} share {group.rstrip(':')}, "
                    f"but give it the limits {other_limit} and {limit}."
                )


def check_configuration(**kwargs: Any) -> list[Error]:
    steps: list[Callable[[], None]] = [_database, _settings, _jobs]
    errors: list[Error] = []
    for number, step in enumerate(steps, 1):
        try:
            step()
        except (ImproperlyConfigured, InvalidJob) as error:
            if all(known.msg != str(error) for known in errors):
                errors.append(Error(str(error), id=f"django_pgjobs.E{number:03}"))
    return errors
