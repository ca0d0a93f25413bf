"""Dramatiq on Redis. It has no bulk enqueue."""

import sys

import django
import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.harness.system import PROCESSES
from benchmarks.systems._redis import URL, RedisSystem

django.setup()  # Dramatiq's workers start from this module.

from benchmarks.project import work  # noqa: E402

dramatiq.set_broker(RedisBroker(url=URL))
JOBS = {"noop": dramatiq.actor(work.noop), "orm": dramatiq.actor(work.orm)}


class Adapter(RedisSystem):
    backlog = 30_000

    def worker_commands(self, job: str) -> list[list[str]]:
        prefetch = ["env", "dramatiq_queue_prefetch=1000"]
        size = ["--processes", str(PROCESSES), "--threads", {"noop": "1", "orm": "4"}[job]]
        return [[*prefetch, sys.executable, "-m", "dramatiq", __name__, *size]]

    def enqueue_many(self, job: str, numbers: range) -> None:
        for n in numbers:
            JOBS[job].send(**work.payload(n))

    def unfinished(self) -> int:
        return self.redis.hlen("dramatiq:default.msgs")
