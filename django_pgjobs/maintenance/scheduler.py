"""Enqueues the schedules that are due.

Every worker does this, since only some may have a schedule's code. A row's lock decides which one enqueues
an occurrence, and the job and the move to the next occurrence commit together.
"""

import logging
import time

from django.db import connections, transaction

from django_pgjobs import codec
from django_pgjobs.jobs import schedules
from django_pgjobs.jobs.schedules import Declaration
from django_pgjobs.maintenance.declarations import synchronise
from django_pgjobs.store import schedules as store
from django_pgjobs.store.maintenance import BoundedCursor
from django_pgjobs.store.schedules import Row, Upcoming
from django_pgjobs.timing import clean_timing

logger = logging.getLogger("django_pgjobs.schedules")

# In seconds: how often to look for edits, and to compare the table with the code.
LOOK_EVERY = 4.0
SYNCHRONISE_EVERY = 10.0
# After this long it returns to its caller, so that a stop is noticed.
LONGEST_ROUND = 0.5
LONGEST_PAUSE = 60.0


class Scheduler:
    def __init__(self, database: str, longest_round: float = LONGEST_ROUND) -> None:
        self._database = database
        self._longest_round = longest_round
        self._declared: dict[str, Declaration] = {}
        self._look_at = self._synchronise_at = 0.0
        # For each schedule that failed here: when to try it again, and the pause that led to that.
        self._paused: dict[int, tuple[float, float]] = {}

    def __call__(self, cursor: BoundedCursor) -> float:
        """Returns how many seconds may pass before the next call."""
        if time.monotonic() >= self._look_at:
            try:
                wait = self._round(cursor)
            except Exception as error:
                if cursor.connection.closed:
                    raise
                logger.warning("Schedules will be tried again: %s", error)
                wait = LOOK_EVERY
            finally:
                self._tidy_up()
            self._look_at = time.monotonic() + wait
        return max(self._look_at - time.monotonic(), 0)

    def _round(self, cursor: BoundedCursor) -> float:
        wait = LOOK_EVERY
        if time.monotonic() >= self._synchronise_at:
            # Set first, so that if this keeps failing the rounds between still enqueue.
            self._synchronise_at = time.monotonic() + SYNCHRONISE_EVERY
            self._declared = {d.version: d for d in schedules.declarations(self._database)}
            if not synchronise(cursor, self._database, list(self._declared.values())):
                self._synchronise_at, wait = 0, 0.2
        started = time.monotonic()
        upcoming = store.upcoming(cursor, LOOK_EVERY)
        self._paused = {s.id: self._paused[s.id] for s in upcoming if s.id in self._paused}
        wake_at = started + wait
        for schedule in upcoming:
            if schedule.version is None or schedule.version in self._declared:
                due_at = max(started + schedule.due_in, self._paused.get(schedule.id, (0, 0))[0])
                if due_at <= started and time.monotonic() < started + self._longest_round:
                    due_at = self._attend(cursor, schedule) + time.monotonic()
                wake_at = min(wake_at, due_at)
        return wake_at - time.monotonic()

    def _attend(self, cursor: BoundedCursor, schedule: Upcoming) -> float:
        """Returns in how many seconds it needs attention again."""
        row = None
        try:
            with transaction.atomic(self._database):
                row = store.lock(cursor, schedule.id)
                if row is None or row.revision != schedule.revision:
                    # Most likely another worker has it in hand, but that one may yet fail.
                    return 0.25
                wait = self._advance(cursor, row)
        except (Exception, SystemExit) as error:
            if row is None or cursor.connection.closed:
                raise
            return self._fail(cursor, row, error)
        self._paused.pop(schedule.id, None)
        return wait

    def _advance(self, cursor: BoundedCursor, row: Row) -> float:
        timing = clean_timing(row.cron, row.every, row.tz)
        due = row.next_run_at or timing.next_after(row.changed_at, row.changed_at)
        changes: dict[str, object] = {"last_error": ""}
        if due <= row.now:
            if row.overlap or row.last_job_id is None or not store.is_unfinished(cursor, row.last_job_id):
                call = (
                    self._declared[row.versions[0]]
                    if row.versions
                    else schedules.stored_call(row.job, codec.decode(row.kwargs))
                )
                changes |= {
                    "last_run_at": row.now,
                    "last_job_id": call.enqueue(self._database, row.name, due).id,
                }
            else:
                logger.info("Schedule %r skips a run: job #%d has not ended", row.name, row.last_job_id)
            due = timing.next_after(row.now, due)
        store.update(cursor, row, changes | {"next_run_at": due})
        return (due - row.now).total_seconds()

    def _fail(self, cursor: BoundedCursor, row: Row, error: BaseException) -> float:
        """The occurrence stays due, for this worker or another to try again."""
        pause = min(self._paused.get(row.id, (0, 0.5))[1] * 2, LONGEST_PAUSE)
        self._paused[row.id] = time.monotonic() + pause, pause
        problem = codec.storable(f"{type(error).__name__}: {error}".partition("\n")[0], 500)
        if problem != row.last_error:
            logger.error("Schedule %r failed and will be tried again", row.name, exc_info=error)
            store.update(cursor, row, {"last_error": problem})
        return pause

    def _tidy_up(self) -> None:
        """After middleware, and receivers of `job_enqueued`."""
        for connection in connections.all(initialized_only=True):
            connection.queries_log.clear()
            if connection.alias != self._database:
                connection.close()
