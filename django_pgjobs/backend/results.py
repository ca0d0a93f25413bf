"""Making `TaskResult`s."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.utils import timezone

from django_pgjobs import codec
from django_pgjobs.backend.apis import Api
from django_pgjobs.store.lookup import JobState
from django_pgjobs.store.records import Error, Options

if TYPE_CHECKING:
    from django_pgjobs.backend.job import TaskJob

# Any other status is READY.
STATUSES = {
    "running": "RUNNING",
    "succeeded": "SUCCESSFUL",
    "dead": "FAILED",
    "cancelled": "FAILED",
    "expired": "FAILED",
}


def update(result: Any, **fields: Any) -> Any:
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def worker_ids(attempts: int) -> list[str]:
    """A result counts its attempts by these. Which worker made one is not kept."""
    return [f"attempt-{number}" for number in range(1, attempts + 1)]


def task_error(api: Api, error: Error) -> Any:
    return api.TaskError(
        exception_class_path=error.type, traceback=error.traceback or f"{error.type}: {error.message}\n"
    )


def new(api: Api, task: Any, backend: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a task that is about to be enqueued. Making it turns the arguments into JSON's types."""
    try:
        return api.TaskResult(
            task=task,
            id="",
            status=api.Status.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            finished_at=None,
            last_attempted_at=None,
            args=args,
            kwargs=kwargs,
            backend=backend,
            errors=[],
            worker_ids=[],
        )
    except (RecursionError, TypeError):
        # The codec says which argument it was and what to do, unless only tasks refuse its type.
        codec.encode(dict(enumerate(args)) | kwargs, f"The arguments of {task.module_path}")
        raise


def stored(job: TaskJob, job_id: int, state: JobState) -> Any:
    api, options = job.api, state.options or Options()
    task = job.task_as_called(options)
    args, kwargs = job.arguments_as_called(codec.decode(state.arguments or "{}"), options)
    errors = state.errors or []
    if not errors and STATUSES.get(state.status) == "FAILED":
        errors = [Error("django_pgjobs.exceptions.JobFailed", f"The task is {state.status}.")]
    # Not through the constructor, which refuses arguments that an operator or SQL gave other types.
    return update(
        object.__new__(api.TaskResult),
        task=task,
        id=str(job_id),
        status=api.Status(STATUSES.get(state.status, "READY")),
        enqueued_at=like_now(state.created_at),
        started_at=like_now(state.started_at),
        finished_at=like_now(state.finished_at),
        last_attempted_at=like_now(state.started_at),
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[task_error(api, error) for error in errors],
        worker_ids=worker_ids(state.attempts),
        _return_value=None if state.result is None else codec.decode(state.result),
    )


def like_now(moment: dt.datetime | None) -> dt.datetime | None:
    """Naive if `timezone.now()` is."""
    if moment is None:
        return None
    return moment.astimezone(dt.UTC) if settings.USE_TZ else timezone.make_naive(moment)
