"""How many jobs to claim beyond those that can start at once."""

import math

# Hold about as many as will start in this many seconds: thousands of tiny jobs, and no slow ones.
HORIZON = 0.03
MOST = 2000
# How quickly finished jobs stop counting towards the pace, in seconds.
_MEMORY = 0.05


class Prefetch:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._recent = 0.0
        self._at = 0.0

    def finished(self, count: int, now: float) -> None:
        self._recent = self._recent * math.exp((self._at - now) / _MEMORY) + count
        self._at = now

    def reset(self) -> None:
        self._recent = 0

    @property
    def depth(self) -> int:
        # One slow job on each thread can end at the same moment, which says nothing about the pace.
        return min(MOST, int(max(0, self._recent - self._threads) * HORIZON / _MEMORY))
