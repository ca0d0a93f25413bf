"""Inserting events."""

import itertools
import re
from collections.abc import Mapping, Sequence

from django_pgjobs.store.records import Cursor, as_json, one

_RANGE = re.compile(r"\[(\d+),(\d+)\)")


def insert(
    cursor: Cursor,
    topic: str,
    type: str,
    key: str | list[str | None] | None,
    payloads: Sequence[str],
    digest: str | None,
) -> list[int] | None:
    """None, with nothing inserted, if the subscriptions that `digest` stands for are not declared yet."""
    keys = (None, as_json(key)) if isinstance(key, list) else (key, None)
    sql = "SELECT pgjobs_insert_events(%s, %s, %s, %s::json, %s, %s)::text"
    (ids,) = one(cursor, sql, topic, type, *keys, "\n".join(payloads), digest)
    if ids is None:
        return None
    return list(
        itertools.chain.from_iterable(range(int(low), int(high)) for low, high in _RANGE.findall(ids))
    )


def declare(cursor: Cursor, topic: str, digest: str | None, wants_earliest: Mapping[str, bool]) -> None:
    cursor.execute("SELECT pgjobs_declare(%s, %s, %s::jsonb)", [topic, digest, as_json(wants_earliest)])
