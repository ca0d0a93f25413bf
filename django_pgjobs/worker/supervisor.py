"""Starts, watches and replaces a worker's processes. It runs no user code and never waits on the database."""

import dataclasses
import itertools
import logging
import math
import os
import signal
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from django_pgjobs import conf
from django_pgjobs.worker import processes
from django_pgjobs.worker.board import Board, Phase
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.heartbeat import Heartbeat
from django_pgjobs.worker.link import Alarm

logger = logging.getLogger("django_pgjobs.worker")

START_SECONDS = 60
MOST_FAILED_STARTS = 5


@dataclasses.dataclass
class Child:
    worker: int
    number: int
    process: BaseProcess
    board: Board
    started_at: float


class Supervisor:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._alarm = Alarm()
        self._heartbeat = Heartbeat(config)
        self._children: list[Child] = []
        self._numbers = itertools.count(1)
        # In a burst, each child that finds nothing left lowers this by one.
        self._wanted = config.processes
        self._failed_starts = 0
        self._start_at = 0.0
        self._signals = 0
        self._kill_at = math.inf

    def run(self) -> int:
        """Returns the exit code."""
        earlier = {number: signal.getsignal(number) for number in processes.STOP_SIGNALS}
        processes.handle_stop_signals(self._on_signal)
        try:
            while self._children or self._wanted:
                self._step(time.monotonic())
        finally:
            for child in list(self._children):
                self._end(child)
            self._heartbeat.leave(patience=2 if self._signals > 1 else 10)
            self._alarm.close()
            for number, handler in earlier.items():
                signal.signal(number, handler)
        return int(self._signals > 1 or self._failed_starts >= MOST_FAILED_STARTS)

    def _on_signal(self) -> None:
        self._signals += 1
        self._alarm.ring()

    def _step(self, now: float) -> None:
        self._alarm.reset()
        self._obey_signals(now)
        heartbeat = self._heartbeat
        heartbeat.receive()
        for child in list(self._children):
            self._check(child, now)
        while len(self._children) < self._wanted and now >= self._start_at and not heartbeat.has_lapsed(now):
            self._start_child(now)
        heartbeat.send(now, {child.number: child.process.pid or 0 for child in self._children})
        if self._children or self._wanted:
            sentinels: list[Any] = [child.process.sentinel for child in self._children]
            wake_at = min(self._kill_at, heartbeat.next_at(), now + 0.5)
            wait(
                [self._alarm.reader, *heartbeat.waitables(), *sentinels],
                max(wake_at - time.monotonic(), 0.005),
            )

    def _obey_signals(self, now: float) -> None:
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
        board.lease = self._heartbeat.lease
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
            logger.error("Job #%d did not yield to its timeout: replacing its process", min(overdue))
            self._end(child, overdue=True)
        elif board.phase is Phase.STARTING and now > child.started_at + START_SECONDS:
            processes.kill(child.process)
            self._note_exit(child, now)
        else:
            board.lease = heartbeat.lease

    def _note_exit(self, child: Child, now: float) -> None:
        phase, code = child.board.phase, child.process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        self._failed_starts = self._failed_starts + 1 if phase is Phase.STARTING else 0
        if phase is Phase.STARTING:
            logger.error("Process %s %s before it was ready", child.process.pid, how)
            self._start_at = now + 0.25 * self._failed_starts
            if self._failed_starts >= MOST_FAILED_STARTS:
                self._on_signal()
        elif phase is Phase.WORKING:
            logger.error("Process %s %s; its jobs go back to their queues", child.process.pid, how)
        elif phase is Phase.DRAINED:
            self._wanted = max(self._wanted - 1, 0)
        self._end(child, crash=f"Its process {how}." if phase is Phase.WORKING else None)

    def _end(self, child: Child, crash: str | None = None, overdue: bool = False) -> None:
        processes.kill(child.process)
        child.process.close()
        self._children.remove(child)
        self._heartbeat.note_departure(
            child.worker,
            child.number,
            crash or "",
            suspects=child.board.running() if crash else set(),
            overdue=child.board.overdue(time.monotonic()) if overdue else set(),
        )
