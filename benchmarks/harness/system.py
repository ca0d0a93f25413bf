"""What the harness asks of a job queue."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection

MANAGE = (sys.executable, "-m", "django")
PROCESSES = 2


class System(ABC):
    """`job` is "noop" or "orm", as in `benchmarks.project.work`; `n` is the job's number."""

    # How many no-op jobs make a run of a few seconds.
    backlog = 200_000

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Set up whatever `migrate` did not."""
        yield

    @abstractmethod
    def worker_commands(self, job: str) -> list[list[str]]:
        """The commands that together run `PROCESSES` worker processes, tuned for this job."""

    @abstractmethod
    def enqueue_many(self, job: str, numbers: range) -> None:
        """Enqueue by the fastest public means."""

    def enqueue(self, n: int) -> None:
        """Enqueue one no-op job, inside a transaction if the system has them."""
        raise NotImplementedError

    def time_enqueues(self, numbers: range) -> list[tuple[float, float]]:
        """Enqueue one by one, and return when each call began and ended."""
        times = []
        for n in numbers:
            began = time.monotonic()
            self.enqueue(n)
            times.append((began, time.monotonic()))
        return times

    @abstractmethod
    def unfinished(self) -> int:
        """How many stored jobs have no recorded outcome."""

    def succeeded(self) -> int | None:
        """How many successes the history holds, or None if the system keeps none."""
        return None


def scalar(sql: str) -> Any:
    with connection.cursor() as cursor:
        return cursor.execute(sql).fetchone()[0]


def chunks(numbers: range, size: int) -> Iterator[range]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))
