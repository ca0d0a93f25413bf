"""Claiming, reading and ending a batch of events."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

from django_pgjobs.store.claims import new_id
from django_pgjobs.store.records import Cursor, Error, Run, as_array, as_json, one, rows

# How long a worker's claim stands before the lock of the handler's transaction must vouch for it.
CLAIM_SECONDS = 0.5

# For the rest of the transaction, or until they are restored.
_LIFT_TIMEOUTS = """
    SELECT set_config('pgjobs.statement_timeout', current_setting('statement_timeout'), true),
           set_config('pgjobs.lock_timeout', current_setting('lock_timeout'), true),
           set_config('statement_timeout', '0', true), set_config('lock_timeout', '0', true)
"""
_RESTORE_TIMEOUTS = """
    SELECT set_config('statement_timeout', current_setting('pgjobs.statement_timeout'), true),
           set_config('lock_timeout', current_setting('pgjobs.lock_timeout'), true)
"""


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
    # How many events in a row have become dead jobs.
    deaths: int = 0
    error: str | None = None


@dataclasses.dataclass(slots=True)
class Claim:
    subscription: int
    shard: int
    token: int
    # Whether it was taken from someone who had not ended it.
    abandoned: bool
    # Where the events that are waiting end.
    last_id: int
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


def take(
    connection: BaseDatabaseWrapper,
    subscription: int,
    shard: int,
    types: Sequence[str] | None,
    most: int,
    worker: int | None,
) -> tuple[Claim, Page] | None:
    """Claim and read the next batch, first thing in a transaction. The claim lasts as long as that does.

    A worker's claim is committed, but not waited for to reach the disk: the acknowledgement takes it there.
    """
    key, wanted = (subscription, shard, new_id()), _types(types)
    claiming = "SELECT * FROM pgjobs_claim_batch(%s, %s, %s, %s::jsonb, %s, %s * interval '1 second')"
    opening = _LIFT_TIMEOUTS
    if worker is not None:
        # The claim must see the newest position. The project's isolation level is for the handler.
        opening = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_LIFT_TIMEOUTS}"
        level = connection.connection.isolation_level
        begin = "BEGIN" if level is None else f"BEGIN ISOLATION LEVEL {level.name.replace('_', ' ')}"
        claiming += f"; SET LOCAL synchronous_commit = off; COMMIT; {begin}; {_LIFT_TIMEOUTS}"
    sql = f"{claiming}; SELECT * FROM pgjobs_read_batch(%s, %s, %s, %s::jsonb, %s)"
    params = *key, wanted, worker, CLAIM_SECONDS, *key, wanted, most
    claimed, *_, page = _patiently(connection, sql, *params, opening=opening)
    if claimed is None or page is None:
        return None
    abandoned, last_id, *trouble = claimed
    return Claim(*key, abandoned, last_id, Trouble(*trouble)), Page(*page)


def take_own(cursor: Cursor, subscription: int, shard: int, most: int) -> Page | None:
    """Events that the caller's transaction has published but not committed."""
    sql = "SELECT * FROM pgjobs_take_own_batch(%s::int, %s::int, %s::int)"
    row = one(cursor, sql, subscription, shard, most)
    return None if row is None else Page(*row)


def ack(connection: BaseDatabaseWrapper, claim: Claim, reach: int) -> bool:
    [(acknowledged,)] = _patiently(connection, "SELECT pgjobs_ack_batch(%s, %s, %s, %s)", *claim.key, reach)
    return bool(acknowledged)


def give_back(connection: BaseDatabaseWrapper, claim: Claim, delay: float, trouble: Trouble) -> bool:
    sql = "SELECT pgjobs_return_batch(%s, %s, %s, %s, %s::json)"
    [(returned,)] = _patiently(connection, sql, *claim.key, delay, as_json(trouble))
    return bool(returned)


def bury(
    connection: BaseDatabaseWrapper, claim: Claim, event: int, run: Run, tries: int, error: Error
) -> int | None:
    """Return the id of the dead job."""
    sql = "SELECT pgjobs_bury_event(%s, %s, %s, %s, %s::jsonb, %s, %s::jsonb)"
    [(job,)] = _patiently(connection, sql, *claim.key, event, as_json(run), tries, as_json(error))
    return None if job is None else int(job)


def _patiently(
    connection: BaseDatabaseWrapper, sql: str, *params: object, opening: str = _LIFT_TIMEOUTS
) -> list[Any]:
    """The first row of each statement's result. The project's timeouts are for its own statements."""
    connection.ensure_connection()
    connection.validate_no_broken_transaction()
    # Only a cursor that binds on the client can send several statements at once.
    with connection.wrap_database_errors, psycopg.ClientCursor(connection.connection) as cursor:
        cursor.execute(f"{opening}; {sql}; {_RESTORE_TIMEOUTS}", params)
        found = []
        while cursor.nextset():
            found.append(cursor.fetchone() if cursor.rowcount > 0 else None)
    return found[opening.count(";") : -1]
