"""Housekeeping's statements: taking turns, rules, expiry and retention."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
import psycopg

from django_pgjobs.store.records import Cursor, as_json, one, rows
from django_pgjobs.store.schema import partitions


class BoundedCursor:
    """Sends its limits with every statement, for that transaction only, and so leaves no session state."""

    def __init__(self, connection: psycopg.Connection[Any], seconds: float) -> None:
        self.connection = connection
        self._cursor = psycopg.ClientCursor(connection)
        self._limits = (
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
            f" SELECT set_config('statement_timeout', '{seconds * 1000:.0f}', true),"
            " set_config('lock_timeout', '250', true), set_config('jit', 'off', true),"
            " set_config('idle_in_transaction_session_timeout', '10s', true); "
        )

    def execute(self, sql: Any, params: Any = None, /) -> None:
        self._cursor.execute(self._limits + sql, params)
        while self._cursor.nextset():
            pass

    def fetchone(self) -> Any:
        return self._cursor.fetchone()

    def fetchall(self) -> Any:
        return self._cursor.fetchall()


class Taken(msgspec.Struct):
    """A turn, with what the one before left."""

    name: str
    state: dict[str, Any] = {}
    error: str = ""


class Report(msgspec.Struct, omit_defaults=True):
    """What a turn leaves. The next is due after `rest` seconds."""

    rest: float
    state: dict[str, Any] | None = None
    error: str | None = None


class Turns(msgspec.Struct):
    taken: list[Taken]
    # Seconds until the next is due.
    wait: float


def take_turns(
    cursor: Cursor, holder: int, every: Mapping[str, float], reports: Mapping[str, Report]
) -> Turns:
    services = [{"name": name, "every": seconds} for name, seconds in every.items()]
    sql = "SELECT pgjobs_take_turns(%s::bigint, %s::jsonb, %s::jsonb)"
    return msgspec.json.decode(one(cursor, sql, holder, as_json(services), as_json(reports))[0], type=Turns)


def sweep(cursor: Cursor, after: str, most: int) -> str | None:
    """Returns the key to go on from, or None at the end."""
    last: str | None = one(cursor, "SELECT pgjobs_sweep(%s, %s)", after, most)[0]
    return last


def forget_keys(cursor: Cursor, after: str, most: int, idle: float) -> str | None:
    """Returns the key to go on from, or None at the end."""
    sql = "SELECT pgjobs_forget_keys(%s, %s, %s * interval '1 second')"
    last: str | None = one(cursor, sql, after, most, idle)[0]
    return last


def sweep_dependencies(cursor: Cursor, after: int, most: int) -> int | None:
    """Returns the child to go on from, or None at the end."""
    last: int | None = one(cursor, "SELECT pgjobs_sweep_dependencies(%s::bigint, %s)", after, most)[0]
    return last


def expire(cursor: Cursor, most: int) -> tuple[int, list[str]]:
    """Returns how many jobs expired, and the keys that they freed."""
    ended, keys = one(cursor, "SELECT ended, keys FROM pgjobs_expire(%s)", most)
    return ended, keys


@dataclasses.dataclass(frozen=True)
class Ring:
    table: str
    # An SQL condition for keeping `{partition}` (of `{slot}`), when rows older than `{cutoff}` have expired.
    needed: str


ARCHIVE = Ring("pgjobs_archive", "(SELECT max(finished_at) FROM {partition}) > {cutoff}")


def set_slot_seconds(cursor: Cursor, ring: Ring, seconds: float) -> None:
    """Writes only if it has changed: every finish reads this row."""
    sql = """
        INSERT INTO pgjobs_ring ("table", slot_seconds) SELECT %(table)s, %(seconds)s::float8
        EXCEPT SELECT "table", slot_seconds FROM pgjobs_ring
        ON CONFLICT ("table") DO UPDATE SET slot_seconds = excluded.slot_seconds
    """
    cursor.execute(sql, {"table": ring.table, "seconds": seconds})


def used_partitions(cursor: Cursor, ring: Ring) -> list[str]:
    sql = "SELECT name FROM unnest(%s::text[]) name WHERE pg_relation_size(name::regclass) > 0"
    return [name for (name,) in rows(cursor, sql, list(partitions(ring.table)))]


def empty_partition(
    cursor: Cursor, ring: Ring, partition: str, retention: float
) -> Literal["kept", "busy", "emptying", "emptied"]:
    cutoff = f"(statement_timestamp() - {retention:f} * interval '1 second')"
    needed = "SELECT " + ring.needed.format(
        partition=partition, slot=partition.rpartition("_")[2], cutoff=cutoff
    )
    return one(cursor, "SELECT pgjobs_empty_partition(%s::regclass, %s)", partition, needed)[0]  # type: ignore[no-any-return]
