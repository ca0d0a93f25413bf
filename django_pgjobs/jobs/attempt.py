"""One attempt at one claimed job, from its stored row to its outcome. Workers and `drain()` both use it."""

from __future__ import annotations

import functools
import inspect
import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import msgspec
from django.db import connections, transaction

from django_pgjobs import codec, conf
from django_pgjobs.exceptions import (
    Abort,
    Cancel,
    ClaimLost,
    InvalidJob,
    JobTimeout,
    Snooze,
    UnknownJob,
    UnknownType,
    UnreadableValue,
    WorkerLost,
)
from django_pgjobs.jobs import middleware, registry, setbacks
from django_pgjobs.jobs.context import Context
from django_pgjobs.jobs.hosts import AsyncHost, Host, Observer, SyncHost
from django_pgjobs.jobs.log import log_attempt, logger
from django_pgjobs.jobs.routing import route
from django_pgjobs.signals import job_finished, job_started
from django_pgjobs.store import outcomes
from django_pgjobs.store.claims import Batch
from django_pgjobs.store.records import UNROUTED, Claimed, Options, Outcome, hand_back

if TYPE_CHECKING:
    from django_pgjobs.jobs.definition import JobFunction

NO_OPTIONS = Options()
_BARE = nullcontext()


class Attempt:
    # Most attempts never change these, so they cost nothing to set up.
    options: Options = NO_OPTIONS
    context: Context | None = None
    observer: Observer | None = None
    cancel_requested = False
    progress: list[float | None] | None = None
    # What became of it. A plain success has only a `result`, and no `outcome`.
    result: str | None = None
    outcome: Outcome | None = None
    exception: BaseException | None = None
    # Set once an atomic job has committed, and nothing is left to record.
    freed_keys: list[str] | None = None
    seconds = 0.0
    # By the monotonic clock. Any later, the claim may be lost or the start miss its rate's window.
    start_by = math.inf
    _meta: dict[str, Any] | None = None

    def __init__(self, claimed: Claimed, batch: Batch) -> None:
        self.id = claimed.id
        self.claimed = claimed
        self.batch = batch
        if claimed.details is not None and claimed.details.options is not None:
            self.options = _read_options(claimed.details.options)
        self.job = _runnable(claimed.name, self.options.module)

    def __str__(self) -> str:
        return f"{self.claimed.name} #{self.id}"

    @property
    def timeout(self) -> float | None:
        assert self.job is not None
        return self.job.policy.timeout if self.options.timeout is msgspec.UNSET else self.options.timeout

    @property
    def status(self) -> str:
        """What became of the attempt, as it is logged and counted."""
        if self.outcome is None or self.outcome.status != "pending":
            return "succeeded" if self.outcome is None else self.outcome.status
        if self.outcome.spent:
            return "retrying"
        return "snoozed" if isinstance(self.exception, Snooze) else "returned"

    def request_cancel(self) -> None:
        self.cancel_requested = True
        if self.context is not None:
            self.context._cancel_requested = True

    def should_interrupt(self, cancelled_for: float) -> bool:
        """A job that can see `context.cancelled` is left to stop by itself, if it looks in time."""
        if self.context is None or self.job is None or not self.job.takes_context:
            return True
        return not self.context._saw_cancel and cancelled_for > conf.settings().TIMEOUT_GRACE

    def accept_verdict(self, host: SyncHost, verdict: str) -> None:
        """Fail the attempt for what was seen from outside its process, without running the job."""
        self.options, self.start_by = msgspec.structs.replace(self.options, verdict=verdict), math.inf
        self.run(host)

    def hand_back(self) -> None:
        """Give the job up without starting it."""
        has_rate = self.claimed.details is not None and self.claimed.details.has_rate
        self.outcome = hand_back(
            self.id, self.batch.token, options={"unused_start": self.batch.counted_at} if has_rate else None
        )

    def run(self, host: SyncHost, /) -> None:
        """Run the job and leave the outcome on this object. Never raises."""
        started = time.monotonic()
        if started > self.start_by:
            self.hand_back()
            return
        arguments = None
        try:
            if (arguments := self._begin(host)) is None:
                return
            if middleware.installed():
                with middleware.around("run", self._context(host)):
                    self._perform(host, arguments)
            else:
                self._perform(host, arguments)
        except BaseException as exception:
            self._fail(host, exception, arguments)
        del arguments  # Error trackers read the variables of the frames that log.
        self._end(host, started)
        if self.observer is not None:
            self.observer.finish()

    async def arun(self, host: AsyncHost) -> None:
        started = time.monotonic()
        if started > self.start_by:
            self.hand_back()
            return
        arguments = None
        try:
            if (arguments := self._begin(host)) is None:
                return
            with middleware.around("run", self._context(host)) if middleware.installed() else _BARE:
                self._succeed(await host.acall(self, arguments))
        except BaseException as exception:
            self._fail(host, exception, arguments)
        del arguments  # Error trackers read the variables of the frames that log.
        self._end(host, started)
        if self.observer is not None:
            await self.observer.afinish()

    def invoke(self, arguments: dict[str, Any]) -> Any:
        if self.observer is not None:
            return self.observer.invoke()
        assert self.job is not None
        return self.job.invoke(arguments, self.context)

    def _begin(self, host: Host) -> dict[str, Any] | None:
        """Return the arguments; or None if the job only had to be routed."""
        if (job := self.job) is None:
            raise UnknownJob(f"This worker's code has no working job named {self.claimed.name!r}.")
        try:
            arguments: dict[str, Any] = codec.decode(self.claimed.arguments, "The stored arguments")
            if (details := self.claimed.details) is not None and details.meta is not None:
                self._meta = codec.decode(details.meta, "The stored meta")
        except UnknownType:
            raise
        except UnreadableValue as error:
            raise Abort(str(error)) from None
        if type(arguments) is not dict:
            raise Abort("The stored arguments are not a JSON object.")
        if self.batch.queue == UNROUTED:
            self.outcome = route(self, job, arguments)
            return None
        if job.takes_context:
            self._context(host)
        if job.observe is not None:
            self.observer = job.observe(self, arguments)
        if self.options.verdict == "timeout":
            raise JobTimeout("The job ran past its timeout and did not yield, so its process was killed.")
        if self.options.verdict == "crash":
            raise WorkerLost("The job's process died again, though the job had been given one of its own.")
        if job_started.receivers:
            job_started.send_robust(job, context=self._context(host))
        return arguments

    def _perform(self, host: SyncHost, arguments: dict[str, Any]) -> None:
        assert self.job is not None
        if not self.job.policy.atomic:
            self._succeed(host.call(self, arguments))
            return
        with transaction.atomic(host.database):
            keys = None
            # First in line, so that a hook of the job's own which raises is not taken for a rollback.
            transaction.on_commit(lambda: setattr(self, "freed_keys", keys), using=host.database)
            self._succeed(host.call(self, arguments))
            with connections[host.database].cursor() as cursor:
                keys = outcomes.commit(cursor, self._success())
            if keys is None:
                raise ClaimLost
        self.freed_keys = keys

    def _succeed(self, value: Any) -> None:
        if self.context is not None and self.context._saw_cancel:
            raise Cancel("The job was cancelled while it ran.")
        if value is not None:
            self.result = self._encode_result(value)
        if self.progress is not None:
            self.outcome = self._success()

    def _encode_result(self, value: Any) -> str | None:
        assert self.job is not None
        if inspect.iscoroutine(value):
            value.close()
            raise Abort(
                "The job returned a coroutine without running it. Its decorator must be an async def too."
            )
        try:
            return codec.encode(value, f"The result of {self.job.name}")
        except Exception as error:
            if not self.job.policy.archive:
                return None
            # The work is done, so another attempt would only do it twice.
            raise Abort(str(error)) from None

    def _success(self) -> Outcome:
        assert self.job is not None
        keep = self.job.policy.archive
        return Outcome(
            self.id, self.batch.token, "succeeded", result=self.result, keep=keep, progress=self.progress
        )

    def _fail(self, host: Host, exception: BaseException, arguments: dict[str, Any] | None) -> None:
        self.exception, self.result = exception, None
        self.outcome = setbacks.outcome_of(self, host, exception, arguments)

    def _context(self, host: Host) -> Context:
        if self.context is None:
            self.context = Context(
                self.claimed.name,
                self.id,
                self.claimed.attempt,
                self.batch.queue,
                self._meta,
                host.database,
                functools.partial(self._report_progress, host.report_progress),
            )
            self.context._cancel_requested = self.cancel_requested
        return self.context

    def _report_progress(self, report: Callable[[Attempt], None], progress: list[float | None]) -> None:
        self.progress = progress
        report(self)

    def _end(self, host: Host, started: float) -> None:
        self.seconds = time.monotonic() - started
        if self.exception is not None or logger.isEnabledFor(logging.INFO):
            log_attempt(self, has_secrets=self.exception is not None and bool(setbacks.secrets_of(self)))
        if job_finished.receivers and self.job is not None:
            job_finished.send_robust(
                self.job, context=self._context(host), status=self.status, exception=self.exception
            )


def _runnable(name: str, module: str | None) -> JobFunction[..., Any, Any] | None:
    """The job of that name, unless the settings give it options that do not fit it."""
    job = registry.by_name.get(name) or registry.find(name, module)
    try:
        return job if job is not None and job.policy else None
    except InvalidJob as error:
        logger.error("%s", error)
        return None


@functools.lru_cache(maxsize=256)
def _read_options(text: str) -> Options:
    try:
        return msgspec.json.decode(text, type=Options)
    except (msgspec.DecodeError, RecursionError):
        logger.warning("A job's options were edited and cannot be read, so they are ignored: %.200r", text)
        return NO_OPTIONS
