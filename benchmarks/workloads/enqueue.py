"""One job per transaction, beside a plain `Model.objects.create()` in `atomic()`."""

import statistics
import time

from django.db import transaction

from benchmarks.harness import SYSTEMS, Case, Figures, Trial, check, for_systems
from benchmarks.project import work
from benchmarks.project.models import Row

CALLS = 2_000


def enqueue(trial: Trial) -> Figures:
    count = trial.size(CALLS)
    times = trial.system.time_enqueues(range(count))
    check(trial.system.unfinished() == count, "Not every job was stored.")
    return summary([ended - began for began, ended in times])


def plain_create(trial: Trial) -> Figures:
    durations = []
    for n in range(trial.size(CALLS)):
        began = time.monotonic()
        with transaction.atomic():
            Row.objects.create(**work.payload(n))
        durations.append(time.monotonic() - began)
    return summary(durations)


def summary(durations: list[float]) -> Figures:
    warm = durations[len(durations) // 10 :]
    return {"median µs": statistics.median(warm) * 1e6, "mean µs": statistics.mean(warm) * 1e6}


CASES = for_systems(SYSTEMS, enqueue) | {"plain create()": Case(plain_create)}
