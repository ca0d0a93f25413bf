"""Drains of other shapes than the plain no-op, each enqueued beforehand by `enqueue_many`."""

import asyncio
import os
import random
import sys
import time
from collections.abc import Callable
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from benchmarks.harness import Case, Figures, Trial, check, stamp
from benchmarks.harness.system import scalar
from benchmarks.project.work import payload
from benchmarks.systems.pgjobs import noop
from django_pgjobs import Prepared, enqueue_many, job
from scripts.postgres import free_port

BASELINE = "plain"
# Log lines and tracebacks are formatted and written, but not to the terminal.
DJANGO_SETTINGS = {
    "LOGGING": {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"format": "%(asctime)s %(levelname)s [%(process)d] %(message)s"}},
        "handlers": {"sink": {"class": "logging.FileHandler", "filename": os.devnull, "formatter": "line"}},
        "loggers": {"django_pgjobs.jobs": {"handlers": ["sink"], "propagate": False}},
    }
}


@job
def with_result(n: int) -> dict[str, int]:
    stamp(n)
    return {"n": n}


@job(takes_context=True, backoff=0)
def fails_once(context, n: int) -> None:
    stamp(n)
    if n % 2 and context.attempt == 1:
        raise ValueError(n)


@job
def sleeps(n: int, seconds: float) -> None:
    stamp(n)
    time.sleep(seconds)


@job
async def awaits(n: int, seconds: float) -> None:
    stamp(n)
    await asyncio.sleep(seconds)


def drain(trial: Trial, size: int, prepare: Callable[[int], Prepared], *options: str) -> Figures:
    count = trial.size(size)
    began = time.monotonic()
    enqueue_many(prepare(n) for n in range(count))
    enqueued = count / (time.monotonic() - began)
    return {"run/s": trial.drain(count, *options), "enqueued/s": enqueued}


def shape(size: int, prepare: Callable[[int], Prepared], *options: str) -> Case:
    return Case(lambda trial: drain(trial, size, prepare, *options))


def plain(n: int) -> Prepared:
    return noop.prepare(**payload(n))


def spread_over(overrides: list[dict[str, object]]) -> Callable[[int], Prepared]:
    variants = [noop.using(**given) for given in overrides]
    return lambda n: variants[n % len(variants)].prepare(**payload(n))


def large_arguments(trial: Trial) -> Figures:
    text = random.Random(1).randbytes(50_000).hex()
    return drain(trial, 2000, lambda n: noop.prepare(n, text))


def own_due_times(trial: Trial) -> Figures:
    now, chance = timezone.now(), random.Random(1)
    return drain(
        trial,
        100_000,
        lambda n: noop.using(run_after=now - timedelta(seconds=chance.uniform(0, 3600))).prepare(
            **payload(n)
        ),
    )


def beside_scheduled(trial: Trial) -> Figures:
    scheduled, count = trial.size(5_000_000), trial.size(200_000)
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO pgjobs_job (name, kwargs, run_at)"
            " SELECT %s, '{}', now() + interval '1 day' + n * interval '1 s' FROM generate_series(1, %s) n",
            [noop.name, scheduled],
        )
    began = time.monotonic()
    enqueue_many(plain(n) for n in range(count))
    enqueued = count / (time.monotonic() - began)
    trial.settle()
    with trial.workers():
        trial.wait_started(range(count))
        ended = trial.wait_until(lambda: not scalar("SELECT count(*) FROM pgjobs_claim"), "the last outcomes")
    check(trial.system.succeeded() == count, "Not every due job succeeded.")
    return {"run/s": count / (ended - min(trial.starts[:count])), "enqueued/s": enqueued}


def network_delay(trial: Trial) -> Figures:
    """Only the workers are far from the server."""
    port, server = free_port(), trial.cluster.port
    with trial.process(sys.executable, "-m", "benchmarks.workloads._delay", str(port), str(server), "0.001"):
        os.environ["DATABASE_URL"] = trial.cluster.url.replace(f":{server}/", f":{port}/")
        return drain(trial, 200_000, plain)


CASES = {
    "plain": shape(200_000, plain),
    "plain, 10 times as many": shape(2_000_000, plain),
    "with results": shape(200_000, with_result.prepare),
    "100 kB of arguments": Case(large_arguments),
    "half fail once": shape(20_000, fails_once.prepare),
    # On 16 threads, no more than 1,450 a second is possible.
    "1 ms, and 1 in 100 of 1 s": shape(10_000, lambda n: sleeps.prepare(n, 0.001 if n % 100 else 1)),
    "async no-op": shape(100_000, lambda n: awaits.prepare(n, 0)),
    # On two loops of 1,000, no more than 2,000 a second is possible.
    "async, 1 s each": shape(10_000, lambda n: awaits.prepare(n, 1)),
    "200 queues": shape(200_000, spread_over([{"queue": f"queue {n}"} for n in range(200)])),
    "201 priorities": shape(200_000, spread_over([{"priority": n} for n in range(-100, 101)])),
    "each its own due time": Case(own_due_times),
    "5 million scheduled": Case(beside_scheduled),
    "16 processes": shape(200_000, plain, "--processes", "16"),
    "a log line each": shape(100_000, plain, "--verbosity", "1"),
    "2 ms round trip": Case(network_delay),
}
