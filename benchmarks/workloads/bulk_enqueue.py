"""Many jobs from one producer by the fastest public means, building and encoding their arguments included."""

import time

from benchmarks.harness import SYSTEMS, Figures, Trial, check, for_systems

WARM_UP = 100
SECONDS = 1.5


def bulk_enqueue(trial: Trial) -> Figures:
    size = trial.size(trial.system.backlog)
    trial.system.enqueue_many("noop", range(WARM_UP))
    count, began = WARM_UP, time.monotonic()
    while (seconds := time.monotonic() - began) < SECONDS * trial.scale:
        trial.system.enqueue_many("noop", range(count, count + size))
        count += size
    check(trial.system.unfinished() == count, "Not every job was stored.")
    return {"jobs/s": (count - WARM_UP) / seconds}


CASES = for_systems(SYSTEMS, bulk_enqueue)
