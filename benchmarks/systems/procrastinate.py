"""Procrastinate through its Django integration. Its no-op job is `async def`, which spares it a thread."""

from django.db import transaction
from procrastinate.contrib.django import app

from benchmarks.harness.system import MANAGE, PROCESSES, System, chunks, scalar
from benchmarks.project import work


@app.task
async def noop(n: int, email: str) -> None:
    work.noop(n, email)


@app.task
def orm(n: int, email: str) -> None:
    work.orm(n, email)


class Adapter(System):
    backlog = 3_000

    def worker_commands(self, job: str) -> list[list[str]]:
        return [[*MANAGE, "procrastinate", "worker", "--concurrency", "16"]] * PROCESSES

    def enqueue(self, n: int) -> None:
        with transaction.atomic():
            noop.defer(**work.payload(n))

    def enqueue_many(self, job: str, numbers: range) -> None:
        for chunk in chunks(numbers, 3000):
            {"noop": noop, "orm": orm}[job].batch_defer(*map(work.payload, chunk))

    def unfinished(self) -> int:
        return scalar("SELECT count(*) FROM procrastinate_jobs WHERE status IN ('todo', 'doing')")

    def succeeded(self) -> int:
        return scalar("SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'")
