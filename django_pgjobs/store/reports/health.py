"""What the server can tell about its own health. None of it needs a superuser."""

from typing import Any

from django_pgjobs.store.records import Cursor, one, rows


def old_sessions(cursor: Cursor) -> list[Any]:
    """Those with a snapshot or a transaction id, oldest first. Another role's time and state are NULL."""
    sql = """
        SELECT pid, usename, application_name, state, backend_type = 'walsender' OR datid IS NULL,
            date_part('epoch', clock_timestamp() - xact_start), greatest(age(backend_xmin), age(backend_xid))
        FROM pg_stat_activity
        WHERE (datname = current_database() OR datid IS NULL) AND usename IS NOT NULL
          AND pid <> pg_backend_pid() AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
          AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
        ORDER BY 7 DESC, xact_start LIMIT 5
    """
    return rows(cursor, sql)


def old_slots(cursor: Cursor) -> list[Any]:
    """A logical slot holds back only the catalogs, so it has no `xmin`."""
    sql = (
        "SELECT slot_name, active, age(xmin) FROM pg_replication_slots WHERE xmin IS NOT NULL ORDER BY 3 DESC"
    )
    return rows(cursor, sql)


def prepared_transactions(cursor: Cursor) -> list[Any]:
    sql = """
        SELECT quote_literal(gid), date_part('epoch', clock_timestamp() - prepared), age(transaction)
        FROM pg_prepared_xacts WHERE database = current_database() ORDER BY prepared LIMIT 5
    """
    return rows(cursor, sql)


def job_table(cursor: Cursor) -> Any:
    """Its bytes without indexes and large values, its dead rows, and whether autovacuum is on."""
    sql = """
        SELECT pg_relation_size('pgjobs_job'), pg_stat_get_dead_tuples('pgjobs_job'::regclass),
            current_setting('autovacuum')::boolean
    """
    return one(cursor, sql)
