"""Reading about jobs by id."""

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


def job_state(cursor: Cursor, job_id: int, *, arguments: bool = False) -> JobState | None:
    (state,) = one(cursor, "SELECT pgjobs_state(%s::bigint, %s)", job_id, arguments)
    return None if state is None else msgspec.json.decode(state, type=JobState)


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
