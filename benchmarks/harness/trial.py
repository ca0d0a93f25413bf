"""One measurement of one system: its workers, and waiting for its jobs."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from django.db import connection

from benchmarks.harness import starts
from benchmarks.harness.system import System
from scripts.postgres import Cluster

PATIENCE = 60  # Seconds without progress after which a trial fails.


class TrialFailed(Exception):
    """The run was wrong, so its figures mean nothing."""


def check(condition: object, message: str) -> None:
    if not condition:
        raise TrialFailed(message)


@dataclass
class Trial:
    system: System
    cluster: Cluster
    scale: float
    # The workers that should be alive. Remove one before killing it on purpose.
    running: list[subprocess.Popen[bytes]] = field(default_factory=list)

    @property
    def starts(self) -> "memoryview[float]":
        return starts.slots()

    def size(self, full: int) -> int:
        """A count, scaled by --scale or --quick."""
        return max(1, round(full * self.scale))

    def settle(self) -> None:
        """Give the planner statistics and flush earlier writes, so that set-up does not leak into timing."""
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")
            cursor.execute("CHECKPOINT")

    @contextmanager
    def workers(self, *options: str, job: str = "noop") -> Iterator[list[subprocess.Popen[bytes]]]:
        """Run the system's workers, with `options` added to their command lines."""
        with ExitStack() as stack:
            commands = self.system.worker_commands(job)
            yield [stack.enter_context(self.process(*command, *options)) for command in commands]

    @contextmanager
    def process(self, *command: str) -> Iterator[subprocess.Popen[bytes]]:
        """Run a command that is expected to last, and end it and its children afterwards."""
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, process_group=0)
        self.running.append(process)
        try:
            yield process
        finally:
            with suppress(ValueError):
                self.running.remove(process)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def wait_until(self, condition: Callable[[], object], what: str, interval: float = 0.005) -> float:
        """Return the time just before the first look that found `condition` true."""
        deadline = time.monotonic() + PATIENCE
        while True:
            now = time.monotonic()
            if condition():
                return now
            check(now < deadline, f"Waited {PATIENCE} s for {what}.")
            for process in self.running:
                check(process.poll() is None, f"{process.args!r} exited with status {process.returncode}.")
            time.sleep(interval)

    def wait_started(self, numbers: range) -> None:
        slots = self.starts
        for n in numbers:
            if not slots[n]:
                self.wait_until(lambda n=n: slots[n], f"job {n} to start")

    def wait_finished(self, count: int) -> float:
        """Wait until jobs 0 to `count` - 1 have all run and are recorded, and return when that was.

        The database is only asked once the last job has started.
        """
        self.wait_started(range(count))
        ended = self.wait_until(lambda: not self.system.unfinished(), "the last outcomes to be recorded")
        succeeded = self.system.succeeded()
        check(succeeded in (None, count), f"The history holds {succeeded} successes, not {count}.")
        return ended

    def drain(self, count: int, *options: str, job: str = "noop") -> float:
        """Run jobs that are already enqueued. Jobs per second, from the first start to the last record."""
        self.settle()
        with self.workers(*options, job=job):
            ended = self.wait_finished(count)
        return count / (ended - min(self.starts[:count]))

    def warm_up(self) -> int:
        """Run a few jobs, let every worker process finish starting, and return the next job's number."""
        count = 100
        self.system.time_enqueues(range(1))
        self.wait_started(range(1))
        time.sleep(1)
        for n in range(1, count):
            self.system.time_enqueues(range(n, n + 1))
            time.sleep(0.002)
        self.wait_finished(count)
        time.sleep(0.3)
        return count
