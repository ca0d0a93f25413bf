"""`django.tasks` and its backport have the same shape, but each its own classes, signals and backends."""

import functools
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured

BACKPORT = "django_tasks"
PREFERRED = "django.tasks" if django.VERSION >= (6, 0) else BACKPORT


class Api:
    def __init__(self, package: str) -> None:
        base, exceptions = import_module(f"{package}.base"), import_module(f"{package}.exceptions")
        self.backends: Any = import_module(package).task_backends
        self.signals: Any = import_module(f"{package}.signals")
        self.BaseTaskBackend: Any = import_module(f"{package}.backends.base").BaseTaskBackend
        self.Task: Any = base.Task
        self.TaskContext: Any = base.TaskContext
        self.TaskError: Any = base.TaskError
        self.TaskResult: Any = base.TaskResult
        self.Status: Any = base.TaskResultStatus
        self.normalize_json: Any = base.normalize_json
        self.InvalidTask: Any = getattr(
            exceptions, "InvalidTaskError" if package == BACKPORT else "InvalidTask"
        )
        self.TaskResultDoesNotExist: Any = exceptions.TaskResultDoesNotExist


@functools.cache
def load(package: str) -> Api:
    if find_spec(package) is None:
        raise ImproperlyConfigured(
            "Before Django 6.0, PostgresBackend needs: pip install 'django-tasks>=0.12'."
        )
    return Api(package)


def of(task: Any) -> Api:
    preferred = load(PREFERRED)
    return preferred if isinstance(task, preferred.Task) else load(BACKPORT)
