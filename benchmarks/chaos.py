"""Jobs of every kind, put through faults or a restore and then checked one by one.

It works on Django's default connection, which must lead to the given cluster.
"""

import asyncio
import random
import sys
import time
from collections import Counter
from collections.abc import Callable

import psycopg
from django.db import connection

from benchmarks.faults import Faults
from django_pgjobs import Context, enqueue_many, job
from scripts.postgres import Cluster

# The workers' settings must say the same.
HEARTBEAT_TIMEOUT = 3
WORKER = (sys.executable, "-m", "django", "runworker", "--processes", "2", "--threads", "4", "-v", "0")
# Seconds without any job ending, after which the rest count as stuck.
PATIENCE = 90


def _write_effect(context: Context) -> None:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO chaos_effect VALUES (%s)", [context.id])


@job(takes_context=True, backoff=0)
def plain(context: Context) -> int:
    return context.id


@job(takes_context=True, backoff=0)
async def concurrent(context: Context) -> int:
    await asyncio.sleep(0.02)
    return context.id


@job(takes_context=True, backoff=0, atomic=True)
def atomic(context: Context) -> int:
    _write_effect(context)
    return context.id


@job(takes_context=True, backoff=0, atomic=True)
def atomic_slow(context: Context) -> int:
    _write_effect(context)
    time.sleep(0.1)
    return context.id


@job(takes_context=True, backoff=0, atomic=True)
def atomic_flaky(context: Context) -> int:
    _write_effect(context)
    if context.attempt == 1:
        raise ValueError("The first attempt fails on purpose.")
    return context.id


@job(takes_context=True, max_attempts=1, atomic=True)
def doomed(context: Context) -> None:
    _write_effect(context)
    raise ValueError("It fails on purpose.")


MIX = {plain: 600, concurrent: 80, atomic: 300, atomic_slow: 16, atomic_flaky: 2, doomed: 2}


def _enqueue(count: int, dice: random.Random) -> dict[int, str]:
    kinds = dice.choices(list(MIX), list(MIX.values()), k=count)
    return {handle.id: handle.name for handle in enqueue_many(kind.prepare() for kind in kinds)}


def _query(url: str, sql: str) -> list[tuple]:
    with psycopg.connect(url, autocommit=True) as own:
        cursor = own.execute(sql)
        return cursor.fetchall() if cursor.description is not None else []


def _wait(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_true := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_true


def _is_busy(url: str) -> bool:
    sql = """
        SELECT FROM pgjobs_claim JOIN pgjobs_worker worker ON worker.id = worker_id
        WHERE heartbeat_at > now() - interval '1 second'
    """
    return bool(_query(url, sql))


def _drain(url: str) -> None:
    def left() -> int:
        return _query(url, "SELECT count(*) FROM pgjobs_job")[0][0]

    while (before := left()) and _wait(lambda before=before: left() < before, PATIENCE):
        time.sleep(0.2)


def audit(url: str, jobs: dict[int, str]) -> dict[str, int]:
    """Count what went wrong with these jobs, given by id and name. Every figure should be zero."""
    stuck = {job_id for (job_id,) in _query(url, "SELECT id FROM pgjobs_job")}
    ends = _query(
        url,
        "SELECT id, status, result::text FROM pgjobs_archive "
        "UNION ALL SELECT id, status, NULL FROM pgjobs_dead",
    )
    times_ended = Counter(job_id for job_id, _, _ in ends)
    effects = Counter(job_id for (job_id,) in _query(url, "SELECT job_id FROM chaos_effect"))
    expected = Counter(job_id for job_id, name in jobs.items() if name.startswith(atomic.name))
    return {
        "lost": len(jobs.keys() - times_ended.keys() - stuck),
        "stuck": len(stuck),
        "in two states": sum(count + (job_id in stuck) > 1 for job_id, count in times_ended.items()),
        "in the wrong state": sum(
            (status, result) != (("dead", None) if jobs.get(i) == doomed.name else ("succeeded", str(i)))
            for i, status, result in ends
        ),
        "effects missing": (expected - effects).total(),
        "effects too many": (effects - expected).total(),
    }


def through_faults(
    cluster: Cluster, *, jobs: int, faults: int, seed: int, env: dict[str, str] | None = None
) -> tuple[dict[str, int], dict[str, int]]:
    """Returns what was done, and what went wrong."""
    url = cluster.url
    _query(url, "CREATE TABLE chaos_effect (job_id bigint)")
    dice, enqueued, while_busy = random.Random(seed), {}, 0
    with Faults(
        WORKER, url, seed=seed, heartbeat_timeout=HEARTBEAT_TIMEOUT, cluster=cluster, env=env
    ) as storm:
        for done in range(1, faults + 1):
            enqueued |= _enqueue(jobs * done // faults - len(enqueued), dice)
            _wait(lambda: _is_busy(url), 10)
            time.sleep(dice.uniform(0, 0.1))
            while_busy += _is_busy(url)
            storm.inject()
            connection.close()
        _drain(url)
        storm.check()
        _wait(lambda: not storm.orphans(), 10)
        wrong = audit(url, enqueued) | {"orphan processes": len(storm.orphans())}
    hit = "SELECT count(*) FROM pgjobs_archive WHERE options ?| '{lost,dropped}'"
    facts = {"jobs": len(enqueued), "faults": faults, "faults while jobs were claimed": while_busy}
    return facts | dict(sorted(storm.injected.items())) | {"jobs hit": _query(url, hit)[0][0]}, wrong


def through_restore(
    cluster: Cluster, *, jobs: int, seed: int, env: dict[str, str] | None = None
) -> tuple[dict[str, int], dict[str, int]]:
    """Dump the database while workers are busy, and go on with the dump in a new cluster."""
    url = cluster.url
    _query(url, "CREATE TABLE chaos_effect (job_id bigint)")
    dice = random.Random(seed)
    enqueued = _enqueue(jobs, dice)
    with Faults(WORKER, url, seed=seed, heartbeat_timeout=HEARTBEAT_TIMEOUT, env=env):
        _wait(lambda: _query(url, f"SELECT FROM pgjobs_archive OFFSET {jobs // 10} LIMIT 1"), PATIENCE)
        dump = cluster.tool("pg_dump")
    with Cluster(cluster.settings) as fresh:
        fresh.tool("psql", "--set=ON_ERROR_STOP=1", "--quiet", input=dump)
        url = fresh.url
        ((unfinished, running),) = _query(url, "SELECT count(*), count(claim) FROM pgjobs_job")
        with Faults(WORKER, url, seed=seed, heartbeat_timeout=HEARTBEAT_TIMEOUT, env=env):
            sql = f"SELECT pgjobs_enqueue('{atomic.name}', '{{}}') FROM generate_series(1, {jobs // 10})"
            new = {job_id: atomic.name for (job_id,) in _query(url, sql)}
            _drain(url)
        facts = {"jobs": jobs, "unfinished in the dump": unfinished, "running in the dump": running}
        wrong = audit(url, enqueued | new) | {"ids used again": len(new.keys() & enqueued.keys())}
        return facts | {"new jobs": len(new)}, wrong
