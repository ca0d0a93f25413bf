"""A reference to one job, wherever its row is."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db.backends.base.base import BaseDatabaseWrapper

from django_pgjobs import codec
from django_pgjobs.durations import Duration, seconds
from django_pgjobs.exceptions import JobFailed, JobNotFound, WouldWaitForever
from django_pgjobs.jobs import control, registry
from django_pgjobs.store import lookup
from django_pgjobs.store.databases import connection_for, migration_advice
from django_pgjobs.store.lookup import JobState
from django_pgjobs.store.records import Error

T_co = TypeVar("T_co", covariant=True)


class Progress(NamedTuple):
    done: float
    total: float | None


class Handle(Generic[T_co]):
    """Its state is read when first needed, and again on `refresh()`."""

    __slots__ = ("_state", "database", "id", "name")

    def __init__(self, id: int, name: str, database: str, state: JobState | None = None) -> None:
        self.id = id
        self.name = name
        self.database = database
        self._state = state

    def __repr__(self) -> str:
        return f"<Handle {self.name} #{self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and (self.id, self.database) == (other.id, other.database)

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def state(self) -> JobState:
        if self._state is None:
            self._state = self._read()
        return self._state

    @property
    def status(self) -> str:
        return self.state.status

    @property
    def result(self) -> T_co | None:
        """None until the job has succeeded."""
        return None if self.state.result is None else cast(T_co, codec.decode(self.state.result))

    @property
    def attempts(self) -> int:
        return self.state.attempts

    @property
    def errors(self) -> list[Error]:
        return self.state.errors or []

    @property
    def progress(self) -> Progress | None:
        return None if self.state.progress is None else Progress(*self.state.progress)

    @property
    def is_traceless(self) -> bool:
        """Whether success leaves no row."""
        job = registry.by_name.get(self.name)
        return job is not None and not job.policy.archive

    def refresh(self) -> Self:
        self._state = self._read()
        return self

    async def arefresh(self) -> Self:
        return await sync_to_async(self.refresh)()

    def wait(self, timeout: Duration | None = None) -> T_co:
        """Return the result. Raises `JobFailed` for any other end, and `TimeoutError` when time is up."""
        pauses = self._pauses(timeout)
        while not self._has_ended():
            time.sleep(next(pauses))
        return self._success()

    async def await_result(self, timeout: Duration | None = None) -> T_co:
        pauses = self._pauses(timeout)
        while not await sync_to_async(self._has_ended)():
            await asyncio.sleep(next(pauses))
        return self._success()

    def cancel(self) -> bool:
        """Cancel the job: a running one is asked to stop, a dead one discarded. False if it is archived."""
        changed = control.cancel([self.id], self.database) or control.discard([self.id], self.database)
        self._state = None
        return bool(changed)

    def retry(self) -> bool:
        """Run a dead job again, or one that is due later now. False for any other."""
        changed = control.revive([self.id], self.database) or control.run_now([self.id], self.database)
        self._state = None
        return bool(changed)

    async def acancel(self) -> bool:
        return await sync_to_async(self.cancel)()

    async def aretry(self) -> bool:
        return await sync_to_async(self.retry)()

    def _read(self) -> JobState:
        try:
            return _read_state(self.id, self.database)
        except JobNotFound:
            if self.is_traceless:
                return JobState(self.name, "succeeded")
            raise

    def _has_ended(self) -> bool:
        if self.refresh().status in {"succeeded", "dead", "cancelled", "expired"}:
            return True
        connection = connection_for(self.database)
        if self.state.uncommitted or self._is_held_by(connection):
            raise WouldWaitForever(
                f"{self.name} #{self.id} cannot start until the transaction that enqueued it commits. "
                "Wait for it outside that transaction; in a TestCase, call django_pgjobs.testing.drain()."
            )
        if not connection.get_autocommit():
            with connection.cursor() as cursor:
                if lookup.has_fixed_snapshot(cursor):
                    raise WouldWaitForever("This transaction's snapshot will never show the job's end.")
        return False

    def _is_held_by(self, connection: BaseDatabaseWrapper) -> bool:
        return False

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        limit = math.inf if timeout is None else seconds(timeout, "timeout", zero=True)
        start = time.monotonic()

        def pauses() -> Iterator[float]:
            while (waited := time.monotonic() - start) < limit:
                yield min(0.002 + waited / 10, 0.25, limit - waited)
            hint = f" Is `manage.py runworker` running, and does it serve the queue {self.state.queue!r}?"
            raise TimeoutError(
                f"{self.name} #{self.id} is still {self.status} after {limit:g} s."
                + (hint if self.status == "pending" else "")
            )

        return pauses()

    def _success(self) -> T_co:
        if self.status != "succeeded":
            cause = f": {self.errors[-1].type}: {self.errors[-1].message}" if self.errors else "."
            raise JobFailed(f"{self.name} #{self.id} is {self.status}{cause}", self)
        return cast(T_co, self.result)


class MergedHandle(Handle[T_co]):
    """For an enqueue that a rule merged into an earlier job, which cannot start until the caller commits."""

    __slots__ = ("_hooks",)

    def __init__(self, id: int, name: str, connection: BaseDatabaseWrapper) -> None:
        super().__init__(id, name, connection.alias)
        # Django makes a new list for each transaction.
        self._hooks = connection.run_on_commit if connection.in_atomic_block else None

    def __reduce__(self) -> Any:
        return Handle, (self.id, self.name, self.database)

    def _is_held_by(self, connection: BaseDatabaseWrapper) -> bool:
        return connection.run_on_commit is self._hooks and self.state.started_at is None


def as_pending(handles: list[Handle[Any]]) -> list[Handle[Any]]:
    """Give new handles a status, since async code cannot read one on demand."""
    states = {name: JobState(name, "pending") for name in {handle.name for handle in handles}}
    for handle in handles:
        handle._state = handle._state or states[handle.name]
    return handles


def _read_state(job_id: int, database: str) -> JobState:
    with migration_advice(), connection_for(database).cursor() as cursor:
        state = lookup.job_state(cursor, job_id) if abs(job_id) < 2**63 else None
    if state is None:
        raise not_found(job_id, database)
    return state


def not_found(job_id: int, database: str) -> JobNotFound:
    return JobNotFound(
        f"There is no job {job_id} in the database {database!r}: it was never committed, "
        "it succeeded with archive=False, or it is past the archive's retention."
    )


def get_job(id: int | str, *, database: str | None = None) -> Handle[Any]:
    """Find a job by its id, or raise `JobNotFound`."""
    digits = str(id).strip().removeprefix("#")
    if not digits.isdecimal() or len(digits) > 30:
        raise JobNotFound(f"A job's id is a whole number, not {id!r:.50}.")
    alias = connection_for(database).alias
    state = _read_state(int(digits), alias)
    return Handle(int(digits), state.name, alias, state)


async def aget_job(id: int | str, *, database: str | None = None) -> Handle[Any]:
    return await sync_to_async(get_job)(id, database=database)
