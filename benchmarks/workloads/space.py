"""How soon the job table is back under 20 MB after a million jobs under an old snapshot, with traffic."""

import time
from datetime import timedelta

from django.db import transaction

from benchmarks.harness import Case, Figures, Trial, check, percentile, scalar
from benchmarks.project.work import payload
from benchmarks.systems.pgjobs import noop
from benchmarks.workloads._live import open_transaction

MB = 1e6
TARGET_MB, TARGET_SECONDS, TARGET_STALL_MS = 20, 300, 100
BATCH, BATCHES_AHEAD = 1000, 20
TRAFFIC = 200  # Single enqueues a second.
# After the target is reached, to see the last steps of the shrinking too.
AFTERMATH = 5


def size() -> float:
    return scalar("SELECT pg_total_relation_size('pgjobs_job')") / MB


def bloat(trial: Trial, batches: int) -> None:
    """After each batch comes a job that is due tomorrow, so live rows are left all along the table."""
    tomorrow = noop.using(run_after=timedelta(days=1))
    with open_transaction(trial):
        for batch in range(batches):
            trial.system.enqueue_many("noop", range(batch * BATCH, (batch + 1) * BATCH))
            tomorrow.enqueue(**payload(0))
            if batch >= BATCHES_AHEAD:
                trial.wait_started(range(oldest := (batch - BATCHES_AHEAD) * BATCH, oldest + 1))
        trial.wait_started(range(batches * BATCH))


def measure(trial: Trial) -> Figures:
    batches = trial.size(1000)
    count, stalls, sizes = batches * BATCH, [], []
    with trial.workers():
        bloat(trial, batches)
        ended, back_after = time.monotonic(), None
        while (now := time.monotonic() - ended) < (
            TARGET_SECONDS if back_after is None else back_after + AFTERMATH
        ):
            if now >= len(sizes):
                sizes.append(size())
                if back_after is None and sizes[-1] < TARGET_MB:
                    back_after = now
            started = time.monotonic()
            with transaction.atomic():
                noop.enqueue(**payload(count))
            stalls.append(time.monotonic() - started)
            count += 1
            time.sleep(max(1 / TRAFFIC - stalls[-1], 0))
        trial.wait_started(range(count))
        trial.wait_until(lambda: trial.system.unfinished() == batches, "only tomorrow's jobs to be left")
    check(trial.system.succeeded() == count, "The archive does not hold each job once.")
    check(back_after is not None, f"Still {sizes[-1]:.0f} MB after {TARGET_SECONDS} s.")
    return {
        "MB at the snapshot's end": sizes[0],
        f"MB afterwards (target: under {TARGET_MB})": sizes[-1],
        f"seconds (target: under {TARGET_SECONDS})": back_after,
        f"slowest enqueue, ms (target: under {TARGET_STALL_MS})": max(stalls) * 1000,
        "p99 enqueue, ms": percentile(stalls, 99) * 1000,
        "MB in each second": sizes,
        "slow enqueues, as [second, ms]": [[n / TRAFFIC, s * 1000] for n, s in enumerate(stalls) if s > 0.03],
    }


CASES = {"pgjobs": Case(measure)}
