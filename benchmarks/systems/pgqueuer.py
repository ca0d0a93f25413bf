"""pgqueuer on asyncpg and uvloop, with large batches. It takes only `async def` jobs."""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import asyncpg
import django
import uvloop
from msgspec import json
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from benchmarks.harness.system import PROCESSES, System, chunks, scalar

django.setup()  # This module is also the worker's main program.

from benchmarks.project import work  # noqa: E402

BATCH = {"noop": 2000, "orm": 200}
ORM_THREADS = 8


class Adapter(System):
    @contextmanager
    def installed(self) -> Iterator[None]:
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            self.run = runner.run
            self.connection = self.run(asyncpg.connect(os.environ["DATABASE_URL"]))
            self.queries = Queries(AsyncpgDriver(self.connection))
            self.run(self.queries.install())
            yield

    def worker_commands(self, job: str) -> list[list[str]]:
        return [[sys.executable, "-m", __name__, job]] * PROCESSES

    def time_enqueues(self, numbers: range) -> list[tuple[float, float]]:
        async def one_by_one() -> list[tuple[float, float]]:
            times = []
            for n in numbers:
                began = time.monotonic()
                async with self.connection.transaction():
                    await self.queries.enqueue("noop", json.encode(work.payload(n)))
                times.append((began, time.monotonic()))
            return times

        return self.run(one_by_one())

    def enqueue_many(self, job: str, numbers: range) -> None:
        for chunk in chunks(numbers, 2000):
            payloads = [json.encode(work.payload(n)) for n in chunk]
            self.run(self.queries.enqueue([job] * len(chunk), payloads, [0] * len(chunk)))

    def unfinished(self) -> int:
        return scalar("SELECT count(*) FROM pgqueuer")

    def succeeded(self) -> int:
        return scalar("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")


async def serve(batch_size: int) -> None:
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(os.environ["DATABASE_URL"]))))
    in_thread = partial(asyncio.get_running_loop().run_in_executor, ThreadPoolExecutor(ORM_THREADS))

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        work.noop(**json.decode(job.payload))

    @manager.entrypoint("orm")
    async def orm(job: Job) -> None:
        await in_thread(partial(work.orm, **json.decode(job.payload)))

    await manager.run(batch_size=batch_size)


if __name__ == "__main__":
    uvloop.run(serve(BATCH[sys.argv[1]]))
