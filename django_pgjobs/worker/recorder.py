"""Writing outcomes, progress and tallies in batches, through lost connections and locked rows."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

import psycopg

from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.store import outcomes, workers
from django_pgjobs.store.claims import Batch
from django_pgjobs.store.outcomes import Successes
from django_pgjobs.store.records import Cursor, Error, Outcome
from django_pgjobs.worker.alarm import Alarm

logger = logging.getLogger("django_pgjobs.worker")

TALLY_SECONDS = 5
# A job that reports progress more often than this is not kept waiting for each report.
PROGRESS_SECONDS = 0.1
LOCKED_ROW_SECONDS = 0.05


class Recorder:
    """Nothing is dropped until the database has confirmed it, and recording it twice changes nothing."""

    def __init__(self, alarm: Alarm) -> None:
        # For each claim, how many of its jobs have no outcome yet.
        self.unfinished: Counter[int] = Counter()
        self._doubted: set[int] = set()
        self._alarm = alarm
        self._successes: dict[tuple[int, bool], Successes] = {}
        self._others: list[Outcome] = []
        self._locked: list[Outcome] = []
        self._retry_locked_at = 0.0
        self._keys: set[str] = set()
        self._progress: dict[Attempt, threading.Event] = {}
        self._reported_at: dict[int, float] = {}
        self._tallies: defaultdict[tuple[str, str, str], list[float]] = defaultdict(lambda: [0, 0.0])
        self._tally_at = 0.0

    @property
    def is_settled(self) -> bool:
        """Whether every claim has been recorded and forgotten."""
        return not (self.unfinished or self._keys)

    @property
    def has_news(self) -> bool:
        return bool(self._tallies) or not self.is_settled

    @property
    def has_locked_rows(self) -> bool:
        return bool(self._locked)

    def doubt_claims(self) -> None:
        """A failover can undo outcomes that were confirmed, so these claims may hold more than is known.

        They are not forgotten when their last job ends, but left as strays for the dispatcher to release.
        """
        self._doubted |= self.unfinished.keys()

    def take_strays(self) -> set[int]:
        strays = self._doubted - self.unfinished.keys()
        self._doubted -= strays
        return strays

    def claimed(self, batch: Batch) -> None:
        self.unfinished[batch.token] += len(batch.jobs)
        tally = self._tallies[batch.queue, "", "claimed"]
        tally[0] += len(batch.jobs)
        tally[1] += batch.waited

    def add(self, attempts: Iterable[Attempt]) -> None:
        batch = job = None
        for attempt in attempts:
            if attempt.outcome is not None or attempt.freed_keys is not None:
                self._add_special(attempt)
                continue
            # Plain successes come in long runs of one job from one batch.
            if attempt.batch is not batch or attempt.job is not job:
                batch, job = attempt.batch, attempt.job
                assert job is not None
                key = batch.token, job.policy.archive
                group = self._successes.get(key) or self._successes.setdefault(key, Successes(*key))
                tally = self._tallies[batch.queue, job.name, "succeeded"]
            group.ids.append(attempt.id)
            if attempt.result is not None:
                group.results[attempt.id] = attempt.result
            tally[0] += 1
            tally[1] += attempt.seconds

    def _add_special(self, attempt: Attempt) -> None:
        self._reported_at.pop(attempt.id, None)
        if attempt.freed_keys is not None:
            self._keys.update(attempt.freed_keys)
            self.unfinished[attempt.batch.token] -= 1
        elif attempt.outcome is not None:
            self._others.append(attempt.outcome)
        if attempt.seconds:
            tally = self._tallies[attempt.batch.queue, attempt.claimed.name, attempt.status]
            tally[0] += 1
            tally[1] += attempt.seconds

    def report_progress(self, attempt: Attempt, wait: bool) -> None:
        """From the job's thread."""
        now = time.monotonic()
        written = self._progress.setdefault(attempt, threading.Event())
        if now > self._reported_at.get(attempt.id, 0) + PROGRESS_SECONDS:
            self._reported_at[attempt.id] = now
            self._alarm.ring()
            if wait:
                written.wait(1)

    def flush(self, cursor: Cursor, life: str | None, *, final: bool = False) -> bool:
        """Returns whether it may have made a job claimable."""
        now = time.monotonic()
        if self._locked and now > self._retry_locked_at:
            self._others, self._locked = self._others + self._locked, []
        released = bool(self._others)
        while self._others:
            self._record(cursor, self._others)
        self._succeed(cursor, life)
        released |= bool(self._keys)
        outcomes.wake(cursor, self._keys)
        self._keys.clear()
        for attempt in list(self._progress):
            written = self._progress.pop(attempt)
            outcomes.save_progress(cursor, attempt.batch.token, {attempt.id: attempt.progress})
            written.set()
        if self._tallies and (final or now > self._tally_at):
            # Better to lose a tally than to count it twice.
            tallies = [(*key, int(count), seconds) for key, (count, seconds) in self._tallies.items()]
            self._tallies.clear()
            self._tally_at = now + TALLY_SECONDS
            workers.add_tallies(cursor, tallies)
        return released

    def _succeed(self, cursor: Cursor, life: str | None) -> None:
        groups = list(self._successes.values())
        left = self.unfinished.copy()
        for group in groups:
            left[group.token] -= len(group.ids)
        spent = [token for token, count in left.items() if count == 0]
        if not groups and not spent:
            return
        try:
            self._keys.update(outcomes.succeed(cursor, groups, set(spent) - self._doubted, life))
        except psycopg.Error as error:
            if not groups or _is_outage(error):
                raise
            self._others += [outcome for group in groups for outcome in group.as_outcomes()]
            self._alarm.ring()
        else:
            self.unfinished = +left
        self._successes.clear()

    def _record(self, cursor: Cursor, pending: list[Outcome]) -> None:
        """Record some of `pending` from its end, closing in on any one that cannot be stored."""
        size = min(len(pending), 1000)
        while True:
            some = pending[-size:]
            try:
                locked, keys = outcomes.record(cursor, some)
                break
            except psycopg.Error as error:
                if _is_outage(error):
                    raise
                if size == 1:
                    locked, keys = self._replace_unstorable(some[0], error), []
                    break
                size //= 2
        del pending[-size:]
        self._keys.update(keys)
        self.unfinished.subtract(outcome.token for outcome in some)
        self.unfinished.update(outcome.token for outcome in locked)
        self._locked += locked
        self._retry_locked_at = time.monotonic() + LOCKED_ROW_SECONDS

    def _replace_unstorable(self, outcome: Outcome, error: psycopg.Error) -> list[Outcome]:
        if error.sqlstate == "55P03":
            return [outcome]
        reason = f"Its outcome ({outcome.status}) could not be stored: {error.diag.message_primary}"
        if outcome.error is None or outcome.error.type != "psycopg.Error":
            logger.error("Job #%d ends dead. %s", outcome.id, reason)
            outcome = Outcome(outcome.id, outcome.token, "dead", error=Error("psycopg.Error", reason))
        return [outcome]


def _is_outage(error: psycopg.Error) -> bool:
    """Whether trying again later could work, so that no row is to blame. A lock that timed out is a row's."""
    state = error.sqlstate or "08"
    return state[:2] in {"08", "25", "40", "42", "53", "57", "58", "XX"}
