"""How a workload describes itself: named cases, each of which yields figures."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from benchmarks.harness.trial import Trial

PYTHON_SYSTEMS = ("pgjobs", "pgqueuer", "procrastinate", "django-tasks-db", "dramatiq", "celery")
SYSTEMS = (*PYTHON_SYSTEMS, "graphile-worker", "pg-boss")

# By column heading. A number is printed; a list (a series for a chart) only goes to --json.
Figures = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One row of a workload's table."""

    measure: Callable[[Trial], Figures]
    system: str = "pgjobs"


def for_systems(systems: Iterable[str], measure: Callable[[Trial], Figures]) -> dict[str, Case]:
    return {system: Case(measure, system) for system in systems}


def percentile(values: Iterable[float], percent: float) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]
