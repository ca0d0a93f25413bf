"""`django.tasks` and its backport have the same shape, but each its own classes, signals and backends."""

import functools
import logging
import weakref
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured

BACKPORT = "django_tasks"
PREFERRED = "django.tasks" if django.VERSION >= (6, 0) else BACKPORT


class Announcement:
    """One of the signals about an attempt. Its receivers decide how much it has to cost."""

    def __init__(self, signals: Any, name: str) -> None:
        self.signal: Any = getattr(signals, name)
        self._logger: logging.Logger = signals.logger
        log = weakref.ref(getattr(signals, f"log_{name}"))
        self._built_in = [entry for entry in self.signal.receivers if log in entry]

    @property
    def is_only_logged(self) -> bool:
        """Whether its one receiver is the package's own, which writes a line and runs no query."""
        return bool(self.signal.receivers == self._built_in)

    @property
    def is_heard(self) -> bool:
        """Whether to send it has any effect, unless the task has failed."""
        return self.signal.receivers != self._built_in or self._logger.isEnabledFor(logging.INFO)

    @property
    def has_async_receivers(self) -> bool:
        return any(is_async for *_, is_async in self.signal.receivers)


class Api:
    def __init__(self, package: str) -> None:
        base, exceptions = import_module(f"{package}.base"), import_module(f"{package}.exceptions")
        self.backends: Any = import_module(package).task_backends
        self.signals: Any = import_module(f"{package}.signals")
        self.started = Announcement(self.signals, "task_started")
        self.finished = Announcement(self.signals, "task_finished")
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
