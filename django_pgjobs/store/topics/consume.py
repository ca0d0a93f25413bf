"""Claiming, reading and ending a batch of events."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from django_pgjobs.store.records import Cursor, Error, Run, as_array, as_json, one, rows

# How long a worker's claim stands before the lock of the handler's transaction must vouch for it.
CLAIM_SECONDS = 1


class Ready(NamedTuple):
    subscription: int
    # -1 if the subscription has been removed.
    shard: int
    wait: float
    # Its last batch failed, or it is still looking for a bad event.
    failing: bool
    # Its next event was being handled alone when a process died.
    suspect: bool


class Trouble(msgspec.Struct):
    """What has gone wrong with the next batch so far."""

    # How often in a row its handler raised, and how often its process or connection died.
    failures: int = 0
    losses: int = 0
    # While a bad event is looked for: the most events in a batch, up to the last id of the batch that failed.
    cap: int | None = None
    cap_until: int | None = None
    error: str | None = None


@dataclasses.dataclass(slots=True)
class Claim:
    subscription: int
    shard: int
    token: int
    # Whether it was taken from someone who had not ended it.
    abandoned: bool
    trouble: Trouble

    @property
    def key(self) -> tuple[int, int, int]:
        return self.subscription, self.shard, self.token


class Page(NamedTuple):
    """A batch as it is stored: the id that it reaches, then a text for each column. None if it is empty."""

    reach: int
    ids: str | None
    types: str
    keys: str
    times: str
    payloads: str

    @property
    def size(self) -> int:
        return 0 if self.ids is None else self.ids.count(",") + 1


def _types(types: Sequence[str] | None) -> str | None:
    return None if types is None else as_json(types)


def register(
    cursor: Cursor,
    topic: str,
    name: str,
    kind: str,
    queue: str,
    types: Sequence[str] | None,
    shards: int,
    earliest: bool,
) -> int:
    sql = "SELECT pgjobs_register(%s, %s, %s, %s, %s::jsonb, %s::int, %s)"
    return int(one(cursor, sql, topic, name, kind, queue, _types(types), shards, earliest)[0])


def ready(cursor: Cursor, subscriptions: Iterable[int]) -> list[Ready]:
    sql = "SELECT * FROM pgjobs_ready_shards(%s::int[])"
    return [Ready(*row) for row in rows(cursor, sql, as_array(subscriptions))]


def shards_with_news(cursor: Cursor, subscriptions: Iterable[int]) -> list[tuple[int, int]]:
    """The shards that have unread events, counting those of the caller's own transaction."""
    return rows(cursor, "SELECT * FROM pgjobs_shards_with_news(%s::int[])", as_array(subscriptions))


def claim(
    cursor: Cursor, subscription: int, shard: int, types: Sequence[str] | None, worker: int | None
) -> Claim | None:
    """A worker's claim is not waited for to reach the disk: the acknowledgement will take it there."""
    sql = (
        "SELECT * FROM pgjobs_claim_batch(%s::int, %s::int, %s::jsonb, %s::bigint, %s * interval '1 second')"
    )
    if worker is not None:
        sql += " WHERE set_config('synchronous_commit', 'off', true) IS NOT NULL"
    token, abandoned, *trouble = one(cursor, sql, subscription, shard, _types(types), worker, CLAIM_SECONDS)
    return None if token is None else Claim(subscription, shard, token, abandoned, Trouble(*trouble))


def lift_statement_timeout(cursor: Cursor) -> None:
    cursor.execute("SET LOCAL statement_timeout = 0")


def read(cursor: Cursor, claim: Claim, types: Sequence[str] | None, most: int) -> Page | None:
    """None if the claim has been lost. Otherwise it now lasts as long as the transaction."""
    sql = "SELECT * FROM pgjobs_read_batch(%s::int, %s::int, %s::bigint, %s::jsonb, %s::int)"
    row = one(cursor, sql, *claim.key, _types(types), most)
    return None if row is None else Page(*row)


def take_own(cursor: Cursor, subscription: int, shard: int, most: int) -> Page | None:
    """Events that the caller's transaction has published but not committed."""
    sql = "SELECT * FROM pgjobs_take_own_batch(%s::int, %s::int, %s::int)"
    row = one(cursor, sql, subscription, shard, most)
    return None if row is None else Page(*row)


def ack(cursor: Cursor, claim: Claim, reach: int) -> bool:
    sql = "SELECT pgjobs_ack_batch(%s::int, %s::int, %s::bigint, %s::bigint, NULL)"
    return bool(one(cursor, sql, *claim.key, reach)[0])


def give_back(cursor: Cursor, claim: Claim, delay: float, trouble: Trouble) -> bool:
    sql = "SELECT pgjobs_return_batch(%s::int, %s::int, %s::bigint, %s::float8, %s::json)"
    return bool(one(cursor, sql, *claim.key, delay, as_json(trouble))[0])


def bury(cursor: Cursor, claim: Claim, event: int, run: Run, tries: int, error: Error) -> int | None:
    """Return the id of the dead job."""
    sql = "SELECT pgjobs_bury_event(%s::int, %s::int, %s::bigint, %s::bigint, %s::jsonb, %s::int, %s::jsonb)"
    job: int | None = one(cursor, sql, *claim.key, event, as_json(run), tries, as_json(error))[0]
    return job
