"""Inserting jobs."""

from collections.abc import Sequence

import msgspec

from django_pgjobs.store.merge import insert_or_merge
from django_pgjobs.store.records import Cursor, Run, as_json, one

_decode_ids = msgspec.json.Decoder(list[int]).decode


def insert(cursor: Cursor, runs: Sequence[Run]) -> list[int]:
    """Return an id for each job, in order. That of a job which existed already is negated."""
    if any(run.merge for run in runs):
        return insert_or_merge(cursor, runs)
    bare = as_json([msgspec.structs.replace(run, arguments="") for run in runs])
    arguments = "\x1e".join([run.arguments for run in runs])
    (ids,) = one(cursor, "SELECT to_json(pgjobs_insert(%s::json, %s))::text", bare, arguments)
    return _decode_ids(ids)


def insert_plain(cursor: Cursor, run: Run, arguments: str) -> int:
    sql = "SELECT pgjobs_insert_plain(%s, %s, %s, %s)"
    return int(one(cursor, sql, run.name, run.queue, run.priority, arguments)[0])


def insert_unrouted(cursor: Cursor, name: str, arguments: str, meta: str | None) -> int:
    return int(one(cursor, "SELECT pgjobs_insert_unrouted(%s, %s, '{}', NULL, %s)", name, arguments, meta)[0])
