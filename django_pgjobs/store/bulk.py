"""The changes that only operators make. The caller holds the locks of the rows."""

import datetime as dt
from collections.abc import Iterable, Mapping
from typing import Any

from django_pgjobs.store.records import Cursor, as_array, as_json, one, rows


def now(cursor: Cursor) -> dt.datetime:
    moment: dt.datetime = one(cursor, "SELECT statement_timestamp()")[0]
    return moment


def move(cursor: Cursor, ids: Iterable[int], queue: str) -> list[int]:
    """Moves open and dead jobs. One that no worker has routed yet goes there once one does."""
    sql = """
        WITH open AS (
            UPDATE pgjobs_job SET {change}
            WHERE id = ANY (%(ids)s::bigint[]) AND claim IS NULL AND {elsewhere} RETURNING id),
        dead AS (
            UPDATE pgjobs_dead SET {change} WHERE id = ANY (%(ids)s::bigint[]) AND {elsewhere} RETURNING id)
        SELECT ARRAY(TABLE open UNION ALL TABLE dead), pgjobs_wake_workers()
    """.format(
        change="""
            queue = CASE WHEN queue = '' THEN '' ELSE %(queue)s END,
            options = CASE WHEN queue = ''
                           THEN jsonb_set(options, '{route, queue}', to_jsonb(%(queue)s::text))
                           ELSE options END
        """,
        elsewhere="coalesce(nullif(queue, ''), options #>> '{route, queue}', '') <> %(queue)s",
    )
    cursor.execute(sql, {"ids": as_array(ids), "queue": queue})
    return list(cursor.fetchone()[0])


def archived_calls(cursor: Cursor, ids: Iterable[int]) -> list[Any]:
    """The id, name, queue, priority, module, encoded arguments and encoded meta of each."""
    sql = """
        SELECT id, name, queue, priority, options ->> 'module', kwargs::text, meta::text
        FROM pgjobs_archive WHERE id = ANY (%s::bigint[]) ORDER BY id
    """
    return rows(cursor, sql, as_array(ids))


def note_reruns(cursor: Cursor, successors: Mapping[int, int]) -> None:
    """Marks each archived job with the job that repeats it, and when, which exposes a second click."""
    sql = """
        UPDATE pgjobs_archive SET options = coalesce(options, '{}') || jsonb_build_object(
            'rerun_as', %s::jsonb -> id::text, 'rerun_at', date_part('epoch', statement_timestamp()))
        WHERE id = ANY (%s::bigint[])
    """
    cursor.execute(sql, [as_json(successors), as_array(successors)])


def enqueue_unrouted_copy(cursor: Cursor, archived_id: int, overrides: Mapping[str, object]) -> int:
    """For a job that only the workers' code defines."""
    sql = """
        SELECT pgjobs_insert_unrouted(name, kwargs::text, %s::jsonb, options ->> 'module', meta::text)
        FROM pgjobs_archive WHERE id = %s::bigint
    """
    return int(one(cursor, sql, as_json(overrides), archived_id)[0])
