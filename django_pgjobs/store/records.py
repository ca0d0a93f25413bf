"""What passes between Python and the SQL functions."""

import datetime as dt
from collections.abc import Iterable
from typing import Any, Literal, Protocol

import msgspec

# The queue of jobs that were enqueued by name alone. Every worker serves it.
UNROUTED = ""

_dump = msgspec.json.Encoder().encode


class Cursor(Protocol):
    """Django's cursor, in the caller's transaction, or psycopg's, on a worker's own connection."""

    def execute(self, sql: Any, params: Any = ..., /) -> Any: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> Any: ...


def one(cursor: Cursor, sql: str, *params: object) -> Any:
    cursor.execute(sql, params)
    return cursor.fetchone()


def rows(cursor: Cursor, sql: str, *params: object) -> list[Any]:
    cursor.execute(sql, params)
    return list(cursor.fetchall())


def as_json(value: object) -> str:
    return _dump(value).decode()


def as_array(ids: Iterable[int]) -> str:
    """A `bigint[]` literal, many times faster than the driver's adaptation of a list."""
    return "{" + as_json(list(ids))[1:-1] + "}"


class Error(msgspec.Struct, frozen=True):
    """Why an attempt did not succeed. The database adds `attempt` and `at`."""

    type: str
    message: str
    traceback: str = ""
    attempt: int | None = None
    at: dt.datetime | None = None


class OnFailure(msgspec.Struct, omit_defaults=True):
    name: str
    parameter: str
    module: str | None = None


class Options(msgspec.Struct, omit_defaults=True):
    """The `options` column: what must be known about a job without its code, and marks left by its past."""

    # From `using()`. Without them, the worker's code decides.
    timeout: float | msgspec.UnsetType | None = msgspec.UNSET
    max_attempts: int | None = None
    sensitive: list[str] | None = None
    on_failure: OnFailure | None = None
    # Where to import the job from, if its name does not say.
    module: str | None = None
    # For an unrouted job, the arguments of `using()`.
    route: dict[str, Any] | None = None
    # Attempts made before someone last retried the dead job.
    prior_attempts: int = 0
    # How often a process died, or the database connection dropped, while the job may have been running.
    lost: int = 0
    dropped: int = 0
    # A failure found from outside. Whoever claims the job next has its code, and deals with it.
    verdict: Literal["timeout", "crash"] | None = None
    # How long it had been put off, in seconds, for want of code that understands it.
    put_off_for: float = 0
    # Its code has begun before, although `attempts` does not say so.
    began: bool = False
    # It was handed back unstarted, although its rates had counted a start at this moment.
    unused_start: int | None = None
    # For a task of `django.tasks`, how it was called.
    task: dict[str, Any] | None = None


class Run(msgspec.Struct, omit_defaults=True, gc=False):
    """Jobs to insert that differ only in their arguments, one to a line."""

    name: str
    queue: str
    priority: int
    arguments: str = ""
    run_at: dt.datetime | None = None
    delay: float | None = None
    expires: float | None = None
    meta: str | None = None
    options: Options | None = None
    rules: list[dict[str, Any]] | None = None
    merge: list[dict[str, Any]] | None = None

    @property
    def is_plain(self) -> bool:
        return self == Run(self.name, self.queue, self.priority)


class Details(msgspec.Struct, array_like=True, gc=False):
    options: str | None
    meta: str | None
    has_limit: bool | None
    has_rate: bool | None


class Claimed(msgspec.Struct, gc=False):
    id: int
    name: str
    attempt: int
    # Empty if the claim had no room for them.
    arguments: str
    details: Details | None = None

    def __repr__(self) -> str:
        """Without the arguments, which may be sensitive."""
        return f"<Claimed {self.name} #{self.id}>"


class Outcome(msgspec.Struct, gc=False):
    """What to do with a claimed job. A `pending` one goes back to its lane, after `delay` if that is set."""

    id: int
    token: int
    status: Literal["succeeded", "pending", "dead", "cancelled"]
    # Whether the job's code began, and whether that counts as an attempt.
    started: bool = True
    spent: bool = True
    delay: float | None = None
    error: Error | None = None
    # Merged into the row's options.
    options: dict[str, Any] | None = None
    progress: list[float | None] | None = None
    result: str | None = None
    keep: bool = True
    route: Run | None = None


def hand_back(job_id: int, token: int, **changes: Any) -> Outcome:
    """The outcome of a job that was claimed but not started."""
    return Outcome(job_id, token, "pending", started=False, spent=False, **changes)
