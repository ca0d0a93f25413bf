"""No-op jobs, one at a time for each of 1,000 keys. Target: 5,000 a second, or 5 times Procrastinate."""

from functools import partial

from benchmarks.harness import Case, Figures, Trial, stamp
from benchmarks.project.work import payload
from django_pgjobs import Concurrency, Ordered, enqueue_many, job

KEYS = 1000


@job(rules=[Concurrency(1, key="{key}")])
def limited(n: int, email: str, key: int) -> None:
    stamp(n)


@job(rules=[Ordered(key="{key}")])
def ordered(n: int, email: str, key: int) -> None:
    stamp(n)


def pgjobs(trial: Trial, function=limited) -> Figures:
    count = trial.size(50_000)
    enqueue_many(function.prepare(**payload(n), key=n % KEYS) for n in range(count))
    return {"jobs/s": trial.drain(count)}


def procrastinate(trial: Trial) -> Figures:
    from benchmarks.systems.procrastinate import noop

    count = trial.size(3000)
    for n in range(count):
        noop.configure(lock=str(n % KEYS)).defer(**payload(n))
    return {"jobs/s": trial.drain(count)}


CASES = {
    "pgjobs": Case(pgjobs),
    "pgjobs, Ordered": Case(partial(pgjobs, function=ordered)),
    "procrastinate": Case(procrastinate, "procrastinate"),
}
