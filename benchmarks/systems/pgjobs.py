"""django-pgjobs, at its default settings."""

from django.db import transaction

from benchmarks.harness.system import MANAGE, PROCESSES, System, scalar
from benchmarks.project import work
from django_pgjobs import enqueue_many, job


@job
def noop(n: int, email: str) -> None:
    work.noop(n, email)


@job
def orm(n: int, email: str) -> None:
    work.orm(n, email)


class Adapter(System):
    def worker_commands(self, job: str) -> list[list[str]]:
        return [[*MANAGE, "runworker", "--processes", str(PROCESSES), "--verbosity", "0"]]

    def enqueue(self, n: int) -> None:
        with transaction.atomic():
            noop.enqueue(**work.payload(n))

    def enqueue_many(self, job: str, numbers: range) -> None:
        prepare = {"noop": noop, "orm": orm}[job].prepare
        enqueue_many(prepare(**work.payload(n)) for n in numbers)

    def unfinished(self) -> int:
        return scalar("SELECT count(*) FROM pgjobs_job")

    def succeeded(self) -> int:
        return scalar("SELECT count(*) FROM pgjobs_archive WHERE status = 'succeeded'")
