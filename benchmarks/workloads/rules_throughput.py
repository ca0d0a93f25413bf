"""No-op jobs, one at a time for each of 1,000 keys. Target: 5,000 a second, or 5 times Procrastinate."""

import random
import time
from functools import partial

from benchmarks.harness import Case, Figures, Trial, stamp
from benchmarks.project.work import payload
from django_pgjobs import Concurrency, Debounce, Ordered, Rate, Throttle, Unique, enqueue_many, job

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


@job(rules=[Debounce(0.001, key="{n}")])
def debounced(n: int, email: str, key: int) -> None:
    stamp(n)


@job(rules=[Throttle(60, key="{n}")])
def throttled(n: int, email: str, key: int) -> None:
    stamp(n)


def in_turn(count: int) -> list[int]:
    return [n % KEYS for n in range(count)]


def at_random(count: int) -> list[int]:
    return random.Random(1).choices(range(KEYS), k=count)


def key_by_key(count: int) -> list[int]:
    """Nearly every job has to wait for the one before."""
    return sorted(in_turn(count))


def pgjobs(trial: Trial, function=limited, order=in_turn, merges: bool = False) -> Figures:
    count = trial.size(50_000)
    keys = order(count)

    def enqueue() -> float:
        began = time.monotonic()
        enqueue_many(function.prepare(**payload(n), key=key) for n, key in enumerate(keys))
        return count / (time.monotonic() - began)

    figures = {"enqueued/s": enqueue()} | ({"merged/s": enqueue()} if merges else {})
    return {"jobs/s": trial.drain(count), **figures}


def procrastinate(trial: Trial) -> Figures:
    from benchmarks.systems.procrastinate import noop

    count = trial.size(3000)
    for n in range(count):
        noop.configure(lock=str(n % KEYS)).defer(**payload(n))
    return {"jobs/s": trial.drain(count)}


CASES = {
    "pgjobs": Case(pgjobs),
    "pgjobs, keys at random": Case(partial(pgjobs, order=at_random)),
    "pgjobs, a key for each job": Case(partial(pgjobs, order=range)),
    "pgjobs, key by key": Case(partial(pgjobs, order=key_by_key)),
    "pgjobs, Ordered": Case(partial(pgjobs, function=ordered)),
    "pgjobs, Ordered, key by key": Case(partial(pgjobs, function=ordered, order=key_by_key)),
    "pgjobs, one Concurrency(100)": Case(partial(pgjobs, function=pooled)),
    "pgjobs, one Rate never reached": Case(partial(pgjobs, function=rated)),
    "pgjobs, Unique, all distinct": Case(partial(pgjobs, function=unique, merges=True)),
    "pgjobs, Debounce, all distinct": Case(partial(pgjobs, function=debounced, merges=True)),
    "pgjobs, Throttle, all distinct": Case(partial(pgjobs, function=throttled, merges=True)),
    "procrastinate": Case(procrastinate, "procrastinate"),
}
