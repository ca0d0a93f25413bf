"""A task's part in one attempt: its context, its signals and the form of its return value."""

from __future__ import annotations

import datetime as dt
import functools
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from django_pgjobs import codec
from django_pgjobs.backend import results
from django_pgjobs.backend.apis import Announcement, Api

if TYPE_CHECKING:
    from django_pgjobs.backend.job import TaskJob
    from django_pgjobs.jobs.attempt import Attempt


@functools.cache
def _running_result(api: Api) -> type:
    class TaskResult(api.TaskResult):  # type: ignore[misc,name-defined]
        """Most results are only seen by a logger, so a field is worked out when it is first read."""

        __slots__ = ("_run",)

        def __getattr__(self, name: str) -> Any:
            if name not in self.__dataclass_fields__:
                raise AttributeError(name)
            object.__setattr__(self, name, value := self._run.field(name))
            return value

        def __repr__(self) -> str:
            """Error trackers collect it, so it runs no query and shows no argument."""
            return f"<TaskResult {self.task.module_path} #{self.id}, {self.status}>"

        def __reduce__(self) -> Any:
            fields = [getattr(self, name) for name in self.__dataclass_fields__]
            return object.__new__, (api.TaskResult,), fields

    return TaskResult


class TaskRun:
    _return_value: Any = None

    def __init__(self, job: TaskJob, attempt: Attempt, arguments: dict[str, Any]) -> None:
        self._job, self._attempt, self._arguments = job, attempt, arguments
        self._started_at = time.time()

    @functools.cached_property
    def _task(self) -> Any:
        return self._job.task_as_called(self._attempt.options)

    @functools.cached_property
    def _result(self) -> Any:
        return results.update(
            object.__new__(_running_result(self._job.api)),
            _run=self,
            id=str(self._attempt.id),
            task=self._task,
            status=self._job.api.Status.RUNNING,
        )

    def field(self, name: str) -> Any:
        attempt = self._attempt
        match name:
            case "args" | "kwargs":
                # Read again, since the function may have changed what it was given.
                named = codec.decode(attempt.claimed.arguments)
                return self._job.arguments_as_called(named, attempt.options)[name == "kwargs"]
            case "started_at" | "last_attempted_at":
                return results.like_now(dt.datetime.fromtimestamp(self._started_at, dt.UTC))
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

    def _read_ahead(self) -> None:
        """Async code cannot read the row on demand. If this fails, so does only the code that needs it."""
        with suppress(Exception):
            _ = self._stored

    def invoke(self) -> Any:
        if self._job.is_async:
            return self._ainvoke()
        if self._job.api.started.is_heard:
            self._announce(self._job.api.started)
        return self._keep(self._call())

    async def _ainvoke(self) -> Any:
        started = self._job.api.started
        if self._job.task.takes_context or started.has_async_receivers:
            await sync_to_async(self._read_ahead)()
        if not started.is_only_logged:
            await started.signal.asend_robust(self._job.sender, task_result=self._result)
        elif started.is_heard:
            self._announce(started)
        return self._keep(await self._call())

    def _call(self) -> Any:
        job = self._job
        args, kwargs = job.arguments_as_called(self._arguments, self._attempt.options)
        if job.task.takes_context:
            return job.function(job.api.TaskContext(task_result=self._result), *args, **kwargs)
        return job.function(*args, **kwargs)

    def _keep(self, value: Any) -> Any:
        if value is not None:
            self._return_value = value = self._job.api.normalize_json(value)
        return value

    def finish(self) -> None:
        job, attempt = self._job, self._attempt
        if attempt.outcome is None and not job.api.finished.is_heard and not job.task.takes_context:
            return None
        status = results.STATUSES.get(attempt.status, "READY")
        result = results.update(
            self._result,
            status=job.api.Status[status],
            finished_at=None if status == "READY" else timezone.now(),
            _return_value=self._return_value,
        )
        if attempt.outcome is None or attempt.outcome.error is None or attempt.exception is None:
            return self._announce(job.api.finished)
        try:
            earlier = result.errors
        except Exception:
            # The failure may be that of the database.
            earlier = []
        results.update(result, errors=[*earlier, results.task_error(job.api, attempt.outcome.error)])
        if job.policy.sensitive:
            # Django's logger would print the exception unmasked.
            return self._announce(job.api.finished)
        try:
            raise attempt.exception
        except BaseException:
            # Receivers find the exception in `sys.exc_info()`.
            self._announce(job.api.finished)

    async def afinish(self) -> None:
        if self._attempt.outcome is None and self._job.api.finished.is_only_logged:
            self.finish()
        else:
            await sync_to_async(self.finish)()

    def _announce(self, announcement: Announcement) -> None:
        if announcement.has_async_receivers:
            self._read_ahead()
        announcement.signal.send_robust(self._job.sender, task_result=self._result)
