"""Measuring, vacuuming and shrinking the app's tables. None of it needs more than to own them."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import psycopg
from django.apps import apps

from django_pgjobs.store.connections import prepare, set_session
from django_pgjobs.store.maintenance import BoundedCursor
from django_pgjobs.store.records import Cursor, as_array, one, rows

PAGE = 8192
SAMPLE_PAGES = 300


class Index(msgspec.Struct):
    # As SQL spells it.
    name: str
    size: int
    # From a REINDEX CONCURRENTLY that was interrupted. Every write still maintains it.
    is_left_over: bool


class Table(msgspec.Struct):
    name: str
    size: int
    indexes: list[Index]
    # By the server's statistics, which a crash resets.
    inserted: int
    is_being_indexed: bool


class Horizon(NamedTuple):
    """Transaction ids."""

    # Vacuum can remove what was deleted before this one.
    oldest: int
    newest: int

    def has_passed(self, mark: int) -> bool:
        # A mark from the future was made in another cluster.
        return mark <= self.oldest or mark > self.newest


def horizon(cursor: Cursor) -> Horizon:
    # These columns hold only the low 32 bits of an id.
    sql = """
        SELECT least(low, (
            SELECT min(high - ((high - held::text::bigint + 2147483648) %% 4294967296 - 2147483648)) FROM (
                SELECT backend_xmin FROM pg_stat_activity
                WHERE (datname = current_database() OR datname IS NULL)
                  AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
                UNION ALL
                SELECT xmin FROM pg_replication_slots) holders (held))), high
        FROM (SELECT pg_snapshot_xmin(snapshot)::text::bigint, pg_snapshot_xmax(snapshot)::text::bigint
              FROM pg_current_snapshot() snapshot) now (low, high)
    """
    return Horizon(*one(cursor, sql))


def _columns() -> dict[str, list[str]]:
    """By table. Rings are left out: they are only ever inserted into."""
    metas = [model._meta for model in apps.get_app_config("django_pgjobs").get_models()]
    columns = {meta.db_table: [f'"{field.column}"' for field in meta.concrete_fields] for meta in metas}
    return {table: names for table, names in columns.items() if '"slot"' not in names}


def table_names() -> list[str]:
    return list(_columns())


def row_counts(cursor: Cursor, name: str) -> tuple[int, int]:
    """Live and dead, by statistics that a crash resets. Zeros if this role may not vacuum the table."""
    sql = """
        SELECT pg_stat_get_live_tuples(oid), pg_stat_get_dead_tuples(oid) FROM pg_class
        WHERE oid = to_regclass(%s) AND pg_has_role(relowner, 'USAGE')
    """
    return one(cursor, sql, name) or (0, 0)


def tables(cursor: Cursor) -> list[Table]:
    """Those that this role may vacuum."""
    sql = """
        SELECT coalesce(json_agg(found), '[]')::text FROM (
            SELECT name, pg_relation_size(oid) AS size, pg_stat_get_tuples_inserted(oid) AS inserted,
                ARRAY(SELECT json_build_object(
                        'name', indexrelid::regclass, 'size', coalesce(pg_relation_size(indexrelid), 0),
                        'is_left_over', NOT indisvalid AND indexrelid::regclass::text ~ '_cc(new|old)[0-9]*$')
                      FROM pg_index WHERE indrelid = class.oid) AS indexes,
                EXISTS (SELECT FROM pg_stat_progress_create_index
                        WHERE datname = current_database() AND relid = class.oid) AS is_being_indexed
            FROM unnest(%s::text[]) name, pg_class class
            WHERE oid = to_regclass(name) AND pg_has_role(relowner, 'USAGE')) found
    """
    return msgspec.json.decode(one(cursor, sql, table_names())[0], type=list[Table])


def live_bytes(cursor: Cursor, table: Table) -> float:
    """Estimated from a sample, as the server's count of live rows is far out after a backlog has drained."""
    part = min(SAMPLE_PAGES * PAGE / max(table.size, 1), 1)
    # Larger values are stored elsewhere.
    width = " + ".join(f"least(coalesce(pg_column_size({c}), 0), 2000)" for c in _columns()[table.name])
    sql = f"SELECT coalesce(sum(32 + {width}), 0) FROM {table.name} TABLESAMPLE SYSTEM (%s)"
    return float(one(cursor, sql, part * 100)[0]) / part


def last_job_pages(cursor: Cursor, first: int, most: int) -> list[int]:
    """The pages from `first` on that hold unclaimed jobs, the last first."""
    sql = """
        SELECT DISTINCT (ctid::text::point)[0]::bigint FROM pgjobs_job
        WHERE ctid >= %s::tid AND claim IS NULL ORDER BY 1 DESC LIMIT %s
    """
    return [page for (page,) in rows(cursor, sql, f"({first},0)", most)]


def vacate(cursor: Cursor, pages: Sequence[int]) -> int:
    """Move the jobs off these pages, and return the highest page that they went to."""
    return int(one(cursor, "SELECT pgjobs_vacate(%s::bigint[])", as_array(pages))[0])


def vacuum(cursor: BoundedCursor, name: str, *, wait: bool) -> None:
    """Makes space reusable, and takes no lock that a reader or a writer would notice.

    Without `wait`, it does nothing while the table is being vacuumed or indexed.
    """
    options = f"SKIP_LOCKED {not wait}, INDEX_CLEANUP ON, TRUNCATE OFF, PROCESS_TOAST OFF, PARALLEL 0"
    _alone(cursor, f"VACUUM ({options}) {name}")


def vacuum_and_truncate(cursor: BoundedCursor, name: str) -> None:
    """Also gives back the empty pages at the end. The server lets go of that lock as soon as anyone waits."""
    _alone(cursor, f"VACUUM (INDEX_CLEANUP ON, TRUNCATE ON, PARALLEL 0) {name}")


def knock(cursor: Cursor, name: str) -> None:
    """Ask for the table's lock, as any reader does, and read nothing."""
    with suppress(psycopg.errors.LockNotAvailable):
        cursor.execute(f"SELECT FROM {name} LIMIT 0")


def rebuild(cursor: BoundedCursor, index: Index, patience: float) -> None:
    _alone(cursor, f"REINDEX INDEX CONCURRENTLY {index.name}", patience)


def drop(cursor: BoundedCursor, index: Index, patience: float) -> None:
    _alone(cursor, f"DROP INDEX CONCURRENTLY IF EXISTS {index.name}", patience)


def _alone(cursor: BoundedCursor, sql: str, patience: float = 6 * 3600) -> None:
    """These statements cannot be in a transaction, and so cannot carry limits of their own."""
    connection = cursor.connection

    def cancel() -> None:
        with suppress(psycopg.Error):
            connection.cancel_safe(timeout=5)

    # Behind a pooler, the role's own limits have to stand.
    if prepare(plain := psycopg.Cursor(connection)):
        set_session(plain, lock_timeout=0)
        # At full speed, the application's commits would wait behind its writes.
        plain.execute("SET vacuum_cost_delay = 1; SET vacuum_cost_limit = 400")
    timer = threading.Timer(patience, cancel)
    timer.daemon = True
    timer.start()
    try:
        connection.execute(sql, prepare=False)
    finally:
        timer.cancel()
