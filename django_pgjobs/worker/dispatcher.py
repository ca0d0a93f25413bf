"""A child's main loop: record what has finished, claim what there is room for, and wait."""

import math
import os
import time

import psutil
import psycopg
from django.db import Error as DjangoDatabaseError

from django_pgjobs import conf
from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.store import workers
from django_pgjobs.store.claims import Claimer
from django_pgjobs.store.records import Cursor
from django_pgjobs.worker import processes
from django_pgjobs.worker.alarm import Alarm
from django_pgjobs.worker.board import Board, Phase
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.launcher import Launcher, attempts_of
from django_pgjobs.worker.link import Link
from django_pgjobs.worker.loop import Loop
from django_pgjobs.worker.pacing import Pacing
from django_pgjobs.worker.recorder import Recorder
from django_pgjobs.worker.recycling import Recycling
from django_pgjobs.worker.subscriptions import Subscriptions
from django_pgjobs.worker.threads import Threads
from django_pgjobs.worker.watch import Watch

# How often to look up while jobs wait for a thread, and while jobs are only running.
BUSY_TICK = 0.02
RUNNING_TICK = 0.1
# While jobs wait for a thread there is no hurry to record the others, and larger batches cost less.
FLUSH_SECONDS = 0.05


class Dispatcher:
    def __init__(self, config: Config, worker: int, process: int, board: Board) -> None:
        self._config = config
        self._owner = worker, process
        self._board = board
        self.alarm = Alarm()
        self._link = Link(config.database, "dispatcher", listen=True)
        self._claimer = Claimer(worker, process, config.queues, config.exclude_queues)
        self._recorder = Recorder(self.alarm)
        report = self._recorder.report_progress
        self.threads = Threads(config.database, config.threads, board, self.alarm, report)
        async_seats = range(config.threads, config.threads + conf.settings().ASYNC_JOBS)
        self._loop = Loop(config.database, async_seats, board, self.alarm, report)
        self._launcher = Launcher(config, self.threads, self._loop)
        self._watch = Watch(self.threads, self._loop)
        self._subscriptions = Subscriptions(config, worker)
        self._recycling = Recycling(config)
        self._pacing = Pacing()
        self._leaving: Phase | None = None
        self._flushed_at = 0.0
        # Until when a claim whose reply was lost may still commit, and when to look for one next.
        self._in_doubt_until = self._check_claims_at = 0.0

    def run(self) -> None:
        while not self._board.lease and not self._board.stopping and not processes.is_orphan():
            self.alarm.wait(0.005)
        retry_at = 0.0
        while True:
            now = time.monotonic()
            self._stop_if_cut_off(now)
            self._collect(now)
            wake_at, socket = self._watch.enforce_timeouts(now), None
            if now >= retry_at:
                try:
                    if self._leaving is not None and self._has_recorded_everything():
                        break
                    wake_at = min(wake_at, self._use_database(self._link.cursor(), now))
                    socket = self._link.listening_socket() if self._is_listening() else None
                    self._link.succeeded()
                except (psycopg.Error, DjangoDatabaseError) as error:
                    retry_at = time.monotonic() + self._link.failed(error)
                    if self._leaving is not None and self._recorder.is_settled:
                        break
                    self._claimer.forget()
                    self._doubt_claims(retry_at)
            if retry_at > now:
                wake_at = min(wake_at, retry_at)
            self.alarm.wait(min(wake_at - time.monotonic(), self._tick()), socket)
        self._link.close()
        self._board.phase = self._leaving

    def _stop_if_cut_off(self, now: float) -> None:
        """Without a heartbeat, others will soon run these jobs. They must not still be running here."""
        if 0 < self._board.lease < now or processes.is_orphan():
            self._board.phase = Phase.FENCED
            processes.kill_family(psutil.Process())
            os._exit(1)

    def _tick(self) -> float:
        if self.threads.waiting or self._recorder.has_locked_rows:
            return BUSY_TICK
        return RUNNING_TICK if self.threads.in_hand or self._recorder.unfinished else 1

    def _collect(self, now: float) -> None:
        works = self.threads.collect()
        attempts = attempts_of(self._subscriptions.take_back(works, now)) + self._loop.collect()
        self._launcher.prefetch.finished(len(attempts), now)
        self._recorder.add(attempts)
        self._recycling.has_worked |= bool(works or attempts)
        if self._leaving is None and (
            self._board.stopping
            or (self._recycling.jobs_left <= 0 and not self.threads.waiting)
            or self._recycling.is_too_large(now)
        ):
            self._leaving = Phase.RECYCLED
            # Tells the supervisor, which starts a spare if the last jobs take long.
            self._board.stop()
        if self._leaving is not None or self._launcher.is_stuck(now):
            self._hand_back(attempts_of(self._subscriptions.take_back(self.threads.withdraw(), now)))

    def _hand_back(self, attempts: list[Attempt]) -> None:
        if attempts:
            for attempt in attempts:
                attempt.hand_back()
            self._recorder.add(attempts)
            self._recycling.jobs_left += len(attempts)
            self._launcher.prefetch.reset()
            self._flushed_at = 0
            self.alarm.ring()

    def _has_recorded_everything(self) -> bool:
        if self.threads.in_hand or self._loop.running:
            return False
        if self._recorder.has_news:
            self._recorder.flush(self._link.cursor(), self._claimer.life, final=True)
        return self._recorder.is_settled

    def _use_database(self, cursor: Cursor, now: float) -> float:
        """Returns when it next has something to do."""
        if self._room() or not self.threads.waiting or now > self._flushed_at + FLUSH_SECONDS:
            self._flushed_at = now
            if self._recorder.flush(cursor, self._claimer.life):
                self._pacing.expect_work(now)
        self._watch.pass_on_cancels(cursor, now)
        self._release_strays(cursor, now)
        if self._link.take_notifications():
            self._pacing.notified(now)
            self._subscriptions.notified(now)
        if room := self._room():
            self.threads.submit(
                self._subscriptions.turns(cursor, room, now, polls_only=not self._link.is_direct)
            )
        if not (room := self._room()):
            return math.inf
        if now >= self._pacing.look_at:
            self._claim(cursor, room)
        if self._link.notified and self._is_listening():
            return now
        return min(self._pacing.look_at, self._subscriptions.look_at)

    def _doubt_claims(self, now: float) -> None:
        self._recorder.doubt_claims()
        self._in_doubt_until = now + conf.settings().HEARTBEAT_TIMEOUT

    def _release_strays(self, cursor: Cursor, now: float) -> None:
        """Gives back what this process owns in the database but does not hold."""
        if self._recorder.take_strays() or self._check_claims_at <= now < self._in_doubt_until:
            self._check_claims_at = now + 2
            if strays := set(workers.claims_of(cursor, *self._owner)) - self._recorder.unfinished.keys():
                # Locked rows stay behind, so look again.
                self._in_doubt_until = now + conf.settings().HEARTBEAT_TIMEOUT + 2
                workers.release(cursor, strays)

    def _is_listening(self) -> bool:
        return self._room() > 0 and (self._pacing.is_listening or self._subscriptions.is_listening)

    def _room(self) -> int:
        if self._leaving is not None or self._watch.is_doomed:
            return 0
        return min(self._launcher.room(), self._recycling.jobs_left)

    def _claim(self, cursor: Cursor, room: int) -> None:
        # Asked first, since whatever is running could still enqueue a job.
        may_end = self._config.burst and self._is_quiet(cursor)
        if self._claimer.look(cursor):
            # A pooler can hide a failover, so that no statement ever fails.
            self._doubt_claims(time.monotonic())
        found, promised = False, self._launcher.start_within
        for batch in self._claimer.claim(cursor, room, promised):
            found = True
            self._recorder.claimed(batch)
            left_out = self._launcher.launch(batch, self._board.lease, promised, self._recycling.jobs_left)
            self._recycling.jobs_left -= len(batch.jobs)
            self._hand_back(left_out)
        now = time.monotonic()
        if not self._claimer.exhausted:
            self._pacing.expect_work(now)
            return
        due = self._claimer.next_due()
        self._pacing.came_short(now, found, due, polls_only=self._config.burst or not self._link.is_direct)
        if may_end and not found and self._pacing.may_end_burst(now, due, self._claimer.met_locks):
            self._leaving = Phase.DRAINED
            self.alarm.ring()

    def _is_quiet(self, cursor: Cursor) -> bool:
        return (
            self._claimer.exhausted
            and self._recorder.is_settled
            and not workers.anything_running(cursor, self._config.queues, self._config.exclude_queues)
            and not self._subscriptions.anything_unread(cursor)
        )
