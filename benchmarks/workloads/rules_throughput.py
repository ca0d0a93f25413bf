"""No-op jobs, one at a time for each of 1,000 keys. Target: 5,000 a second, or 5 times Procrastinate."""

import time
from functools import partial

from benchmarks.harness import Case, Figures, Trial, stamp
from benchmarks.project.work import payload
from django_pgjobs import Concurrency, Ordered, Rate, Unique, enqueue_many, job

KEYS = 1000


@job(rules=[Concurrency(1, key="{key}")])
def limited(n: int, email: str, key: int) -> None:
    stamp(n)


@job(rules=[Ordered(key="{key}")])
def ordered(n: int, email: str, key: int) -> None:
    stamp(n)


@job(rules=[Concurrency(100)])
def pooled(n: int, email: str, key: int) -> None:
    stamp(n)


@job(rules=[Rate(1_000_000)])
def rated(n: int, email: str, key: int) -> None:
    stamp(n)


@job(rules=[Unique()])
def unique(n: int, email: str, key: int) -> None:
    stamp(n)


def pgjobs(trial: Trial, function=limited, backlog: int = 50_000) -> Figures:
    count, began = trial.size(backlog), time.monotonic()
    enqueue_many(function.prepare(**payload(n), key=n % KEYS) for n in range(count))
    enqueued = count / (time.monotonic() - began)
    return {"jobs/s": trial.drain(count), "enqueued/s": enqueued}


def procrastinate(trial: Trial) -> Figures:
    from benchmarks.systems.procrastinate import noop

    count = trial.size(3000)
    for n in range(count):
        noop.configure(lock=str(n % KEYS)).defer(**payload(n))
    return {"jobs/s": trial.drain(count)}


CASES = {
    "pgjobs": Case(pgjobs),
    "pgjobs, Ordered": Case(partial(pgjobs, function=ordered)),
    "pgjobs, one Concurrency(100)": Case(partial(pgjobs, function=pooled, backlog=20_000)),
    "pgjobs, one Rate never reached": Case(partial(pgjobs, function=rated, backlog=20_000)),
    "pgjobs, Unique, all distinct": Case(partial(pgjobs, function=unique)),
    "procrastinate": Case(procrastinate, "procrastinate"),
}
