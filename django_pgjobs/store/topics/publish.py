"""Inserting events."""

from collections.abc import Mapping, Sequence

import msgspec

from django_pgjobs.store.records import Cursor, as_json, one

_decode_ids = msgspec.json.Decoder(list[int]).decode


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
    return None if ids is None else _decode_ids(f"[{ids[1:-1]}]")


def declare(cursor: Cursor, topic: str, digest: str | None, wants_earliest: Mapping[str, bool]) -> None:
    cursor.execute("SELECT pgjobs_declare(%s, %s, %s::jsonb)", [topic, digest, as_json(wants_earliest)])
