"""All that an operator may know about one job, with why it is not running."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import msgspec

from django_pgjobs import codec
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.failures import MASK
from django_pgjobs.jobs.handle import not_found
from django_pgjobs.jobs.rules import describe_wait
from django_pgjobs.operations.times import relative
from django_pgjobs.operations.words import ARCHIVED
from django_pgjobs.store import lookup
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.lookup import JobState
from django_pgjobs.store.records import UNROUTED, Cursor, Error, Options
from django_pgjobs.store.reports import counts, reading
from django_pgjobs.store.reports import job as store
from django_pgjobs.store.reports.workers import WorkerStats, workers


@dataclass(frozen=True)
class Reason:
    text: str
    # Other jobs that it speaks of.
    jobs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Description:
    id: int
    name: str
    status: str
    queue: str
    priority: int
    attempts: int
    created_at: dt.datetime | None
    run_at: dt.datetime | None
    started_at: dt.datetime | None
    finished_at: dt.datetime | None
    expires_at: dt.datetime | None
    # These three are in their stored form, which is JSON. Sensitive arguments are masked.
    arguments: dict[str, Any]
    result: Any
    meta: Any
    progress: tuple[Any, Any] | None
    errors: list[Error]
    worker: str | None
    waiting_for: str | None
    reasons: list[Reason]
    has_sensitive_arguments: bool
    rerun_as: int | None

    @property
    def moments(self) -> dict[str, dt.datetime]:
        labelled = {
            "Enqueued": self.created_at,
            "Due": self.run_at,
            "Expires": self.expires_at,
            "Last started": self.started_at,
            "Finished": self.finished_at,
        }
        return {label: moment for label, moment in labelled.items() if moment}


def describe(job_id: int, database: str | None = None) -> Description:
    connection = connection_for(database)
    with reading(connection, by_index=True) as cursor:
        state = lookup.job_state(cursor, job_id, arguments=True)
        if state is None:
            raise not_found(job_id, connection.alias)
        hold, crew = store.hold(cursor, job_id), workers(cursor)
        holder = next((worker for worker in crew if worker.id == hold.worker_id), None)
        is_running = state.status == "running"
        return Description(
            id=job_id,
            name=state.name,
            status=state.status,
            queue=state.queue,
            priority=state.priority,
            attempts=state.attempts,
            created_at=state.created_at,
            run_at=state.run_at,
            started_at=state.started_at,
            finished_at=state.finished_at,
            expires_at=hold.expires_at,
            arguments=_masked(state),
            result=_stored(state.result),
            meta=_stored(state.meta),
            progress=state.progress,
            errors=state.errors or [],
            worker=f"{holder.hostname}:{holder.pid}" if holder else None,
            waiting_for=hold.waiting_for,
            reasons=_running(hold, holder) if is_running else _held(cursor, job_id, state, hold, crew),
            has_sensitive_arguments=bool(state.options and state.options.sensitive),
            rerun_as=store.successor(cursor, job_id),
        )


def _stored(text: str | None) -> Any:
    try:
        return None if text is None else msgspec.json.decode(text)
    except (msgspec.MsgspecError, RecursionError):
        # SQL can store what Python cannot read.
        return text


def _masked(state: JobState) -> dict[str, Any]:
    options, arguments = state.options or Options(), _stored(state.arguments)
    job = registry.find(state.name, options.module)
    secret = {*(options.sensitive or ()), *(job.policy.sensitive if job else ())}
    # Until a worker has looked at a job that was enqueued by name, any of its arguments may be sensitive.
    unseen = job is None and state.queue == UNROUTED and not options.put_off_for
    if not isinstance(arguments, dict) or codec.TAG in arguments:
        return {"*": MASK if secret or unseen else arguments}
    shown = {name: MASK if unseen or name in secret else value for name, value in arguments.items()}
    return shown | (dict.fromkeys(options.sensitive or (), MASK) if state.status in ARCHIVED else {})


def _running(hold: store.Hold, holder: WorkerStats | None) -> list[Reason]:
    reasons = [Reason("It has been asked to stop.")] if hold.cancel_requested else []
    if holder is None or not holder.alive:
        reasons.append(Reason("Its worker has gone silent. Another worker will take it back."))
    return reasons


def _held(
    cursor: Cursor, job_id: int, state: JobState, hold: store.Hold, crew: list[WorkerStats]
) -> list[Reason]:
    if state.status == "dead":
        return [Reason("It is dead, and stays so until someone retries or discards it.")]
    if state.finished_at is not None:
        return []
    reasons = []
    if hold.waiting_for is not None:
        reasons.append(_waiting(cursor, job_id, hold.waiting_for, hold.rules))
    if state.options and state.options.put_off_for:
        reasons.append(
            Reason("Workers have put it off: their code does not define this job with these arguments.")
        )
    if not hold.is_due and state.run_at is not None:
        what = "Its next attempt is" if state.status == "retrying" else "It is"
        reasons.append(Reason(f"{what} due {relative(state.run_at)}."))
    if state.queue in counts.paused(cursor):
        reasons.append(Reason(f"The queue {state.queue!r} is paused."))
    if not any(worker.serves(state.queue) for worker in crew):
        which = "is running" if state.queue == UNROUTED else f"serves the queue {state.queue!r}"
        reasons.append(Reason(f"No worker {which}."))
    return reasons or [Reason("It is due, and starts when a worker has room for it.")]


def _waiting(cursor: Cursor, job_id: int, key: str, rules: str | None) -> Reason:
    what = describe_wait(key, _stored(rules))
    if key.startswith("job:"):
        parent_id = int(key.removeprefix("job:"))
        parent = lookup.job_state(cursor, parent_id)
        status = f" ({parent.name}), which is {parent.status}" if parent else ""
        return Reason(f"It depends on job #{parent_id}{status}.", (parent_id,))
    holders = tuple(holder for holder in store.key_holders(cursor, key) if holder != job_id)
    behind = f", behind {', '.join(f'#{holder}' for holder in holders)}" if holders else ""
    return Reason(f"It waits for {what}{behind}.", holders)
