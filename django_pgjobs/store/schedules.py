"""Reading and writing schedules, by the database's clock."""

import datetime as dt
from collections.abc import Mapping

import msgspec

from django_pgjobs.store.records import Cursor, as_json, one


class Row(msgspec.Struct):
    id: int
    name: str
    job: str
    # Encoded.
    kwargs: str
    cron: str
    every: float | None
    tz: str
    overlap: bool
    enabled: bool
    versions: list[str]
    revision: int
    declared_at: dt.datetime | None
    doubted_at: dt.datetime | None
    changed_at: dt.datetime
    next_run_at: dt.datetime | None
    last_job_id: int | None
    last_error: str
    now: dt.datetime


class Upcoming(msgspec.Struct, array_like=True):
    id: int
    revision: int
    version: str | None
    due_in: float


# Whatever someone has put in a row with psql, it must not keep the others from being read.
_ROW = """
    id, name, job, kwargs::text, cron, date_part('epoch', every) AS every, tz, overlap, enabled, revision,
    jsonb_path_query_array(versions, '$[*] ? (@.type() == "string")') AS versions, declared_at, doubted_at,
    changed_at, last_job_id, last_error, statement_timestamp() AS now,
    CASE WHEN isfinite(next_run_at) THEN next_run_at END AS next_run_at
"""


def _read(cursor: Cursor, rest: str, *params: object) -> list[Row]:
    sql = (
        f"SELECT coalesce(json_agg(found), '[]')::text FROM (SELECT {_ROW} FROM pgjobs_schedule {rest}) found"
    )
    return msgspec.json.decode(one(cursor, sql, *params)[0], type=list[Row])


def declared(cursor: Cursor, names: list[str]) -> list[Row]:
    """Those that came from code, and any others that have one of these names."""
    return _read(cursor, "WHERE versions <> '[]' OR name = ANY (%s::text[]) ORDER BY id", names)


def upcoming(cursor: Cursor, within: float) -> list[Upcoming]:
    """Those that are due within so many seconds, or have no next run yet."""
    sql = """
        SELECT coalesce(json_agg(json_build_array(id, revision, versions ->> 0, date_part(
            'epoch', greatest(next_run_at, 'epoch') - statement_timestamp()))
            ORDER BY next_run_at), '[]')::text
        FROM pgjobs_schedule
        WHERE enabled AND (next_run_at > statement_timestamp() + %s * interval '1 second') IS NOT TRUE
    """
    return msgspec.json.decode(one(cursor, sql, within)[0], type=list[Upcoming])


def lock(cursor: Cursor, schedule_id: int) -> Row | None:
    """None if someone else has it, or it has been disabled or deleted."""
    found = _read(cursor, "WHERE id = %s AND enabled FOR NO KEY UPDATE SKIP LOCKED", schedule_id)
    return found[0] if found else None


def lock_declarations(cursor: Cursor) -> bool:
    """False if another worker is storing its own."""
    return bool(one(cursor, "SELECT pg_try_advisory_xact_lock(1885825635, 1)")[0])


def is_unfinished(cursor: Cursor, job_id: int) -> bool:
    return one(cursor, "SELECT FROM pgjobs_job WHERE id = %s::bigint", job_id) is not None


def free_name(cursor: Cursor, stem: str) -> str:
    sql = """
        SELECT candidate FROM generate_series(1, 1 + (SELECT count(*) FROM pgjobs_schedule)) n,
            concat(%s::text, ' #' || nullif(n, 1)) candidate
        WHERE candidate NOT IN (SELECT name FROM pgjobs_schedule) ORDER BY n LIMIT 1
    """
    return str(one(cursor, sql, stem)[0])


def create(cursor: Cursor, name: str) -> Row:
    """An empty row, for the same transaction to fill."""
    sql = """
        INSERT INTO pgjobs_schedule
            (name, job, kwargs, cron, tz, overlap, enabled, versions, last_error, revision)
        VALUES (%s, '', '{}', '', '', false, true, '[]', '', 0) RETURNING id
    """
    return _read(cursor, "WHERE id = %s", one(cursor, sql, name)[0])[0]


def update(cursor: Cursor, row: Row, changes: Mapping[str, object]) -> None:
    """Does nothing if someone else has the row, or a worker has written it since it was read."""
    values = {**changes, "revision": row.revision + 1}
    if "versions" in values:
        values["versions"] = as_json(values["versions"])
    cursor.execute(
        f"UPDATE pgjobs_schedule SET {', '.join(f'{column} = %s' for column in values)} WHERE id = ("
        "SELECT id FROM pgjobs_schedule WHERE id = %s AND revision = %s FOR UPDATE SKIP LOCKED)",
        [*values.values(), row.id, row.revision],
    )


def delete(cursor: Cursor, row: Row) -> None:
    cursor.execute(
        "DELETE FROM pgjobs_schedule WHERE id = ("
        "SELECT id FROM pgjobs_schedule WHERE id = %s AND revision = %s FOR UPDATE SKIP LOCKED)",
        [row.id, row.revision],
    )


def note_run(cursor: Cursor, schedule_id: int, job_id: int) -> None:
    """For a run that someone asked for."""
    cursor.execute(
        "UPDATE pgjobs_schedule SET last_run_at = statement_timestamp(), last_job_id = %s,"
        " revision = revision + 1 WHERE id = %s",
        [job_id, schedule_id],
    )
