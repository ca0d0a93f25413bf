"""Watching the jobs that are running: their timeouts, and requests to cancel them."""

import functools
import math
from collections.abc import Callable, Iterator

from django_pgjobs import conf
from django_pgjobs.exceptions import Cancel, JobTimeout
from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.store import outcomes
from django_pgjobs.store.records import Cursor
from django_pgjobs.worker.isolation import Isolated
from django_pgjobs.worker.loop import Loop
from django_pgjobs.worker.threads import Threads

# How often to ask the database about jobs that have been running at least this long.
ASK_SECONDS = 0.25


class Watch:
    def __init__(self, threads: Threads, loop: Loop) -> None:
        self._threads = threads
        self._loop = loop
        self._ask_at = 0.0
        self._cancelled_at: dict[Attempt, float] = {}
        # A job has not yielded to its timeout, so the supervisor is about to kill this process.
        self.is_doomed = False

    def enforce_timeouts(self, now: float) -> float:
        """Returns the next deadline."""
        self.is_doomed, nearest = False, math.inf
        for seat in self._threads.seats:
            # In this order, the deadline cannot be that of earlier work.
            work, deadline = seat.work, seat.deadline
            if work is None or not deadline:
                continue
            if deadline <= now:
                seat.interrupt(work, JobTimeout)
                self.is_doomed |= deadline + conf.settings().TIMEOUT_GRACE / 5 < now
            else:
                nearest = min(nearest, deadline)
        return nearest

    def pass_on_cancels(self, cursor: Cursor, now: float) -> None:
        """Also stops jobs whose claim has been lost, since someone else may be running them."""
        if now < self._ask_at:
            return
        self._ask_at = now + ASK_SECONDS
        running = [pair for pair in self._running() if pair[0].batch.asked_at < now - ASK_SECONDS]
        if not running:
            return
        held = outcomes.held(cursor, {attempt.batch.token for attempt, _ in running})
        wanted = {(job.id, job.token) for job in held if not job.cancel_requested}
        earlier, self._cancelled_at = self._cancelled_at, {}
        for attempt, interrupt in running:
            if (attempt.id, attempt.batch.token) not in wanted:
                since = self._cancelled_at[attempt] = earlier.get(attempt, now)
                attempt.request_cancel()
                if attempt.should_interrupt(now - since):
                    interrupt()

    def _running(self) -> Iterator[tuple[Attempt, Callable[[], None]]]:
        for seat in self._threads.seats:
            work = seat.work
            if isinstance(work, Attempt):
                yield work, functools.partial(seat.interrupt, work, Cancel)
            elif isinstance(work, Isolated):
                yield work.attempt, lambda: None
        for attempt in self._loop.running:
            yield attempt, functools.partial(self._loop.interrupt, attempt, Cancel)
