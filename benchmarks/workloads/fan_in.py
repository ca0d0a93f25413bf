"""One job that depends on many, from enqueue to end. Target: the same time a parent at any size."""

import time
from functools import partial

from benchmarks.harness import Case, Figures, Trial, check, stamp
from django_pgjobs import enqueue_many, job

BASELINE = "10,000 parents"


@job
def part(n: int) -> int:
    stamp(n)
    return n


# With a higher priority it is claimed whenever it is woken, which is the worst case.
@job(takes_context=True, priority=1)
def total(context, n: int) -> int:
    stamp(n)
    return sum(context.parent_results.values())


def measure(trial: Trial, parents: int) -> Figures:
    count = trial.size(parents)
    began = time.monotonic()
    child = total.using(depends_on=enqueue_many(part.prepare(n) for n in range(count))).enqueue(count)
    enqueuing = time.monotonic() - began
    running = (count + 1) / trial.drain(count + 1)
    check(child.result == sum(range(count)), "The child did not get every result.")
    return {"enqueue, µs a parent": 1e6 * enqueuing / count, "run, µs a parent": 1e6 * running / count}


CASES = {f"{count:,} parents": Case(partial(measure, parents=count)) for count in (10_000, 100_000)}
