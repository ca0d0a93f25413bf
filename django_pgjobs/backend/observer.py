"""A task's part in one attempt: its context, its signals and the form of its return value."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from django_pgjobs import codec
from django_pgjobs.backend import results
from django_pgjobs.backend.apis import Api

if TYPE_CHECKING:
    from django_pgjobs.backend.job import TaskJob
    from django_pgjobs.jobs.attempt import Attempt

_set = object.__setattr__


@functools.cache
def _running_result(api: Api) -> type:
    class TaskResult(api.TaskResult):  # type: ignore[misc,name-defined]
        """Most results are only seen by a logger, so a field is worked out when it is first read."""

        __slots__ = ("_run",)

        def __getattr__(self, name: str) -> Any:
            if name not in self.__dataclass_fields__:
                raise AttributeError(name)
            _set(self, name, value := self._run.field(name))
            return value

        def __repr__(self) -> str:
            """Error trackers collect it, so it runs no query and shows no argument."""
            return f"<TaskResult {self.task.module_path} #{self.id}, {self.status}>"

        def __reduce__(self) -> Any:
            fields = [getattr(self, name) for name in self.__dataclass_fields__]
            return object.__new__, (api.TaskResult,), fields

    return TaskResult


class TaskRun:
    def __init__(self, job: TaskJob, attempt: Attempt, arguments: dict[str, Any]) -> None:
        self._job, self._attempt, self._arguments = job, attempt, arguments
        self._started_at = timezone.now()
        self._task = job.task_as_called(attempt.options)
        result: Any = object.__new__(_running_result(job.api))
        self._result = result
        _set(result, "_run", self)
        _set(result, "id", str(attempt.id))
        _set(result, "task", self._task)
        _set(result, "status", job.api.Status.RUNNING)

    def field(self, name: str) -> Any:
        attempt = self._attempt
        match name:
            case "args" | "kwargs":
                # Read again, since the function may have changed what it was given.
                named = codec.decode(attempt.claimed.arguments or "")
                return self._job.arguments_as_called(named, attempt.options)[name == "kwargs"]
            case "started_at" | "last_attempted_at":
                return self._started_at
            case "backend":
                return self._task.backend
            case "worker_ids":
                return results.worker_ids(attempt.claimed.attempt)
            case "errors":
                return list(self._stored.errors) if attempt.claimed.attempt > 1 else []
            case "enqueued_at":
                return self._stored.enqueued_at
        return None

    @functools.cached_property
    def _stored(self) -> Any:
        return self._task.get_backend().get_result(self._result.id)

    def invoke(self) -> Any:
        job = self._job
        if job.is_async:
            return self._ainvoke()
        job.api.signals.task_started.send_robust(job.sender, task_result=self._result)
        return self._keep(self._call())

    async def _ainvoke(self) -> Any:
        job = self._job
        if self._task.takes_context or self._attempt.claimed.attempt > 1:
            # Async code cannot read it on demand.
            await sync_to_async(lambda: self._stored)()
        await job.api.signals.task_started.asend_robust(job.sender, task_result=self._result)
        return self._keep(await self._call())

    def _call(self) -> Any:
        job = self._job
        args, kwargs = job.arguments_as_called(self._arguments, self._attempt.options)
        if self._task.takes_context:
            return job.function(job.api.TaskContext(task_result=self._result), *args, **kwargs)
        return job.function(*args, **kwargs)

    def _keep(self, value: Any) -> Any:
        if value is not None:
            value = self._job.api.normalize_json(value)
            _set(self._result, "_return_value", value)
        return value

    def finish(self) -> None:
        job, attempt, result = self._job, self._attempt, self._result
        status = results.STATUSES.get(attempt.status, "READY")
        _set(result, "status", job.api.Status[status])
        if status != "READY":
            _set(result, "finished_at", timezone.now())
        if attempt.outcome is None or attempt.outcome.error is None or attempt.exception is None:
            return self._announce()
        try:
            earlier = result.errors
        except Exception:
            # The failure may be that of the database.
            earlier = []
        _set(result, "errors", [*earlier, results.task_error(job.api, attempt.outcome.error)])
        if job.policy.sensitive:
            # Django's logger would print the exception unmasked.
            return self._announce()
        try:
            raise attempt.exception
        except BaseException:
            # Receivers find the exception in `sys.exc_info()`.
            self._announce()

    async def afinish(self) -> None:
        await sync_to_async(self.finish)()

    def _announce(self) -> None:
        self._job.api.signals.task_finished.send_robust(self._job.sender, task_result=self._result)
