"""A worker in miniature: claim one job, run it, record its outcome, and look again."""

import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django_pgjobs.exceptions import Cancel, Snooze
from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.jobs.handle import Handle
from django_pgjobs.jobs.names import clean_queue
from django_pgjobs.signals import job_enqueued
from django_pgjobs.store import outcomes, testing
from django_pgjobs.store.claims import Claimer, new_id
from django_pgjobs.store.databases import connection_for, migration_advice
from django_pgjobs.store.outcomes import Successes
from django_pgjobs.store.records import UNROUTED, Cursor
from django_pgjobs.testing.host import InlineHost, commit_hooks_run
from django_pgjobs.topics import events_published
from django_pgjobs.topics.inline import run_subscribers
from django_pgjobs.worker.seat import clean_context

MOST_ROUNDS = 1000
# Finding what is new in an open transaction walks over the row of every job that has run in it. So a drain
# looks before each of its first jobs, and then less and less often, which keeps the cost of each job flat.
JOBS_IN_EXACT_ORDER = 500


class _Thread(threading.local):
    is_draining = False


_thread = _Thread()


class _Drain:
    def __init__(self, database: str | None, queues: list[str] | None, raise_errors: bool) -> None:
        self._connection = connection_for(database)
        self._host = InlineHost(self._connection.alias)
        self._queues = queues
        self._raise_errors = raise_errors
        self._claimer = Claimer(new_id(), 0, queues)
        self._ran: list[Handle[Any]] = []
        self._claims_until_look = 0
        # A round lasts until a job runs twice, or one runs that did not exist when it began.
        self._rounds = self._newest = 0
        self._in_round: set[int] = set()

    def run(self, early: Collection[int] | None) -> list[Handle[Any]]:
        """`early` holds the ids of the jobs that need not wait until they are due. None means all."""
        was_draining, _thread.is_draining = _thread.is_draining, True
        try:
            while self._run_one() or self._run_subscribers() or self._bring_forward(early):
                pass
        finally:
            _thread.is_draining = was_draining
        return list(dict.fromkeys(self._ran))

    def _run_subscribers(self) -> bool:
        with commit_hooks_run(self._host.database):
            return clean_context().run(run_subscribers, self._host.database, self._queues) > 0

    @property
    def _stride(self) -> int:
        return 1 + len(self._ran) // JOBS_IN_EXACT_ORDER

    def _bring_forward(self, ids: Collection[int] | None) -> bool:
        if ids is not None:
            # Retries and snoozes keep their time.
            ids = set(ids) - {handle.id for handle in self._ran}
            if not ids:
                return False
        with self._connection.cursor() as cursor:
            return testing.bring_forward(cursor, self._queues, ids, self._stride)

    def _claim(self) -> Attempt | None:
        with migration_advice(), self._connection.cursor() as cursor:
            while True:
                # Only a cold start sees the rows of a transaction that is still open.
                if is_cold := self._claims_until_look == 0:
                    self._claimer.forget()
                    self._claims_until_look = self._stride
                self._claimer.look(cursor)
                if taken := [Attempt(job, b) for b in self._claimer.claim(cursor, 1) for job in b.jobs]:
                    self._claims_until_look -= 1
                    self._hand_back(cursor, taken[1:])
                    return taken[0]
                self._claims_until_look = 0
                if is_cold and self._claimer.exhausted:
                    return None

    def _hand_back(self, cursor: Cursor, surplus: list[Attempt]) -> None:
        """A claim takes more than it was asked for while it works through jobs that rules refuse."""
        if surplus:
            for attempt in surplus:
                attempt.hand_back()
            _, keys = outcomes.record(cursor, [attempt.outcome for attempt in surplus if attempt.outcome])
            outcomes.wake(cursor, keys)
            self._claims_until_look = 0

    def _run_one(self) -> bool:
        if (attempt := self._claim()) is None:
            return False
        if attempt.batch.queue != UNROUTED:
            self._note(attempt)
        with commit_hooks_run(self._host.database):
            self._host.run(attempt)
            keys = self._record(attempt)
        with self._connection.cursor() as cursor:
            outcomes.wake(cursor, keys)
        if attempt.exception is not None and self._is_raised(attempt.exception):
            raise attempt.exception
        if self._rounds > MOST_ROUNDS:
            raise RuntimeError(
                f"Jobs were still retrying, snoozing or enqueueing more after {MOST_ROUNDS} rounds. "
                f"The last to run was {attempt}."
            )
        return True

    def _is_raised(self, error: BaseException) -> bool:
        # Anything else is Ctrl-C, or the test runner's way to end a test.
        is_the_jobs = isinstance(error, Exception | SystemExit)
        return not isinstance(error, Snooze | Cancel) and (self._raise_errors or not is_the_jobs)

    def _note(self, attempt: Attempt) -> None:
        self._ran.append(Handle(attempt.id, attempt.claimed.name, self._host.database))
        if attempt.id > self._newest or attempt.id in self._in_round:
            self._rounds += 1
            self._in_round.clear()
            with self._connection.cursor() as cursor:
                self._newest = testing.newest_id(cursor)
        self._in_round.add(attempt.id)

    def _record(self, attempt: Attempt) -> list[str]:
        """Returns the keys that the job has freed."""
        token, job = attempt.batch.token, attempt.job
        keys, successes = [], []
        with self._connection.cursor() as cursor:
            if attempt.freed_keys is not None:
                keys = attempt.freed_keys
                if self._connection.in_atomic_block:
                    testing.allow_idling(cursor)
            elif attempt.outcome is not None:
                _, keys = outcomes.record(cursor, [attempt.outcome])
            elif job is not None:
                results = {} if attempt.result is None else {attempt.id: attempt.result}
                successes.append(Successes(token, job.policy.archive, [attempt.id], results))
            return keys + outcomes.succeed(cursor, successes, [token])


def drain(
    *,
    future: bool = False,
    queues: str | Iterable[str] | None = None,
    raise_errors: bool = True,
    database: str | None = None,
) -> list[Handle[Any]]:
    """Run due jobs and subscribers, and those that they lead to. Returns the jobs that ran, in order.

    The first error is recorded as a worker would record it, and then raised. With `future`, jobs that
    are due later run too, earliest first.
    """
    queues = [queues] if isinstance(queues, str) else queues
    names = None if queues is None else [clean_queue(queue) for queue in queues]
    return _Drain(database, names, raise_errors).run(None if future else ())


@contextmanager
def eager(*, raise_errors: bool = True) -> Iterator[None]:
    """Run each job as it is enqueued, even one that is due later, and subscribers as events are published.

    What a job or a subscriber enqueues is left until it has ended.
    """

    def on_job(handle: Handle[Any], **kwargs: object) -> None:
        if not _thread.is_draining:
            _Drain(handle.database, None, raise_errors).run([handle.id])

    def on_events(database: str, **kwargs: object) -> None:
        if not _thread.is_draining:
            _Drain(database, None, raise_errors).run(())

    job_enqueued.connect(on_job)
    events_published.connect(on_events)
    try:
        yield
    finally:
        job_enqueued.disconnect(on_job)
        events_published.disconnect(on_events)
