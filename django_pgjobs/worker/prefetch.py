"""How many jobs to claim beyond those that can start at once, and when to give them back."""

import math

# Hold about as many as will start in this many seconds: thousands of tiny jobs, and no slow ones.
HORIZON = 0.1
MOST = 4000
# Of jobs that have limits. Those in hand hold their keys, so a deep claim mostly parks what it takes.
MOST_LIMITED = 180
# The horizon while jobs with a rate are among them, since those must start soon after their claim.
SHORT_HORIZON = 0.01
# Jobs go back when the line has stood still for this long, or has slowed so that it would take this long.
STANDSTILL = 0.06
TOO_LONG = 4 * HORIZON
# How quickly finished jobs stop counting towards the pace, in seconds.
_MEMORY = 0.05


class Prefetch:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._recent = 0.0
        self._most = MOST
        self._at = self._moved_at = self._empty_at = self._short_until = 0.0

    def finished(self, count: int, now: float) -> None:
        self._recent = self._recent * math.exp((self._at - now) / _MEMORY) + count
        self._at = now
        if count:
            self._moved_at = now

    def claimed(self, count: int, limited: int) -> None:
        self._most = min(MOST, MOST_LIMITED * count // limited) if limited else MOST

    def line_started(self, now: float) -> None:
        self._moved_at = self._empty_at = now

    def shorten(self) -> None:
        self._short_until = self._at + HORIZON

    def reset(self) -> None:
        self._recent = 0

    @property
    def depth(self) -> int:
        horizon = SHORT_HORIZON if self._at < self._short_until else HORIZON
        # A slow job on every thread can end at the same moment, which says nothing about the pace.
        return min(self._most, int(max(0, self._recent - self._threads) * horizon / _MEMORY))

    def is_stuck(self, waiting: int, now: float) -> bool:
        """Whether the jobs that are waiting for a thread would be better off with another process."""
        if now > self._moved_at + STANDSTILL:
            return waiting > 0
        return now > self._empty_at + STANDSTILL and waiting > self._recent / _MEMORY * TOO_LONG
