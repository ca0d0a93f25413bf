"""A task as a job. Its arguments are stored by name like any job's, so rules and the admin can read them."""

from __future__ import annotations

import dataclasses
import datetime as dt
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from django_pgjobs.backend import apis
from django_pgjobs.backend.observer import TaskRun
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.definition import JobFunction
from django_pgjobs.jobs.enqueue import Prepared
from django_pgjobs.jobs.failures import MASK
from django_pgjobs.jobs.parameters import Parameters
from django_pgjobs.store.records import Options

if TYPE_CHECKING:
    from django_pgjobs.backend import PostgresBackend
    from django_pgjobs.jobs.attempt import Attempt

# The fields of a task that `using()` changes, and what a job calls them.
_OPTIONS = {"queue_name": "queue", "priority": "priority", "run_after": "run_after", "backend": None}

_by_function: dict[Callable[..., Any], TaskJob] = {}

# Where positional arguments are stored when they have no names.
_UNNAMED = "*"


class _DecoratedParameters(Parameters):
    """A decorator may supply or remove arguments, so a call need not fit the signature that it shows."""

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return super().bind(args, kwargs)
        except TypeError:
            return {**kwargs, _UNNAMED: args}


class TaskJob(JobFunction[..., Any, Any]):
    """`Options.task` keeps how many of a call's arguments were positional, and what `using()` changed."""

    defaults = {"max_attempts": 1}

    def __init__(self, task: Any, sender: type) -> None:
        self.task = task
        self.api = apis.of(task)
        self.sender = sender
        # A task cannot leave these out, so their defaults give way to the settings.
        given = {"queue": task.queue_name} if task.queue_name != "default" else {}
        given |= {"priority": int(task.priority)} if task.priority else {}
        super().__init__(task.func, {**given, "takes_context": task.takes_context})
        # Its context is a `TaskContext`, which cannot see a request to cancel.
        self.takes_context = False
        # Rules and `sensitive` go by names, so they need calls that fit.
        if hasattr(task.func, "__wrapped__") and not (self.policy.rules or self.policy.sensitive):
            self.parameters = _DecoratedParameters(task.func, self.name, task.takes_context)

    def observe(self, attempt: Attempt, arguments: dict[str, Any]) -> TaskRun:
        return TaskRun(self, attempt, arguments)

    def _changes(self, task: Any) -> dict[str, Any]:
        if task is self.task:
            return {}
        return {
            name: getattr(task, name) for name in _OPTIONS if getattr(task, name) != getattr(self.task, name)
        }

    def like(self, task: Any, database: str | None) -> TaskJob:
        overrides = {
            option: value for name, value in self._changes(task).items() if (option := _OPTIONS[name])
        }
        if "priority" in overrides:
            overrides["priority"] = int(overrides["priority"])
        if database is not None:
            overrides["database"] = database
        return self.using(**overrides) if overrides else self

    def prepare_call(self, task: Any, args: list[Any], kwargs: dict[str, Any]) -> Prepared:
        prepared = self.prepare_named(self.parameters.bind(tuple(args), kwargs))
        if call := self._changes(task) | ({"args": len(args)} if args else {}):
            options = msgspec.structs.replace(prepared.run.options or Options(), task=call)
            prepared.run = msgspec.structs.replace(prepared.run, options=options)
        return prepared

    def task_as_called(self, options: Options) -> Any:
        if options.task is None or options.task.keys() == {"args"}:
            return self.task
        changes = {name: value for name, value in options.task.items() if name in _OPTIONS}
        if changes.get("run_after"):
            changes["run_after"] = dt.datetime.fromisoformat(changes["run_after"])
        # Not through `using()`, which would refuse a queue that has since left the settings.
        task = object.__new__(type(self.task))
        for field in dataclasses.fields(task):
            object.__setattr__(task, field.name, changes.get(field.name, getattr(self.task, field.name)))
        return task

    def arguments_as_called(
        self, named: dict[str, Any], options: Options
    ) -> tuple[list[Any], dict[str, Any]]:
        if _UNNAMED in named and isinstance(self.parameters, _DecoratedParameters):
            return named[_UNNAMED], {name: value for name, value in named.items() if name != _UNNAMED}
        count = options.task.get("args", 0) if options.task else 0
        if not count and self.parameters.by_keyword:
            return [], named
        args, kwargs = [], dict(named)
        # The count is only a wish: `Debounce` replaces arguments, SQL gives none, and functions change.
        for name, parameter in self.parameters.signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += kwargs.pop(name, ())
            elif parameter.kind in {parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD}:
                break
            elif len(args) < count or parameter.kind is parameter.POSITIONAL_ONLY:
                if name not in kwargs and name not in (options.sensitive or ()):
                    break
                args.append(kwargs.pop(name, MASK))
        return args, kwargs


def job_of(task: Any, backend: PostgresBackend) -> TaskJob:
    if (job := _by_function.get(task.func)) is None:
        # What `using()` returns may be the first that this backend sees of a task.
        declared = getattr(sys.modules.get(task.func.__module__), task.func.__name__, None)
        is_declared = isinstance(declared, type(task)) and declared.func is task.func
        job = _by_function[task.func] = TaskJob(declared if is_declared else task, type(backend))
        if is_declared and not registry.is_script(task.func.__module__):
            # Importing the task's module did not make it a job, so a worker must ask the backend.
            job.module = "django_pgjobs.backend"
    return job
