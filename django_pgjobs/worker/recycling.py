"""When a child has done enough: `--max-jobs` and `--max-memory`."""

import sys

import psutil

from django_pgjobs.worker.config import Config


class Recycling:
    def __init__(self, config: Config) -> None:
        self.jobs_left = config.max_jobs or sys.maxsize
        self._max_memory = config.max_memory
        self._measure_at = 0.0
        # A process that is too large from the start must still do some work.
        self.has_worked = False

    def is_too_large(self, now: float) -> bool:
        if self._max_memory is None or not self.has_worked or now < self._measure_at:
            return False
        self._measure_at = now + 0.01
        return psutil.Process().memory_info().rss > self._max_memory * 2**20
