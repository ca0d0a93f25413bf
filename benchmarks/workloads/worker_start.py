"""Seconds from launching `runworker` to its first job, and from SIGTERM to its exit.

Most of the start is Django's own, which `manage.py check` shows. Each figure is the median of three.
"""

import statistics
import subprocess
import time

import psutil

from benchmarks.harness import Case, Figures, Trial, check, scalar
from benchmarks.harness.system import MANAGE

DISPATCHERS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgjobs dispatcher'"


def once(trial: Trial, n: int, processes: int) -> Figures:
    trial.system.enqueue(n)
    began = time.monotonic()
    subprocess.run([*MANAGE, "check"], check=True)
    launched = time.monotonic()
    with trial.process(*MANAGE, "runworker", "--processes", str(processes)) as worker:
        trial.wait_started(range(n, n + 1))
        connected = trial.wait_until(lambda: scalar(DISPATCHERS) == processes, "every process", interval=0.02)
        time.sleep(0.3)
        family, signalled = psutil.Process(worker.pid).children(), time.monotonic()
        worker.terminate()
        check(worker.wait() == 0 and not any(p.is_running() for p in family), "The stop was not clean.")
        return {
            "manage.py check": launched - began,
            "first job": trial.starts[n] - launched,
            "all connected": connected - launched,
            "stop": time.monotonic() - signalled,
        }


def with_processes(processes: int) -> Case:
    def measure(trial: Trial) -> Figures:
        runs = [once(trial, n, processes) for n in range(3)]
        return {name: statistics.median(run[name] for run in runs) for name in runs[0]}

    return Case(measure)


BASELINE = "2 processes"
CASES = {BASELINE: with_processes(2), "16 processes": with_processes(16)}
