"""A drain in which each job is a `def` that calls `Model.objects.create()` once.

The baseline makes the same calls with no queue, in as many processes and threads. `atomic=True` has a
baseline of its own, with a transaction around each call.
"""

import functools
import multiprocessing
import threading
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier

from django.db import connection, transaction

from benchmarks.harness import PYTHON_SYSTEMS, Case, Figures, Trial, check, for_systems
from benchmarks.harness.system import PROCESSES
from benchmarks.project import work
from benchmarks.project.models import Row
from django_pgjobs import enqueue_many, job

JOBS = 30_000
THREADS = 8  # As in `runworker`.


def jobs(trial: Trial) -> Figures:
    count = trial.size(min(JOBS, trial.system.backlog))
    trial.system.enqueue_many("orm", range(count))
    rate = trial.drain(count, job="orm")
    check_rows(count)
    return {"jobs/s": rate}


@job(atomic=True)
def atomic(n: int, email: str) -> None:
    work.orm(n, email)


def atomic_jobs(trial: Trial) -> Figures:
    count = trial.size(JOBS // 2)
    enqueue_many(atomic.prepare(**work.payload(n)) for n in range(count))
    rate = trial.drain(count)
    check_rows(count)
    return {"jobs/s": rate}


def bare_threads(call: Callable[..., None], trial: Trial) -> Figures:
    count = trial.size(JOBS)
    trial.settle()
    connection.close()
    context = multiprocessing.get_context("fork")
    done = context.Barrier(PROCESSES + 1)
    for i in range(PROCESSES):
        context.Process(target=run_threads, args=(call, range(i, count, PROCESSES), done)).start()
    done.wait(timeout=600)
    seconds = time.monotonic() - min(trial.starts[:count])
    check_rows(count)
    return {"jobs/s": count / seconds}


def run_threads(call: Callable[..., None], numbers: range, done: Barrier) -> None:
    def run(share: range) -> None:
        for n in share:
            call(**work.payload(n))

    threads = [threading.Thread(target=run, args=(numbers[i::THREADS],)) for i in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    done.wait()


def check_rows(count: int) -> None:
    rows = Row.objects.count()
    check(rows == count, f"{count} jobs wrote {rows} rows.")


CASES = for_systems(PYTHON_SYSTEMS, jobs) | {
    "bare threads": Case(functools.partial(bare_threads, work.orm)),
    "atomic=True": Case(atomic_jobs),
    "transactions in threads": Case(functools.partial(bare_threads, transaction.atomic(work.orm))),
}
