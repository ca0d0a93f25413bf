"""Through `django.tasks`. Targets: drain at least 25 times django-tasks-db, and enqueue no slower than it."""

from django.db import transaction
from django.tasks import task

from benchmarks.harness import Case, Figures, Trial
from benchmarks.project import work
from benchmarks.systems import pgjobs
from benchmarks.workloads.drain import drain
from benchmarks.workloads.enqueue import enqueue
from django_pgjobs import enqueue_many


@task
def noop(n: int, email: str) -> None:
    work.noop(n, email)


class Tasks(pgjobs.Adapter):
    backlog = 100_000

    def enqueue(self, n: int) -> None:
        with transaction.atomic():
            noop.enqueue(**work.payload(n))

    def enqueue_many(self, job: str, numbers: range) -> None:
        """The rows that `enqueue` makes, in bulk. Filling the queue is not timed."""
        prepare = noop.get_backend().job_for(noop).prepare_call
        enqueue_many(prepare(noop, [], work.payload(n)) for n in numbers)


def measure(trial: Trial) -> Figures:
    return drain(trial) | {f"enqueue {name}": value for name, value in enqueue(trial).items()}


def measure_ours(trial: Trial) -> Figures:
    return measure(Trial(Tasks(), trial.cluster, trial.scale))


CASES = {"pgjobs": Case(measure_ours), "django-tasks-db": Case(measure, "django-tasks-db")}
