"""Celery on Redis, as solo workers with no result backend or gossip. It has no bulk enqueue."""

import sys

import django
from celery import Celery

from benchmarks.harness.system import PROCESSES
from benchmarks.systems._redis import URL, RedisSystem

django.setup()  # Celery's workers start from this module.

from benchmarks.project import work  # noqa: E402

app = Celery(broker=URL)
app.conf.update(task_ignore_result=True)
app.conf["CELERY_DB_REUSE_MAX"] = 1_000_000  # Otherwise it reconnects to the database for every job.
JOBS = {"noop": app.task(work.noop), "orm": app.task(work.orm)}


class Adapter(RedisSystem):
    backlog = 10_000

    def worker_commands(self, job: str) -> list[list[str]]:
        worker = [sys.executable, "-m", "celery", "--app", __name__, "--quiet", "worker"]
        worker += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        return [[*worker, "--pool", "solo", "--hostname", f"worker{i}"] for i in range(PROCESSES)]

    def enqueue_many(self, job: str, numbers: range) -> None:
        with app.producer_or_acquire() as producer:
            for n in numbers:
                JOBS[job].apply_async(kwargs=work.payload(n), producer=producer)

    def unfinished(self) -> int:
        return self.redis.llen("celery") + self.redis.hlen("unacked")
