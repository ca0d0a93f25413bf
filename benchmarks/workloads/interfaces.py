"""Microseconds for each job through each interface, at two sizes, beside the nearest thing without it.

Target: growth, which is the cost of each at ten times the size over its cost at the first, of about 1.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection, transaction
from django.tasks import task

from benchmarks.harness import Case, Figures, Trial, check, scalar, stamp
from benchmarks.project.models import Row
from benchmarks.project.work import payload
from django_pgjobs import Handle, Prepared, enqueue_many, get_job, job
from django_pgjobs.testing import assert_enqueued, drain, eager

# Does something to this many jobs, and returns how many seconds that took.
Timed = Callable[[int], float]

ARGUMENTS = "json_build_object('n', n, 'email', 'user' || n || '@example.com')"
INSERT_ROWS = f"INSERT INTO {Row._meta.db_table} (n, email)"


@job
def noop(n: int, email: str) -> int:
    stamp(n)
    return n


@job
async def async_noop(n: int, email: str) -> int:
    return noop(n, email)


@task
def noop_task(n: int, email: str) -> int:
    stamp(n)
    return n


@task
async def async_task(n: int, email: str) -> int:
    return noop(n, email)


def row(count: int, timed: Timed, baseline: Timed) -> Figures:
    timed(min(count, 10))
    small, large = (timed(size) / size * 1e6 for size in (count, 10 * count))
    other = baseline(10 * count) / (10 * count) * 1e6
    return {
        "size": count,
        "µs each": small,
        "at 10 times": large,
        "growth": large / small,
        "baseline": other,
        "÷ baseline": large / other,
    }


def whole(function: Callable[[int], object]) -> Timed:
    def timed(count: int) -> float:
        began = time.perf_counter()
        function(count)
        return time.perf_counter() - began

    return timed


def each(function: Callable[[int], object]) -> Timed:
    return whole(lambda count: [function(n) for n in range(count)])


def each_awaited(function: Callable[[int], Awaitable[object]]) -> Timed:
    async def calls(count: int) -> None:
        for n in range(count):
            await function(n)

    return whole(async_to_sync(calls))


def execute(sql: str, *params: object) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql, params)


def calls(function, count: int) -> Iterator[Prepared]:
    """For a task, the rows that `enqueue` makes: `django.tasks` has no way to enqueue many."""
    if hasattr(function, "prepare"):
        return (function.prepare(**payload(n)) for n in range(count))
    prepare = function.get_backend().job_for(function).prepare_call
    return (prepare(function, [], payload(n)) for n in range(count))


def enqueue_by_sql(count: int) -> None:
    execute(
        f"SELECT count(pgjobs_enqueue(%s, {ARGUMENTS})) FROM generate_series(0, %s) n", noop.name, count - 1
    )


def enqueueing(trial: Trial) -> Figures:
    one, many = trial.size(50), trial.size(5000)
    create = each(lambda n: Row.objects.create(**payload(n)))
    acreate = each_awaited(lambda n: Row.objects.acreate(**payload(n)))
    return {
        "job.enqueue, beside create": row(one, each(lambda n: noop.enqueue(**payload(n))), create),
        "job.using().enqueue, beside create": row(
            one, each(lambda n: noop.using(priority=1).enqueue(**payload(n))), create
        ),
        "task.enqueue, beside create": row(one, each(lambda n: noop_task.enqueue(n, "")), create),
        "task.using().enqueue, beside create": row(
            one, each(lambda n: noop_task.using(priority=1).enqueue(n, "")), create
        ),
        "job.aenqueue, beside acreate": row(one, each_awaited(lambda n: noop.aenqueue(n, "")), acreate),
        "task.aenqueue, beside acreate": row(one, each_awaited(lambda n: noop_task.aenqueue(n, "")), acreate),
        "enqueue_many from async code, beside abulk_create": row(
            many,
            whole(lambda count: async_to_sync(sync_to_async(enqueue_many))(calls(noop, count))),
            whole(
                lambda count: async_to_sync(Row.objects.abulk_create)(Row(**payload(n)) for n in range(count))
            ),
        ),
        "pgjobs_enqueue, beside INSERT": row(
            one,
            each(lambda n: execute("SELECT pgjobs_enqueue(%s, %s)", noop.name, f'{{"n": {n}, "email": ""}}')),
            each(lambda n: execute(f"{INSERT_ROWS} VALUES (%s, '')", n)),
        ),
        "pgjobs_enqueue for each row of a query, beside enqueue_many": row(
            many, whole(enqueue_by_sql), whole(lambda count: enqueue_many(calls(noop, count)))
        ),
    }


def running(trial: Trial) -> Figures:
    def on_workers(enqueue: Callable[[int], object]) -> Timed:
        """From the commit, so that giving a job from SQL its options counts too."""

        def timed(count: int) -> float:
            execute("TRUNCATE pgjobs_archive")
            trial.starts[:count] = memoryview(bytes(8 * count)).cast("d")
            enqueue(count)
            began = time.monotonic()
            return trial.wait_finished(count) - began

        return timed

    def of(function) -> Timed:
        return on_workers(lambda count: enqueue_many(calls(function, count)))

    count = trial.size(4000)
    with trial.workers():
        trial.warm_up()
        return {
            "run a task, beside a job": row(count, of(noop_task), of(noop)),
            "run an async task, beside an async job": row(count, of(async_task), of(async_noop)),
            "run a job from SQL, beside one from Python": row(count, on_workers(enqueue_by_sql), of(noop)),
        }


def reading(trial: Trial) -> Figures:
    count = trial.size(50)
    ids = [handle.id for handle in enqueue_many(calls(noop_task, trial.size(20_000)))]
    trial.drain(len(ids))
    pks = [made.pk for made in Row.objects.bulk_create(Row(**payload(n)) for n in range(10 * count))]
    get = each(lambda n: Row.objects.get(pk=pks[n]))
    aget = each_awaited(lambda n: Row.objects.aget(pk=pks[n]))
    handles = [get_job(job_id) for job_id in ids[: 10 * count]]

    def cancel(count: int) -> float:
        pending = enqueue_many(calls(noop, count))
        return each(lambda n: check(pending[n].cancel(), "A job was not cancelled."))(count)

    return {
        "get_job().result, beside get": row(count, each(lambda n: get_job(ids[n]).result), get),
        "handle.wait on a finished job, beside get": row(count, each(lambda n: handles[n].wait()), get),
        "task.get_result, beside get": row(count, each(lambda n: noop_task.get_result(ids[n])), get),
        "handle.arefresh, beside aget": row(count, each_awaited(lambda n: handles[n].arefresh()), aget),
        "task.aget_result, beside aget": row(
            count, each_awaited(lambda n: noop_task.aget_result(ids[n])), aget
        ),
        "handle.cancel, beside delete": row(count, cancel, each(lambda n: Row(pk=pks[n]).delete())),
    }


def waiting(trial: Trial) -> Figures:
    def until_started(n: int) -> None:
        trial.starts[n] = 0
        noop.enqueue(n, "")
        trial.wait_until(lambda: trial.starts[n], "the job to start", interval=0.0001)

    async def round_trip(n: int) -> None:
        await (await noop.aenqueue(n, "")).await_result()

    async def gather(handles: list[Handle[int]]) -> None:
        await asyncio.gather(*(handle.await_result() for handle in handles))

    count, start = trial.size(10), each(until_started)
    with trial.workers():
        trial.warm_up()
        return {
            "enqueue and wait, beside enqueue to start": row(
                count, each(lambda n: noop.enqueue(n, "").wait()), start
            ),
            "aenqueue and await_result, beside enqueue to start": row(count, each_awaited(round_trip), start),
            "await_result on all at once, beside wait on each": row(
                10 * count,
                whole(lambda count: async_to_sync(gather)(enqueue_many(calls(noop, count)))),
                whole(lambda count: [handle.wait() for handle in enqueue_many(calls(noop, count))]),
            ),
        }


@contextmanager
def as_in_a_test_case() -> Iterator[None]:
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def testing(trial: Trial) -> Figures:
    def drained(count: int, function=noop, **options: bool) -> float:
        enqueue_many(calls(function, count))
        seconds = whole(lambda count: check(len(drain(**options)) == count, "Not every job ran."))(count)
        check(not scalar("SELECT count(*) FROM pgjobs_job"), "Some jobs are left.")
        return seconds

    def asserted(count: int) -> float:
        enqueue_many(calls(noop, count))
        return whole(lambda count: assert_enqueued(noop, count - 1))(count)

    in_test = as_in_a_test_case()
    create = in_test(each(lambda n: Row.objects.create(**payload(n))))
    later = noop.using(run_after=60)
    count = trial.size(1000)
    return {
        "drain a few, beside create": row(10, in_test(drained), create),
        "drain, beside create": row(count, in_test(drained), create),
        "drain(future=True), beside create": row(
            trial.size(100), in_test(lambda count: drained(count, later, future=True)), create
        ),
        "eager, beside create": row(
            trial.size(100), in_test(eager()(each(lambda n: noop.enqueue(n, "")))), create
        ),
        "assert_enqueued, for each job queued, beside create": row(count, in_test(asserted), create),
    }


CASES = {case.__name__: Case(case) for case in (enqueueing, running, reading, waiting, testing)}
