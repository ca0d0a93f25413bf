"""100,000 jobs through 105 faults, with every job and every atomic write checked by its id.

The faults are those of `benchmarks/faults.py`; CHAOS_SEED chooses their order. The run fails unless every
figure from "lost" on is zero.
"""

import os

from benchmarks import chaos
from benchmarks.harness import Case, Figures, Trial, check

DJANGO_SETTINGS = {"PGJOBS": {"HEARTBEAT_TIMEOUT": chaos.HEARTBEAT_TIMEOUT}}
SEED = int(os.environ.get("CHAOS_SEED", "1"))


def judged(facts: Figures, wrong: Figures) -> Figures:
    check(not any(wrong.values()), f"Seed {SEED}: {wrong} after {facts}.")
    return facts | wrong


def faults(trial: Trial) -> Figures:
    count = max(trial.size(105), 7)
    return judged(*chaos.through_faults(trial.cluster, jobs=trial.size(100_000), faults=count, seed=SEED))


CASES = {"pgjobs": Case(faults)}
