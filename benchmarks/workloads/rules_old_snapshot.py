"""One key used 100,000 times under an old snapshot. Target: the last uses cost at most 1.5 times the first.

A use is one enqueue in a transaction of its own and then, unless it merges, the claim, the outcome and the
wake-up, made here with the worker's statements so that nothing else is timed. A second job always waits
behind a limit. Commits are not flushed, which would only hide a growing cost behind a constant one.
"""

import statistics
import time
from functools import partial

import psycopg

from benchmarks.harness import Case, Figures, Trial, check
from django_pgjobs import Concurrency, Debounce, Ordered, Rate, Throttle, Unique, job
from django_pgjobs.store import outcomes
from django_pgjobs.store.claims import Claimer

POSTGRES_SETTINGS = {"synchronous_commit": "off"}


def _job(name: str, rule, **options):
    def use(n: int) -> None:
        pass

    return job(use, name=name, rules=[rule], **options)


MERGING = {
    "Unique, merging": _job("unique", Unique(key="")),
    "Debounce, merging": _job("debounce", Debounce(3600, key="")),
    "Debounce, merging secrets": _job("secret_debounce", Debounce(3600, key=""), sensitive=["n"]),
    "Throttle, merging": _job("throttle", Throttle(3600, key="")),
}
RUNNING = {
    "Unique, running": MERGING["Unique, merging"],
    "Debounce, running": _job("short_debounce", Debounce(1e-6, key="")),
    "Throttle, running": _job("short_throttle", Throttle(1e-6, key="")),
    "Rate": _job("rate", Rate(1_000_000, per=0.1)),
}
LIMITED = {"Concurrency": _job("concurrency", Concurrency(1)), "Ordered": _job("ordered", Ordered())}


def measure(trial: Trial, function, runs: bool, waiting: int = 0) -> Figures:
    count, claimer, costs = trial.size(100_000), Claimer(1, 1), []
    with (
        psycopg.connect(trial.cluster.url) as old,
        psycopg.connect(trial.cluster.url, autocommit=True) as own,
    ):
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        old.execute("SELECT 1")
        cursor = own.cursor()
        for n in range(waiting):
            function.enqueue(n)
        for n in range(count):
            began = time.perf_counter()
            function.enqueue(n)
            if runs:
                claimer.look(cursor)
                (batch,) = claimer.claim(cursor, 2)
                check(len(batch.jobs) == 1, "Two jobs of one key were claimed.")
                done = outcomes.Successes(batch.token, keep=True, ids=[batch.jobs[0].id])
                outcomes.wake(cursor, outcomes.succeed(cursor, [done], [batch.token]))
            costs.append(1e6 * (time.perf_counter() - began))
    sample = min(1000, max(1, count // 4))
    first, last = statistics.mean(costs[:sample]), statistics.mean(costs[-sample:])
    return {"first thousand, µs": first, "last thousand, µs": last, "last ÷ first (target 1.5)": last / first}


CASES = (
    {name: Case(partial(measure, function=f, runs=False)) for name, f in MERGING.items()}
    | {name: Case(partial(measure, function=f, runs=True)) for name, f in RUNNING.items()}
    | {name: Case(partial(measure, function=f, runs=True, waiting=1)) for name, f in LIMITED.items()}
)
