"""django-tasks-db, polling every 10 ms instead of every second. It has no bulk enqueue."""

from django.db import transaction
from django.tasks import task

from benchmarks.harness.system import MANAGE, PROCESSES, System, scalar
from benchmarks.project import work

TABLE = "django_tasks_database_dbtaskresult"


@task
def noop(n: int, email: str) -> None:
    work.noop(n, email)


@task
def orm(n: int, email: str) -> None:
    work.orm(n, email)


class Adapter(System):
    backlog = 2_000

    def worker_commands(self, job: str) -> list[list[str]]:
        return [[*MANAGE, "db_worker", "--interval=0.01", "--no-startup-delay", "--verbosity=0"]] * PROCESSES

    def enqueue(self, n: int) -> None:
        self.enqueue_many("noop", range(n, n + 1))

    def enqueue_many(self, job: str, numbers: range) -> None:
        with transaction.atomic():
            for n in numbers:
                {"noop": noop, "orm": orm}[job].enqueue(**work.payload(n))

    def unfinished(self) -> int:
        return scalar(f"SELECT count(*) FROM {TABLE} WHERE status IN ('READY', 'RUNNING')")

    def succeeded(self) -> int:
        return scalar(f"SELECT count(*) FROM {TABLE} WHERE status = 'SUCCESSFUL'")
