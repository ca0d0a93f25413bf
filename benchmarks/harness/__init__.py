"""What a workload file needs."""

from benchmarks.harness.cases import (
    PYTHON_SYSTEMS,
    SYSTEMS,
    Case,
    Figures,
    for_systems,
    percentile,
)
from benchmarks.harness.starts import stamp
from benchmarks.harness.system import System, scalar
from benchmarks.harness.trial import Trial, TrialFailed, check

__all__ = [
    "PYTHON_SYSTEMS",
    "SYSTEMS",
    "Case",
    "Figures",
    "System",
    "Trial",
    "TrialFailed",
    "check",
    "for_systems",
    "percentile",
    "scalar",
    "stamp",
]
