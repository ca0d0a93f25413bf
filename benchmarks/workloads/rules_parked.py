"""The speed of other jobs while 100,000 are parked under one key. Target: 0.8 of their usual speed."""

import asyncio
import time
from functools import partial

from benchmarks.harness import Case, Figures, Trial, scalar, stamp
from benchmarks.project.work import payload
from django_pgjobs import Concurrency, enqueue_many, job, pause, resume

BASELINE = "none parked"
HOT = -1


@job(rules=[Concurrency(1, key="{key}")], timeout=None)
async def limited(n: int, email: str, key: int) -> None:
    if key == HOT:
        await asyncio.sleep(3600)
    stamp(n)


def _rate(trial: Trial, enqueue, numbers: range, left: int) -> float:
    pause("default")
    enqueue(numbers)
    trial.settle()
    resume("default")
    trial.wait_started(numbers)
    done = f"SELECT count(*) = {numbers.stop} FROM pgjobs_archive"
    ended = trial.wait_until(lambda: scalar(done), "the last outcomes to be recorded")
    assert scalar("SELECT count(*) FROM pgjobs_job") == left
    return len(numbers) / (ended - min(trial.starts[numbers.start : numbers.stop]))


def _enqueue_keyed(numbers: range) -> None:
    enqueue_many(limited.prepare(**payload(n), key=n % 1000) for n in numbers)


def measure(trial: Trial, parked: int) -> Figures:
    parked = round(parked * trial.scale)
    plain = range(trial.size(150_000))
    keyed = range(plain.stop, plain.stop + trial.size(20_000))
    enqueue_many(limited.prepare(**payload(0), key=HOT) for _ in range(parked + 1))
    with trial.workers("--shutdown-timeout", "0"):
        began = time.monotonic()
        in_lane = "SELECT count(*) FROM (SELECT FROM pgjobs_job WHERE status = 'pending' LIMIT 1) some_job"
        parking = trial.wait_until(lambda: not scalar(in_lane), "the jobs to be parked", 0.25) - began
        return {
            "plain jobs/s": _rate(trial, partial(trial.system.enqueue_many, "noop"), plain, parked + 1),
            "other keys, jobs/s": _rate(trial, _enqueue_keyed, keyed, parked + 1),
            "start-up and parking, s": parking,
        }


CASES = {
    BASELINE: Case(partial(measure, parked=0)),
    "100,000 parked": Case(partial(measure, parked=100_000)),
}
