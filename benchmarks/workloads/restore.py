"""A `pg_dump` taken while workers are busy, restored into a new cluster, with every job checked by its id.

The run fails unless every figure from "lost" on is zero.
"""

from benchmarks import chaos
from benchmarks.harness import Case, Figures, Trial
from benchmarks.workloads.chaos import DJANGO_SETTINGS as DJANGO_SETTINGS
from benchmarks.workloads.chaos import SEED, judged


def restore(trial: Trial) -> Figures:
    return judged(*chaos.through_restore(trial.cluster, jobs=max(trial.size(30_000), 3000), seed=SEED))


CASES = {"pgjobs": Case(restore)}
