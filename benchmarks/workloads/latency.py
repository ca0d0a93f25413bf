"""139 jobs a second (500,000 an hour) into idle workers, from before the enqueue to the job's start."""

import time

from benchmarks.harness import SYSTEMS, Figures, Trial, for_systems, percentile

RATE = 139
SECONDS = 7


def latency(trial: Trial) -> Figures:
    sent = {}
    with trial.workers():
        first = trial.warm_up()
        numbers = range(first, first + trial.size(RATE * SECONDS))
        began = time.monotonic()
        for tick, n in enumerate(numbers):
            time.sleep(max(0, began + tick / RATE - time.monotonic()))
            [(sent[n], _)] = trial.system.time_enqueues(range(n, n + 1))
        trial.wait_finished(numbers.stop)
    delays = [(trial.starts[n] - sent[n]) * 1000 for n in numbers]
    return {"p50 ms": percentile(delays, 50), "p99 ms": percentile(delays, 99)}


CASES = for_systems(SYSTEMS, latency)
