"""A steady 10,000 jobs a second, 50 to a transaction, from when a job should be enqueued to its start.

Timing from the plan, not from the call, counts a producer that falls behind against the system.
"""

import time

from benchmarks.harness import Case, Figures, Trial, percentile
from benchmarks.harness.system import chunks

RATE = 10_000
BATCH = 50
SECONDS = 6


def latency(trial: Trial) -> Figures:
    with trial.workers():
        first = trial.warm_up()
        numbers = range(first, first + trial.size(RATE * SECONDS))
        began = time.monotonic()
        plan = [(began + (batch.start - first) / RATE, batch) for batch in chunks(numbers, BATCH)]
        for due, batch in plan:
            time.sleep(max(0, due - time.monotonic()))
            trial.system.enqueue_many("noop", batch)
        trial.wait_finished(numbers.stop)
    delays = [(trial.starts[n] - due) * 1000 for due, batch in plan for n in batch]
    return {"p50 ms": percentile(delays, 50), "p99 ms": percentile(delays, 99), "max ms": max(delays)}


CASES = {"pgjobs": Case(latency)}
