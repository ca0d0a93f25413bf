"""Sending each claimed job to where it runs, and gathering the attempts that come back."""

import time
from collections.abc import Iterable
from typing import cast

from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.store.claims import Batch
from django_pgjobs.store.workers import LOSSES_BEFORE_ISOLATION
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.isolation import Isolated
from django_pgjobs.worker.loop import Loop
from django_pgjobs.worker.prefetch import Prefetch
from django_pgjobs.worker.seat import Work
from django_pgjobs.worker.threads import Threads

# The shortest time that a job with a rate is given to start. It lengthens the rate's window.
SHORTEST_START = 0.03


class Launcher:
    def __init__(self, config: Config, threads: Threads, loop: Loop) -> None:
        self._config = config
        self._threads = threads
        self._loop = loop
        self.prefetch = Prefetch(config.threads)
        # How soon after a claim this process promises to start a job that has a rate.
        self.start_within = SHORTEST_START

    def room(self) -> int:
        """How many jobs to claim now. None while the line is long, so that batches stay large."""
        threads, depth = self._threads, self.prefetch.depth
        if threads.waiting > depth // 3:
            return 0
        room = max(0, threads.count + depth - threads.in_hand)
        # Any of the jobs may be `async def`, once one has been.
        return min(room, self._loop.room) if self._loop.has_started else room

    def is_stuck(self, now: float) -> bool:
        threads = self._threads
        return threads.in_hand > threads.count and self.prefetch.is_stuck(threads.waiting, now)

    def launch(self, batch: Batch, lease: float, promised: float, most: int) -> list[Attempt]:
        """Returns the attempts that must go back.

        They are beyond `most`, or their arguments did not fit in memory, or the event loop is full; or they
        were lost once, and so must not wait for a thread, where a second loss would say nothing about them.
        """
        for_threads: list[Work] = []
        for_loop, left_out = [], [Attempt(claimed, batch) for claimed in batch.jobs[most:]]
        free = self._threads.count - self._threads.in_hand
        limited = 0
        for claimed in batch.jobs[:most]:
            attempt = Attempt(claimed, batch)
            attempt.start_by = lease
            options = attempt.options
            if claimed.details is not None and claimed.details.has_limit:
                limited += 1
                if claimed.details.has_rate:
                    self._hurry(attempt, promised)
            if not claimed.arguments or (options.lost and len(for_threads) >= free):
                left_out.append(attempt)
            elif options.lost >= LOSSES_BEFORE_ISOLATION and options.verdict is None:
                for_threads.append(Isolated(attempt, self._config))
            elif attempt.job is not None and attempt.job.is_async:
                for_loop.append(attempt)
            else:
                for_threads.append(attempt)
        self.prefetch.claimed(len(batch.jobs), limited)
        if not self._threads.waiting:
            self.prefetch.line_started(time.monotonic())
        self._threads.submit(for_threads)
        fitting = self._loop.room
        self._loop.submit(for_loop[:fitting])
        return left_out + for_loop[fitting:]

    def _hurry(self, attempt: Attempt, promised: float) -> None:
        """A job that has a rate starts within the time that was promised to the claim, or not at all."""
        asked_at = attempt.batch.asked_at
        attempt.start_by = asked_at + promised * 0.7
        self.prefetch.shorten()
        # On a slow network, the next claim promises less.
        self.start_within = max(SHORTEST_START, self.start_within * 0.99, (time.monotonic() - asked_at) * 2)


def attempts_of(works: Iterable[Work]) -> list[Attempt]:
    return cast("list[Attempt]", [work.attempt if type(work) is Isolated else work for work in works])
