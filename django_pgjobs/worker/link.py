"""A worker's own connection, apart from Django's and from its pool, and a way to wait on it."""

import logging
import selectors
import socket
from contextlib import suppress
from typing import Any

import psycopg
from django.db import connections

from django_pgjobs import conf

logger = logging.getLogger("django_pgjobs.worker")

# So that a peer which vanishes without a word is noticed in seconds.
_KEEPALIVE = {
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


class Link:
    def __init__(self, database: str, role: str, *, listen: bool = False) -> None:
        self._alias = conf.settings().DIRECT_DATABASES.get(database, database)
        self._role = role
        self._listen = listen
        self._cursor: psycopg.Cursor[Any] | None = None
        self._failures = 0
        self.is_direct = False
        self.notified = False

    def cursor(self) -> psycopg.Cursor[Any]:
        """Connects if need be. Every statement commits by itself."""
        if self._cursor is None:
            self._cursor = self._connect()
        return self._cursor

    def _connect(self) -> psycopg.Cursor[Any]:
        # Through the project's own backend class, so that its way of authenticating applies.
        shared = connections[self._alias]
        options = {
            **_KEEPALIVE,
            "application_name": f"pgjobs {self._role}",
            **shared.settings_dict["OPTIONS"],
        }
        options.pop("pool", None)
        wrapper = type(shared)({**shared.settings_dict, "OPTIONS": options, "AUTOCOMMIT": True}, self._alias)
        wrapper.connect()
        connection: psycopg.Connection[Any] = wrapper.connection
        cursor = psycopg.Cursor(connection)
        try:
            # A pooler invents the process id that it reports. Behind one, session state would leak to others.
            self.is_direct = cursor.execute("SELECT pg_backend_pid()").fetchone() == (
                connection.info.backend_pid,
            )
            if self.is_direct:
                cursor.execute(
                    "SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0"
                )
            if self.is_direct and self._listen:
                connection.add_notify_handler(lambda _: setattr(self, "notified", True))
                cursor.execute("LISTEN pgjobs")
        except BaseException:
            connection.close()
            raise
        return cursor

    def listening_socket(self) -> int | None:
        return self._cursor.connection.fileno() if self._cursor is not None and self.is_direct else None

    def take_notifications(self) -> bool:
        """Whether any have come since the last call. Never blocks."""
        if self._cursor is not None:
            pgconn = self._cursor.connection.pgconn
            pgconn.consume_input()
            while pgconn.notifies():
                self.notified = True
        notified, self.notified = self.notified, False
        return notified

    def succeeded(self) -> None:
        if self._failures:
            logger.warning("The %s has reached the database again", self._role)
            self._failures = 0

    def failed(self, error: Exception) -> float:
        """Drop the connection, and return how long to wait before the next try."""
        self.close()
        self._failures += 1
        if self._failures == 1 or self._failures % 30 == 0:
            logger.warning("The %s cannot use the database and will keep trying: %s", self._role, error)
        return float(min(0.02 * 2 ** min(self._failures, 10), 2))

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.connection.close()
            self._cursor = None


class Alarm:
    """Lets other threads and signal handlers end a wait. Ringing it twice costs no second system call."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        self.reader.setblocking(False)
        self._writer.setblocking(False)
        self._rung = False

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            with suppress(OSError):
                self._writer.send(b"!")

    def wait(self, seconds: float, also: int | None = None) -> None:
        if seconds > 0 and not self._rung:
            with _Selector() as selector:
                selector.register(self.reader, selectors.EVENT_READ)
                if also is not None:
                    selector.register(also, selectors.EVENT_READ)
                ready = selector.select(seconds)
            if not self._rung and all(key.fileobj is not self.reader for key, _ in ready):
                return
        self.reset()

    def reset(self) -> None:
        with suppress(BlockingIOError):
            self.reader.recv(4096)
        self._rung = False

    def close(self) -> None:
        self.reader.close()
        self._writer.close()


_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
