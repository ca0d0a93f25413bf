"""16 connections enqueueing in transactions while every commit takes 10 ms, with workers running.

PostgreSQL flushes such commits in groups, unless something (NOTIFY, a shared row) makes them take turns.
"""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from django.db import connection, transaction

from benchmarks.harness import Case, Figures, Trial
from benchmarks.project import work
from benchmarks.project.models import Row

CONNECTIONS = 16
SECONDS = 4


def enqueue(trial: Trial) -> Figures:
    with trial.workers():
        numbers = itertools.count(trial.warm_up())
        figures = commit_rate(trial, lambda: trial.system.enqueue(next(numbers)))
        trial.wait_finished(next(numbers))
    return figures


def plain_insert(trial: Trial) -> Figures:
    return commit_rate(trial, transaction.atomic(lambda: Row.objects.create(**work.payload(1))))


def commit_rate(trial: Trial, commit: Callable[[], object]) -> Figures:
    trial.cluster.tool("psql", "-c", "ALTER SYSTEM SET commit_delay = 10000", "-c", "SELECT pg_reload_conf()")
    seconds = SECONDS * trial.scale
    began = time.monotonic() + 0.5  # Connecting is not timed.

    def produce(_: int) -> int:
        count = 0
        while time.monotonic() < began + seconds:
            commit()
            count += began <= time.monotonic() < began + seconds
        connection.close()
        return count

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return {"commits/s": sum(pool.map(produce, range(CONNECTIONS))) / seconds}


POSTGRES_SETTINGS = {"commit_siblings": 0}
CASES = {"pgjobs": Case(enqueue), "plain insert": Case(plain_insert)}
