"""The backend for `django.tasks`, and for its backport `django-tasks`.

Each task becomes a job of the same name (`job.py`), whose row is reported as a `TaskResult` (`results.py`).
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from django_pgjobs import conf
from django_pgjobs.backend import apis, results
from django_pgjobs.backend.job import TaskJob, job_of
from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.enqueue import enqueue_one
from django_pgjobs.store import lookup
from django_pgjobs.store.databases import connection_for

if TYPE_CHECKING:
    from django.tasks.backends.base import BaseTaskBackend
else:
    BaseTaskBackend = apis.load(apis.PREFERRED).BaseTaskBackend


class PostgresBackend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True
    api: apis.Api

    def __new__(cls, *args: Any, **kwargs: Any) -> "PostgresBackend":
        # Both implementations build their backends from the one `TASKS` setting, with the same
        # arguments. Only the caller tells which of them this instance is for.
        backend = super().__new__(cls)
        is_backport = sys._getframe(1).f_globals.get("__name__") == apis.BACKPORT
        backend.api = apis.load(apis.BACKPORT if is_backport else apis.PREFERRED)
        backend.api.BaseTaskBackend.register(cls)
        return backend

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self.task_class = self.api.Task
        self.database: str | None = self.options.get("DATABASE")

    def validate_task(self, task: Any) -> None:
        """Called whenever a task is made, which is how workers come to know it."""
        self._validate(task)

    def _validate(self, task: Any) -> TaskJob:
        try:
            self.api.BaseTaskBackend.validate_task(self, task)
            return job_of(task, self)
        except InvalidJob as error:
            raise self.api.InvalidTask(str(error)) from None
        except self.api.InvalidTask as error:
            if self.queues and task.queue_name not in self.queues:
                error.args = (
                    f"{error} {conf.suggest(task.queue_name, self.queues)} "
                    f"To add a queue, list it in TASKS[{self.alias!r}]['QUEUES'].",
                )
            raise

    def job_for(self, task: Any) -> TaskJob:
        """The task's job, with the options that `task.using()` changed."""
        return self._validate(task).like(task, self.database)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = results.new(self.api, task, self.alias, args, kwargs)
        handle = enqueue_one(self.job_for(task).prepare_call(task, result.args, result.kwargs))
        results.update(result, id=str(handle.id))
        self.api.signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        state, digits = None, str(result_id).strip()
        if digits.isdecimal() and len(digits) < 19:
            with connection_for(self.database).cursor() as cursor:
                state = lookup.job_state(cursor, int(digits), arguments=True)
        if state is None:
            raise self.api.TaskResultDoesNotExist(result_id)
        job = registry.find(state.name, state.options.module if state.options else None)
        if not isinstance(job, TaskJob):
            raise self.api.TaskResultDoesNotExist(f"Job {digits} is {state.name}, which is not a known task.")
        return results.stored(job, int(digits), state)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        where = f"TASKS[{self.alias!r}]['OPTIONS']"
        problems = [
            f"{where}: {key!r} is not an option. {conf.suggest(key, ['DATABASE'])}"
            for key in self.options
            if key != "DATABASE"
        ]
        if not apps.is_installed("django_pgjobs"):
            problems.append(f"TASKS[{self.alias!r}] needs 'django_pgjobs' in INSTALLED_APPS.")
        elif self.database is not None:
            try:
                connection_for(self.database)
            except ImproperlyConfigured as error:
                problems.append(f"{where}: {error}")
        return [Error(problem, id="django_pgjobs.E100") for problem in problems]


def _adopt(name: str) -> None:
    """Make a job of a task that was declared for another backend, and sent to this one by `using()`."""
    try:
        task = None if registry.is_script(name.rpartition(".")[0]) else import_string(name)
    except Exception:
        # Then the job is unknown, and is reported as that.
        return
    if hasattr(type(task), "get_backend"):
        backends = apis.of(task).backends
        for backend in backends.all():
            if isinstance(backend, PostgresBackend):
                job_of(task, backend)


registry.finders.append(_adopt)
