"""When each job started, in memory that the harness and the workers share.

Job `n` writes the time to slot `n`. So the harness follows progress, and proves that every job ran,
without a query that would load the database.
"""

import functools
import mmap
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

SLOTS = 200_000_000  # The file is sparse: only the slots in use take memory.


@contextmanager
def created() -> Iterator[None]:
    """Make the shared file, for this process and those it starts."""
    with tempfile.NamedTemporaryFile(prefix="pgjobs-starts-", dir="/dev/shm") as file:
        file.truncate(SLOTS * 8)
        os.environ["BENCH_STARTS"] = file.name
        yield


@functools.cache
def slots() -> "memoryview[float]":
    """Each job's latest start by `time.monotonic()`, or 0."""
    with open(os.environ["BENCH_STARTS"], "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def stamp(n: int) -> None:
    slots()[n] = time.monotonic()
