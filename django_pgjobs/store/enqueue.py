"""Inserting jobs."""

from collections.abc import Sequence

import msgspec

from django_pgjobs.store.records import Cursor, Run, as_json, one

_decode_ids = msgspec.json.Decoder(list[int]).decode


def insert(cursor: Cursor, runs: Sequence[Run]) -> list[int]:
    """Return an id for each job, in order. That of a job which existed already is negated."""
    merging = any(run.merge for run in runs)
    call = "pgjobs_insert_or_merge(%s::jsonb)" if merging else "pgjobs_insert(%s::json)"
    (ids,) = one(cursor, f"SELECT to_json({call})::text", as_json(runs))
    return _decode_ids(ids)


def insert_plain(cursor: Cursor, run: Run, arguments: str) -> int:
    sql = "SELECT pgjobs_insert_plain(%s, %s, %s, %s)"
    return int(one(cursor, sql, run.name, run.queue, run.priority, arguments)[0])


def insert_unrouted(cursor: Cursor, name: str, arguments: str, meta: str | None) -> int:
    return int(one(cursor, "SELECT pgjobs_insert_unrouted(%s, %s, '{}', NULL, %s)", name, arguments, meta)[0])
