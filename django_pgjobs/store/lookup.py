"""Reading about jobs by id. One statement reads all three tables, so a job that is moving is not missed."""

import datetime as dt
from collections.abc import Iterable
from typing import Any

import msgspec

from django_pgjobs.store.records import Cursor, Error, Options, as_array, one, rows


class JobState(msgspec.Struct, frozen=True):
    name: str
    status: str
    queue: str = ""
    priority: int = 0
    attempts: int = 0
    created_at: dt.datetime | None = None
    run_at: dt.datetime | None = None
    started_at: dt.datetime | None = None
    finished_at: dt.datetime | None = None
    errors: list[Error] | None = None
    progress: tuple[Any, Any] | None = None
    options: Options | None = None
    # Encoded. The arguments are read only when asked for.
    result: str | None = None
    arguments: str | None = None
    meta: str | None = None
    # The caller's own open transaction wrote the row.
    uncommitted: bool = False


_COMMON = """name, status, queue, priority, attempts, created_at, run_at, started_at, errors, options,
    meta::text, CASE WHEN %(arguments)s THEN kwargs::text END AS arguments"""

_STATE = f"""
    SELECT to_json(job)::text FROM (
        SELECT {_COMMON}, NULL::timestamptz AS finished_at, NULL AS result,
            coalesce((SELECT progress -> job.id::text FROM pgjobs_claim WHERE id = job.claim),
                     progress) AS progress,
            (txid = pg_current_xact_id_if_assigned()) IS TRUE AS uncommitted
        FROM pgjobs_job job WHERE id = %(id)s
        UNION ALL
        SELECT {_COMMON}, finished_at, NULL, progress, false FROM pgjobs_dead WHERE id = %(id)s
        UNION ALL
        SELECT {_COMMON}, finished_at, result::text, progress, false FROM pgjobs_archive WHERE id = %(id)s
        LIMIT 1) job
"""


def job_state(cursor: Cursor, job_id: int, *, arguments: bool = False) -> JobState | None:
    cursor.execute(_STATE, {"id": job_id, "arguments": arguments})
    row = cursor.fetchone()
    return None if row is None else msgspec.json.decode(row[0], type=JobState)


def has_fixed_snapshot(cursor: Cursor) -> bool:
    return bool(one(cursor, "SELECT pgjobs_has_fixed_snapshot()")[0])


def missing(cursor: Cursor, ids: Iterable[int]) -> list[int]:
    sql = """
        SELECT given FROM unnest(%s::bigint[]) given
        WHERE CASE WHEN pgjobs_is_open(given) THEN false
                   ELSE (SELECT true FROM pgjobs_archive WHERE id = given LIMIT 1) IS NULL END
    """
    return [job_id for (job_id,) in rows(cursor, sql, as_array(ids))]


def parent_results(cursor: Cursor, child_id: int) -> list[tuple[int, str | None]]:
    sql = "SELECT parent_id, result::text FROM pgjobs_dependency WHERE child_id = %s ORDER BY id"
    return rows(cursor, sql, child_id)
