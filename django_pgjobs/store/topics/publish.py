"""Inserting events."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from django_pgjobs.store.records import Cursor, as_json, one

# An encoded payload, and its key.
Row: TypeAlias = tuple[str, str | None]

_RANGE = re.compile(r"\[(\d+),(\d+)\)")


class Events(NamedTuple):
    """As `pgjobs_insert_events` takes them."""

    topic: str
    type: str
    one_key: str | None
    keys: str | None
    payloads: str


def pack(topic: str, type: str, rows: Sequence[Row]) -> Events:
    payloads, keys = "\n".join([row[0] for row in rows]), [row[1] for row in rows]
    if keys.count(keys[0]) == len(keys):
        return Events(topic, type, keys[0], None, payloads)
    return Events(topic, type, None, as_json(keys), payloads)


def insert(cursor: Cursor, events: Events, digest: str | None = None) -> list[int]:
    """Inserts nothing if the subscriptions that `digest` stands for are not declared yet."""
    sql = "SELECT coalesce(pgjobs_insert_events(%s, %s, %s, %s::json, %s, %s)::text, '')"
    (ids,) = one(cursor, sql, *events, digest)
    return list(
        itertools.chain.from_iterable(range(int(low), int(high)) for low, high in _RANGE.findall(ids))
    )


def declare(cursor: Cursor, topic: str, digest: str | None, wants_earliest: Mapping[str, bool]) -> None:
    cursor.execute("SELECT pgjobs_declare(%s, %s, %s::jsonb)", [topic, digest, as_json(wants_earliest)])
