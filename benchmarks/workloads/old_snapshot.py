"""A live producer for 45 s, with a REPEATABLE READ transaction held open to keep vacuum from working."""

from benchmarks.harness import Figures, Trial, for_systems
from benchmarks.workloads._live import open_transaction, sustain


def old_snapshot(trial: Trial) -> Figures:
    return sustain(trial, open_transaction(trial), seconds=45)


CASES = for_systems(["pgjobs", "pgqueuer", "graphile-worker", "pg-boss"], old_snapshot)
