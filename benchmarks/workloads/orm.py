"""A drain in which each job is a `def` that calls `Model.objects.create()` once.

The baseline makes the same calls with no queue, in as many processes and threads.
"""

import multiprocessing
import threading
import time
from multiprocessing.synchronize import Barrier

from django.db import connection

from benchmarks.harness import PYTHON_SYSTEMS, Case, Figures, Trial, check, for_systems
from benchmarks.harness.system import PROCESSES
from benchmarks.project import work
from benchmarks.project.models import Row

JOBS = 12_000
THREADS = 8  # As in `runworker`.


def jobs(trial: Trial) -> Figures:
    count = trial.size(min(JOBS, trial.system.backlog))
    trial.system.enqueue_many("orm", range(count))
    rate = trial.drain(count, job="orm")
    check_rows(count)
    return {"jobs/s": rate}


def bare_threads(trial: Trial) -> Figures:
    count = trial.size(JOBS)
    trial.settle()
    connection.close()
    context = multiprocessing.get_context("fork")
    done = context.Barrier(PROCESSES + 1)
    for i in range(PROCESSES):
        context.Process(target=run_threads, args=(range(i, count, PROCESSES), done)).start()
    done.wait(timeout=600)
    seconds = time.monotonic() - min(trial.starts[:count])
    check_rows(count)
    return {"jobs/s": count / seconds}


def run_threads(numbers: range, done: Barrier) -> None:
    def run(share: range) -> None:
        for n in share:
            work.orm(**work.payload(n))

    threads = [threading.Thread(target=run, args=(numbers[i::THREADS],)) for i in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    done.wait()


def check_rows(count: int) -> None:
    rows = Row.objects.count()
    check(rows == count, f"{count} jobs wrote {rows} rows.")


CASES = for_systems(PYTHON_SYSTEMS, jobs) | {"bare threads": Case(bare_threads)}
