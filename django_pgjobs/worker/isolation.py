"""Running a job in a process of its own, after the processes that held it kept dying."""

import dataclasses
import os
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import psutil

from django_pgjobs import conf
from django_pgjobs.exceptions import Cancel, JobTimeout
from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.signals import worker_started
from django_pgjobs.store.claims import Batch
from django_pgjobs.store.records import Claimed
from django_pgjobs.worker import processes
from django_pgjobs.worker.alarm import Alarm
from django_pgjobs.worker.board import Board, Phase
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.loop import Loop
from django_pgjobs.worker.seat import Seat

# What the process sends back about its attempt.
_OUTCOME = ("outcome", "result", "freed_keys", "seconds")


class Isolated:
    """Occupies a thread while the job's process runs."""

    def __init__(self, attempt: Attempt, config: Config) -> None:
        self.id = attempt.id
        self.attempt = attempt
        # A process that has threads must not fork.
        self._config = dataclasses.replace(config, start_method="spawn")

    def run(self, seat: Seat, /) -> None:
        attempt, board = self.attempt, Board(1)
        if time.monotonic() > attempt.start_by:
            attempt.hand_back()
            return
        seat.connections.close()
        pipe, far_end = processes.pipe()
        batch = dataclasses.replace(attempt.batch, jobs=[])
        process = processes.start(self._config, f"{__name__}.main", attempt.claimed, batch, board, far_end)
        far_end.close()
        with pipe:
            verdict = self._follow(seat, process, board, pipe)
        process.join(0 if verdict else 5)
        processes.kill(process)
        if verdict is not None:
            processes.kill_leftovers(process)
            attempt.accept_verdict(seat, verdict)

    def _follow(self, seat: Seat, process: BaseProcess, board: Board, pipe: Connection) -> str | None:
        """Returns what went wrong, if the process did not report an outcome."""
        ready_by = time.monotonic() + processes.START_SECONDS
        while not board.overdue(time.monotonic() - conf.settings().TIMEOUT_GRACE):
            if self.attempt.cancel_requested:
                board.stop()
            # Asked before the pipe is, which a process that the job forked may keep open.
            is_gone = not process.is_alive() or (
                board.phase is Phase.STARTING and time.monotonic() > ready_by
            )
            try:
                message = pipe.recv() if pipe.poll(0.1) else {}
            except (EOFError, OSError):
                return "crash"
            if is_gone and not message:
                return "crash"
            vars(self.attempt).update(message)
            if "outcome" in message:
                return None
            if "progress" in message:
                seat.report_progress(self.attempt)
        return "timeout"


def main(config: Config, claimed: Claimed, batch: Batch, board: Board, pipe: Connection) -> None:
    processes.handle_stop_signals(lambda: None)
    processes.restore_signals_after_fork()
    worker_started.send_robust(None, config=config)
    attempt = Attempt(claimed, batch)
    board.phase = Phase.WORKING

    def report(attempt: Attempt, wait: bool) -> None:
        pipe.send({"progress": attempt.progress})

    if attempt.job is not None and attempt.job.is_async:
        alarm = Alarm()
        loop = Loop(config.database, range(1), board, alarm, report)
        loop.submit([attempt])
        threading.Thread(target=_watch, args=[attempt, board, loop], daemon=True).start()
        while not loop.collect():
            alarm.wait(1)
    else:
        seat = Seat(config.database, board, 0, report)
        threading.Thread(target=_watch, args=[attempt, board, seat], daemon=True).start()
        seat.take(attempt)
    pipe.send({name: getattr(attempt, name) for name in _OUTCOME})


def _watch(attempt: Attempt, board: Board, runner: Seat | Loop) -> None:
    cancelled_at = None
    while not processes.is_orphan():
        time.sleep(0.05)
        now = time.monotonic()
        # The loop forgets an attempt that has ended.
        with suppress(KeyError):
            if board.overdue(now):
                runner.interrupt(attempt, JobTimeout)
            if board.stopping:
                cancelled_at = cancelled_at or now
                attempt.request_cancel()
                if attempt.should_interrupt(now - cancelled_at):
                    runner.interrupt(attempt, Cancel)
    processes.kill_family(psutil.Process())
    os._exit(1)
