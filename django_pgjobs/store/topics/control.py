"""What operators see of topics, and do to subscriptions."""

import datetime as dt
from typing import Any

from django_pgjobs.store.records import Cursor, rows


def lag(cursor: Cursor, most: int, only: int | None = None) -> list[dict[str, Any]]:
    columns = "id, topic, name, kind, queue, shards, types, unread"
    columns += ", oldest_unread_at, lag_seconds, moved_at, error"
    found = rows(cursor, f"SELECT {columns} FROM pgjobs_lag(%s::int, %s::int)", only, most)
    return [dict(zip(columns.split(", "), row, strict=True)) for row in found]


def names(cursor: Cursor) -> dict[tuple[str, str], int | None]:
    """The id of each subscription, by topic and name. None if only publishers have seen it."""
    sql = "SELECT topic, name, id FROM pgjobs_subscription_names()"
    return {(topic, name): id for topic, name, id in rows(cursor, sql)}


def last_published(cursor: Cursor) -> dict[str, dt.datetime]:
    """Hops from topic to topic through the index."""
    sql = """
        WITH RECURSIVE hop AS (
            (SELECT topic, published_at FROM pgjobs_event WHERE txid > '0'
             ORDER BY topic DESC, epoch DESC, txid DESC LIMIT 1)
            UNION ALL
            SELECT next.* FROM hop, LATERAL (
                SELECT topic, published_at FROM pgjobs_event WHERE txid > '0' AND topic < hop.topic
                ORDER BY topic DESC, epoch DESC, txid DESC LIMIT 1) next)
        SELECT * FROM hop
    """
    return dict(rows(cursor, sql))


def recent_ids(cursor: Cursor, topic: str, most: int) -> list[int]:
    """The last events of a topic's last transactions."""
    sql = """
        SELECT id FROM pgjobs_event WHERE topic = %s AND txid > '0'
        ORDER BY epoch DESC, txid DESC, id DESC LIMIT %s
    """
    return [id for (id,) in rows(cursor, sql, topic, most)]


def rewind(cursor: Cursor, subscription: int, to: dt.datetime) -> None:
    cursor.execute("SELECT pgjobs_rewind(%s::int, %s::timestamptz)", [subscription, to])


def remove(cursor: Cursor, topic: str, name: str) -> None:
    cursor.execute("SELECT pgjobs_unsubscribe(%s, %s)", [topic, name])
