"""Memory that a child shares with its supervisor, readable even when the child is stuck or dead."""

import enum
from multiprocessing.sharedctypes import RawArray
from typing import Any


class Phase(enum.IntEnum):
    STARTING = 0
    WORKING = 1
    # Why it left of its own accord. An exit code would not do, as a job can exit with any.
    RECYCLED = 2
    DRAINED = 3
    FENCED = 4


class Board:
    """One seat for each job that can run at once, holding the job's id and when it times out."""

    def __init__(self, seats: int) -> None:
        self._header = RawArray("d", 3)
        self._ids = RawArray("q", seats)
        self._deadlines = RawArray("d", seats)

    def seats(self) -> tuple[Any, Any]:
        """The ids and the deadlines, by the monotonic clock. Zero is none."""
        return memoryview(self._ids).cast("B").cast("q"), memoryview(self._deadlines).cast("B").cast("d")

    def running(self) -> set[int]:
        return set(self.seats()[0]) - {0}

    def overdue(self, moment: float) -> set[int]:
        return {job for job, deadline in zip(*self.seats(), strict=True) if job and 0 < deadline < moment}

    @property
    def phase(self) -> Phase:
        return Phase(int(self._header[0]))

    @phase.setter
    def phase(self, phase: Phase) -> None:
        self._header[0] = phase

    @property
    def lease(self) -> float:
        """Until when no other worker will take this one's jobs. Zero before the first heartbeat."""
        return float(self._header[1])

    @lease.setter
    def lease(self, until: float) -> None:
        self._header[1] = until

    @property
    def stopping(self) -> bool:
        return bool(self._header[2])

    def stop(self) -> None:
        self._header[2] = 1
