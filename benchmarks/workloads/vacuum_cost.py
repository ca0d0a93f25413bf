"""No-op jobs from a live producer for 25 s, with and without vacuum (target: a few percent slower)."""

from contextlib import nullcontext
from datetime import timedelta

from django.utils import timezone

from benchmarks.harness import Case, Figures, Trial, scalar
from benchmarks.workloads._live import sustain
from django_pgjobs.models import Service

BASELINE = "no vacuum"
SECONDS = 25


def with_vacuum(trial: Trial) -> Figures:
    figures = sustain(trial, nullcontext(), seconds=SECONDS)
    return {
        "jobs/s": figures["jobs run"] / (SECONDS * trial.scale),
        "vacuums": scalar("SELECT pg_stat_get_vacuum_count('pgjobs_job'::regclass)"),
        "job table, MB": scalar("SELECT pg_total_relation_size('pgjobs_job')") / 1e6,
    }


def without_vacuum(trial: Trial) -> Figures:
    for name in ("vacuum pgjobs_job", "space"):
        Service.objects.create(
            name=name, generation=1, holder=0, due_at=timezone.now() + timedelta(minutes=50)
        )
    return with_vacuum(trial)


CASES = {"no vacuum": Case(without_vacuum), "vacuum": Case(with_vacuum)}
