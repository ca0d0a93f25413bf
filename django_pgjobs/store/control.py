"""What people do to jobs and queues. Each call returns the ids that it changed, and any freed keys."""

from collections.abc import Iterable

from django_pgjobs.store.records import Cursor, as_array, one


def cancel(cursor: Cursor, ids: Iterable[int]) -> tuple[list[int], list[str]]:
    return tuple(one(cursor, "SELECT changed, keys FROM pgjobs_cancel(%s::bigint[])", as_array(ids)))


def discard(cursor: Cursor, ids: Iterable[int]) -> tuple[list[int], list[str]]:
    return tuple(one(cursor, "SELECT changed, keys FROM pgjobs_discard(%s::bigint[])", as_array(ids)))


def revive(cursor: Cursor, ids: Iterable[int]) -> list[int]:
    return list(one(cursor, "SELECT pgjobs_revive(%s::bigint[])", as_array(ids))[0])


def run_now(cursor: Cursor, ids: Iterable[int]) -> list[int]:
    return list(one(cursor, "SELECT pgjobs_run_now(%s::bigint[])", as_array(ids))[0])


def pause(cursor: Cursor, queue: str) -> bool:
    sql = "INSERT INTO pgjobs_queue (name) VALUES (%s) ON CONFLICT DO NOTHING RETURNING true"
    return one(cursor, sql, queue) is not None


def resume(cursor: Cursor, queue: str) -> bool:
    return (
        one(cursor, "DELETE FROM pgjobs_queue WHERE name = %s RETURNING pgjobs_wake_workers()", queue)
        is not None
    )
