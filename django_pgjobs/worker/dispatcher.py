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
from django_pgjobs.store.claims import Batch, Claimer
from django_pgjobs.store.records import Cursor
from django_pgjobs.worker import processes
from django_pgjobs.worker.board import Board, Phase
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.isolation import Isolated
from django_pgjobs.worker.link import Alarm, Link
from django_pgjobs.worker.loop import Loop
from django_pgjobs.worker.pacing import Pacing
from django_pgjobs.worker.prefetch import Prefetch
from django_pgjobs.worker.recorder import Recorder
from django_pgjobs.worker.seat import Work
from django_pgjobs.worker.threads import Threads
from django_pgjobs.worker.watch import Watch

# How often to look up while jobs wait for a thread, and while jobs are only running.
BUSY_TICK = 0.02
RUNNING_TICK = 0.1
FLUSH_SECONDS = 0.05
# The shortest time that a job with a rate is given to start. It lengthens the rate's window.
SHORTEST_START = 0.03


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
        self._watch = Watch(self.threads, self._loop)
        self._prefetch = Prefetch(config.threads)
        self._pacing = Pacing()
        self._jobs_left = config.max_jobs or math.inf
        self._start_within = self._promised = SHORTEST_START
        self._leaving: Phase | None = None
        self._measure_memory_at = self._flushed_at = 0.0
        self._has_worked = False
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
            wake_at = min(self._watch.enforce_timeouts(now), now + self._tick())
            socket = None
            if now >= retry_at:
                try:
                    if self._leaving is not None and self._has_recorded_everything():
                        break
                    wake_at = min(wake_at, self._use_database(self._link.cursor(), now))
                    socket = (
                        self._link.listening_socket() if self._room() and self._pacing.is_listening else None
                    )
                    self._link.succeeded()
                except (psycopg.Error, DjangoDatabaseError) as error:
                    retry_at = time.monotonic() + self._link.failed(error)
                    self._claimer.forget()
                    self._in_doubt_until = retry_at + conf.settings().HEARTBEAT_TIMEOUT
            self.alarm.wait(
                (min(wake_at, retry_at) if retry_at > now else wake_at) - time.monotonic(), socket
            )
        self._link.close()
        self._board.phase = self._leaving

    def _stop_if_cut_off(self, now: float) -> None:
        """Without a heartbeat, others will soon run these jobs. They must not still be running here."""
        if 0 < self._board.lease < now or processes.is_orphan():
            self._board.phase = Phase.FENCED
            processes.kill_descendants(os.getpid())
            os._exit(1)

    def _tick(self) -> float:
        if self.threads.waiting or self._recorder.has_locked_rows:
            return BUSY_TICK
        return RUNNING_TICK if self._recorder.unfinished else 1

    def _collect(self, now: float) -> None:
        works = self.threads.collect()
        attempts = [work.attempt if type(work) is Isolated else work for work in works] + self._loop.collect()
        self._prefetch.finished(len(attempts), now)
        self._has_worked |= bool(attempts)
        if self._leaving is None and self._should_leave(now):
            self._leaving = Phase.RECYCLED
        stuck = self.threads.in_hand > self.threads.count and self._prefetch.is_stuck(
            self.threads.waiting, now
        )
        if stuck or self._leaving is not None:
            self._prefetch.reset()
            for work in self.threads.withdraw():
                attempts.append(attempt := work.attempt if type(work) is Isolated else work)
                attempt.hand_back()
                self._jobs_left += 1
        self._recorder.add(attempts)

    def _should_leave(self, now: float) -> bool:
        if self._board.stopping or (self._jobs_left <= 0 and not self.threads.waiting):
            return True
        if self._config.max_memory is None or not self._has_worked or now < self._measure_memory_at:
            return False
        self._measure_memory_at = now + 0.01
        return psutil.Process().memory_info().rss > self._config.max_memory * 2**20

    def _has_recorded_everything(self) -> bool:
        if self.threads.in_hand or self._loop.running:
            return False
        if self._recorder.has_news:
            self._recorder.flush(self._link.cursor(), final=True)
        return self._recorder.is_settled

    def _use_database(self, cursor: Cursor, now: float) -> float:
        """Returns when it next has something to do."""
        # While jobs wait for a thread there is no hurry, and larger batches cost less.
        if self._room() or not self.threads.waiting or now > self._flushed_at + FLUSH_SECONDS:
            self._flushed_at = now
            if self._recorder.flush(cursor):
                self._pacing.expect_work(now)
        self._watch.pass_on_cancels(cursor, now)
        if self._check_claims_at <= now < self._in_doubt_until:
            self._check_claims_at = now + 2
            workers.release(
                cursor, set(workers.claims_of(cursor, *self._owner)) - self._recorder.unfinished.keys()
            )
        if self._link.take_notifications():
            self._pacing.notified(now)
        if not (room := self._room()):
            return math.inf
        if now >= self._pacing.look_at:
            self._claim(cursor, room)
        return now if self._link.notified and self._pacing.is_listening else self._pacing.look_at

    def _room(self) -> int:
        if self._leaving is not None or self._watch.is_doomed:
            return 0
        depth = self._prefetch.depth
        if self.threads.waiting > depth // 3:
            return 0
        room = self.threads.count + depth - self.threads.in_hand
        return int(max(0, min(room, self._loop.capacity - len(self._loop.running), self._jobs_left, 2**31)))

    def _claim(self, cursor: Cursor, room: int) -> None:
        # Asked first, since a job that is running could still enqueue another.
        quiet = (
            self._config.burst
            and self._claimer.exhausted
            and self._recorder.is_settled
            and not workers.anything_running(cursor, self._config.queues, self._config.exclude_queues)
        )
        self._claimer.look(cursor)
        found, self._promised = False, self._start_within
        for batch in self._claimer.claim(cursor, room, self._promised):
            self._start(batch)
            found = True
        now = time.monotonic()
        if not self._claimer.exhausted:
            self._pacing.expect_work(now)
            return
        due = self._claimer.next_due()
        self._pacing.came_short(now, found, due, polls_only=self._config.burst or not self._link.is_direct)
        if quiet and not found and self._pacing.may_end_burst(now, due, self._claimer.met_locks):
            self._leaving = Phase.DRAINED
            self.alarm.ring()

    def _start(self, batch: Batch) -> None:
        self._recorder.claimed(batch)
        self._jobs_left -= len(batch.jobs)
        lease = self._board.lease
        for_threads: list[Work] = []
        for_loop = []
        for claimed in batch.jobs:
            attempt = Attempt(claimed, batch)
            attempt.start_by = lease
            if claimed.details is not None or claimed.arguments is None:
                work = self._treat_specially(attempt)
                if work is not attempt:
                    for_threads += [work] if work is not None else []
                    continue
            if attempt.job is not None and attempt.job.is_async:
                for_loop.append(attempt)
            else:
                for_threads.append(attempt)
        if not self.threads.waiting:
            self._prefetch.line_started(time.monotonic())
        self.threads.submit(for_threads)
        self._loop.submit(for_loop)

    def _treat_specially(self, attempt: Attempt) -> Work | None:
        claimed, options = attempt.claimed, attempt.options
        if claimed.arguments is None:
            # Its arguments did not fit in memory with the others.
            self._prefetch.reset()
            self._jobs_left += 1
            attempt.hand_back()
            self._recorder.add([attempt])
            self.alarm.ring()
            return None
        if claimed.details is not None and claimed.details.has_rate:
            attempt.start_by = attempt.batch.asked_at + self._promised * 0.7
            # On a slow network, the next claim promises less.
            took = time.monotonic() - attempt.batch.asked_at
            self._start_within = max(SHORTEST_START, self._start_within * 0.99, took * 2)
            self._prefetch.reset()
        if options.lost:
            self._prefetch.reset()
        if options.lost >= workers.LOSSES_BEFORE_ISOLATION and options.verdict is None:
            return Isolated(attempt, self._config)
        return attempt
