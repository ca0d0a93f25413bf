"""What holds for every connection that a worker opens to its queue's database."""

from contextlib import suppress
from typing import Any

import psycopg
from django.db import connections

from django_pgjobs import conf
from django_pgjobs.store.records import Cursor, one

# So that a peer which vanishes without a word is noticed within a minute. The project's OPTIONS come first.
_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}


def worker_settings(alias: str, role: str) -> dict[str, Any]:
    """The alias's settings, without Django's pool.

    Each thread keeps its own connection instead. A pool that is sized for the web application would hold
    more than the worker has stated, or keep jobs waiting where no timeout can reach them.
    """
    given = connections.settings[alias]
    options = {**_TIMEOUTS, **given["OPTIONS"], "fallback_application_name": f"pgjobs {role}"}
    options.pop("pool", None)
    return {**given, "OPTIONS": options, "AUTOCOMMIT": True}


def private_connection(database: str, role: str) -> Any:
    """An unopened wrapper of the project's own backend class, so that its way of authenticating applies."""
    alias = conf.settings().DIRECT_DATABASES.get(database, database)
    settings = worker_settings(alias, role)
    settings["OPTIONS"].pop("isolation_level", None)
    settings["OPTIONS"].setdefault("application_name", f"pgjobs {role}")
    return type(connections[alias])(settings, database)


def prepare(cursor: psycopg.Cursor[Any]) -> bool:
    """Set up a new connection, and return whether it is direct.

    A pooler invents the process id that it reports. Behind one, session state would leak to others.
    """
    info = cursor.connection.info
    # During a failover, the primary's address can lead to a standby for a while.
    if info.parameter_status("in_hot_standby") == "on":
        raise psycopg.OperationalError("The server is a read-only standby.")
    if one(cursor, "SELECT pg_backend_pid()") != (info.backend_pid,):
        return False
    # A killed process's query would otherwise run on, and hold its locks against the job's next attempt.
    # Servers on some platforms refuse the setting.
    with suppress(psycopg.errors.InvalidParameterValue):
        cursor.execute("SET client_connection_check_interval = '1s'")
    return True


def set_session(cursor: Cursor, lock_timeout: float) -> None:
    """Override what the role or the database sets for the application's sake."""
    cursor.execute("SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0")
    one(cursor, "SELECT set_config('lock_timeout', %s, false)", f"{lock_timeout * 1000:.0f}")


def tightest_connection_limit(cursor: Cursor) -> Any:
    """Of the server's, this database's and this role's: its name, its size, and how many are open."""
    sql = """
        SELECT * FROM (
            SELECT 'max_connections',
                current_setting('max_connections')::int
                    - current_setting('superuser_reserved_connections')::int,
                (SELECT sum(numbackends) FROM pg_stat_database)
            UNION ALL
            SELECT 'the CONNECTION LIMIT of the database', datconnlimit, pg_stat_get_db_numbackends(oid)
            FROM pg_database WHERE datname = current_database()
            UNION ALL
            SELECT 'the CONNECTION LIMIT of the role', rolconnlimit,
                (SELECT count(*) FROM pg_stat_activity WHERE usename = rolname)
            FROM pg_roles WHERE rolname = session_user
        ) limits (name, allowed, used) WHERE allowed > 0 ORDER BY allowed * 0.9 - used LIMIT 1
    """
    return one(cursor, sql)


def has_headroom(cursor: Cursor) -> bool:
    """Whether a tenth of the connections allowed to the server, this database and this role are free."""
    _, allowed, used = tightest_connection_limit(cursor)
    return bool(used * 10 <= allowed * 9)
