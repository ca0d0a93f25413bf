"""Whether limits are reached. Targets: 90% of a Rate of 200 a second, and a freed slot taken within 20 ms."""

import itertools
import time
from functools import partial

from benchmarks.harness import Case, Figures, Trial, check, percentile, stamp
from django_pgjobs import Concurrency, Ordered, Rate, enqueue_many, job

RATE = 200
# Job n stamps its end in slot ENDS + n.
ENDS = 1_000_000


@job(rules=[Rate(RATE, per=1)])
def rated(n: int) -> None:
    stamp(n)


def _take_a_while(n: int) -> None:
    stamp(n)
    time.sleep(0.03)
    stamp(ENDS + n)


@job(rules=[Concurrency(1)])
def limited(n: int) -> None:
    _take_a_while(n)


@job(rules=[Ordered()])
def ordered(n: int) -> None:
    _take_a_while(n)


def rate(trial: Trial) -> Figures:
    count = RATE * max(3, trial.size(10))
    with trial.workers():
        first = trial.warm_up()
        enqueue_many(rated.prepare(first + n) for n in range(count))
        trial.wait_finished(first + count)
    starts = sorted(trial.starts[first : first + count])
    windows = [later - start for start, later in zip(starts, starts[RATE:], strict=False)]
    check(min(windows) >= 1, f"{RATE + 1} jobs started within {min(windows):.4f} s.")
    # By whole windows, so that the first burst, which waits for nothing, does not flatter the figure.
    return {"% of the rate (target 90)": 100 * len(windows) / sum(windows)}


def handover(trial: Trial, function) -> Figures:
    count = max(10, trial.size(150))
    with trial.workers():
        first = trial.warm_up()
        enqueue_many(function.prepare(first + n) for n in range(count))
        trial.wait_finished(first + count)
    runs = sorted((trial.starts[n], trial.starts[ENDS + n]) for n in range(first, first + count))
    gaps = [1000 * (start - end) for (_, end), (start, _) in itertools.pairwise(runs)]
    check(min(gaps) > 0, "Two jobs ran at once.")
    return {"gap p50, ms": percentile(gaps, 50), "gap p99, ms (target 20)": percentile(gaps, 99)}


CASES = {
    "Rate(200)": Case(rate),
    "Concurrency(1)": Case(partial(handover, function=limited)),
    "Ordered()": Case(partial(handover, function=ordered)),
}
