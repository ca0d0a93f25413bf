"""Starts, watches and replaces a worker's processes. It runs no user code and never waits on the database."""

import dataclasses
import itertools
import logging
import math
import os
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from django_pgjobs import conf, probe
from django_pgjobs.worker import processes
from django_pgjobs.worker.alarm import Alarm
from django_pgjobs.worker.board import Board, Phase
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.heartbeat import LEASE, Heartbeat

logger = logging.getLogger("django_pgjobs.worker")

MOST_FAILED_STARTS = 5
# How long a child that has finished may take to exit. A thread that a job left behind can hold it for good.
EXIT_SECONDS = 3
# How long a child that is being recycled may wait for its last jobs before a spare one starts beside it.
RETIRE_SECONDS = 1
# Signals this close together are one that was passed on twice, as `timeout` and some launchers do.
ECHO_SECONDS = 0.05
# How long signing off may take. With the default shutdown timeout, a stop fits Kubernetes' 30 seconds.
FAREWELL_SECONDS = 4


@dataclasses.dataclass
class Child:
    worker: int
    number: int
    process: BaseProcess
    board: Board
    # When it was last seen at work: not starting, suspended or on its way out.
    working_at: float
    has_worked: bool = False
    retiring_since: float = math.inf


class Supervisor:
    def __init__(self, config: Config, told_to_stop: Callable[[], int] = lambda: 0) -> None:
        """`told_to_stop` counts requests to stop that came by some way other than a signal."""
        self._config = config
        self._told_to_stop = told_to_stop
        self._health = probe.Reporter(config.health_file)
        self._alarm = Alarm()
        self._heartbeat = Heartbeat(config)
        self._children: list[Child] = []
        self._numbers = itertools.count(1)
        # In a burst, each child that finds nothing left lowers this by one.
        self._wanted = config.processes
        self._failed_starts = 0
        self._has_worked = self._has_given_up = False
        self._start_at = self._signalled_at = 0.0
        self._received = self._signals = 0
        self._kill_at = math.inf

    def run(self) -> int:
        """Returns the exit code."""
        with processes.stop_signals_handled(self._on_signal):
            try:
                while self._children or self._wanted:
                    self._step(time.monotonic())
            finally:
                for child in list(self._children):
                    self._end(child)
                self._heartbeat.leave(FAREWELL_SECONDS)
                self._health.close()
                self._alarm.close()
        return int(self._signals > 1 or self._has_given_up)

    def _on_signal(self) -> None:
        if (now := time.monotonic()) > self._signalled_at + ECHO_SECONDS:
            self._received, self._signalled_at = self._received + 1, now
        self._alarm.ring()

    def _step(self, now: float) -> None:
        self._alarm.reset()
        self._obey_signals(now)
        heartbeat = self._heartbeat
        heartbeat.receive()
        for child in list(self._children):
            self._check(child, now)
        while self._has_vacancy(now) and now >= self._start_at and not heartbeat.has_lapsed(now):
            self._start_child(now)
        heartbeat.send(now, {child.number: child.process.pid or 0 for child in self._children})
        for child in self._children:
            if child.number in heartbeat.children:
                child.board.lease = heartbeat.lease
        self._health.report(ready=self._is_ready(now))
        if self._children or self._wanted:
            sentinels: list[Any] = [child.process.sentinel for child in self._children]
            wake_at = min(self._kill_at, heartbeat.next_at(), now + 0.5)
            wait(
                [self._alarm.reader, *heartbeat.waitables(), *sentinels],
                max(wake_at - time.monotonic(), 0.005),
            )

    def _has_vacancy(self, now: float) -> bool:
        lingering = sum(now > child.retiring_since + RETIRE_SECONDS for child in self._children)
        return len(self._children) - min(lingering, self._config.spare_processes) < self._wanted

    def _is_ready(self, now: float) -> bool:
        """A child that is being replaced counts, so that recycling does not make readiness flicker."""
        heartbeat = self._heartbeat
        return self._has_worked and not self._signals and heartbeat.is_reachable and now < heartbeat.lease

    def _obey_signals(self, now: float) -> None:
        self._signals = max(self._received, self._told_to_stop(), self._has_given_up)
        if self._signals and self._kill_at == math.inf:
            logger.info("Stopping: running jobs have %g s to finish", self._config.shutdown_timeout)
            self._wanted, self._kill_at = 0, now + self._config.shutdown_timeout
            for child in self._children:
                child.board.stop()
                if os.name == "posix":
                    child.process.terminate()
        if self._signals > 1:
            self._kill_at = now

    def _start_child(self, now: float) -> None:
        worker, number = self._heartbeat.worker, next(self._numbers)
        board = Board(self._config.threads + conf.settings().ASYNC_JOBS)
        process = processes.start(self._config, "django_pgjobs.worker.child.main", worker, number, board)
        self._children.append(Child(worker, number, process, board, now))

    def _check(self, child: Child, now: float) -> None:
        board, heartbeat = child.board, self._heartbeat
        if not child.process.is_alive():
            self._note_exit(child, now)
        elif now >= self._kill_at or (self._signals and board.phase is Phase.STARTING):
            self._end(child)
        elif child.worker != heartbeat.worker or heartbeat.has_lapsed(now):
            logger.error("No heartbeat reached the database in time: stopping process %s", child.process.pid)
            self._end(child)
        elif overdue := board.overdue(now - conf.settings().TIMEOUT_GRACE):
            # A subscription's batch sits on the board under its negated id.
            names = ", ".join(f"Job #{n}" if n > 0 else f"Subscription #{-n}" for n in sorted(overdue)[:10])
            logger.error("%s did not yield to its timeout: replacing its process", names)
            self._end(child, overdue=True)
        elif board.phase is Phase.WORKING and not processes.is_suspended(child.process):
            if not child.has_worked:
                self._failed_starts = 0
            if board.stopping:
                child.retiring_since = min(child.retiring_since, now)
            child.working_at = now
            child.has_worked = self._has_worked = True
        elif now > child.working_at + self._patience(board.phase):
            logger.warning("Process %s is stuck: replacing it", child.process.pid)
            processes.kill(child.process)
            self._note_exit(child, now)

    def _patience(self, phase: Phase) -> float:
        if phase is Phase.WORKING:
            return conf.settings().HEARTBEAT_TIMEOUT * LEASE
        return processes.START_SECONDS if phase is Phase.STARTING else EXIT_SECONDS

    def _note_exit(self, child: Child, now: float) -> None:
        phase, how = child.board.phase, processes.describe_exit(child.process)
        self._failed_starts = self._failed_starts + 1 if phase is Phase.STARTING else 0
        if phase is Phase.STARTING:
            logger.error("Process %s %s before it was ready", child.process.pid, how)
            self._start_at, self._has_worked = now + 0.25 * self._failed_starts, False
            self._has_given_up |= self._failed_starts >= MOST_FAILED_STARTS
        elif phase is Phase.WORKING:
            logger.error("Process %s %s; its jobs go back to their queues", child.process.pid, how)
        elif phase is Phase.DRAINED:
            self._wanted = max(self._wanted - 1, 0)
        self._end(child, crash=f"Its process {how}." if phase is Phase.WORKING else None)

    def _end(self, child: Child, crash: str | None = None, overdue: bool = False) -> None:
        processes.kill(child.process)
        if crash or child.board.running():
            processes.kill_leftovers(child.process)
        child.process.close()
        self._children.remove(child)
        self._heartbeat.note_departure(
            child.worker,
            child.number,
            crash or "",
            suspects=child.board.running() if crash else set(),
            overdue=child.board.overdue(time.monotonic()) if overdue else set(),
        )
