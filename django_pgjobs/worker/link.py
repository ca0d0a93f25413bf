"""A worker's own connection, apart from Django's and from its pool."""

import logging
import math
import socket
import threading
import time
from contextlib import suppress
from typing import Any, Self

import psycopg
from django.db import connections

from django_pgjobs import conf
from django_pgjobs.store import workers
from django_pgjobs.store.connections import prepare, private_connection, set_session

logger = logging.getLogger("django_pgjobs.worker")


class _TimedCursor(psycopg.Cursor[Any]):
    asked_at = math.inf

    def execute(self, *args: Any, **kwargs: Any) -> Self:
        self.asked_at = time.monotonic()
        try:
            return super().execute(*args, **kwargs)
        finally:
            self.asked_at = math.inf


class Link:
    """It hangs up on a statement that gets no answer, so it is not for slow ones."""

    def __init__(self, database: str, role: str, *, listen: bool = False) -> None:
        self._database = database
        self._role = role
        self._listen = listen
        self._cursor: _TimedCursor | None = None
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None
        self._failures = self._hang_ups = 0
        self.is_direct = False
        self.notified = False

    def cursor(self) -> psycopg.Cursor[Any]:
        """Connects if need be. Every statement commits by itself."""
        if self._cursor is None:
            self._cursor = _TimedCursor(self._connect())
            try:
                self._set_up(self._cursor)
            except BaseException:
                self.close()
                raise
        return self._cursor

    def _connect(self) -> psycopg.Connection[Any]:
        wrapper, shared = private_connection(self._database, self._role), connections[self._database]
        was_closed = shared.connection is None
        try:
            wrapper.connect()
        finally:
            # Receivers of `connection_created` may open it, as those of django.contrib.postgres do.
            if was_closed:
                shared.close()
        connection: psycopg.Connection[Any] = wrapper.connection
        return connection

    def _set_up(self, cursor: _TimedCursor) -> None:
        # Longer each time, in case the statement really needs it.
        patience = max(conf.settings().HEARTBEAT_TIMEOUT / 3, 2) * 2**self._hang_ups
        line = socket.fromfd(cursor.connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        self._closed.clear()
        self._watcher = threading.Thread(
            target=self._hang_up_if_silent, args=[cursor, line, patience], daemon=True
        )
        self._watcher.start()
        self.is_direct = prepare(cursor)
        if self.is_direct:
            set_session(cursor, lock_timeout=patience / 2)
        if self.is_direct and self._listen:
            cursor.connection.add_notify_handler(lambda _: setattr(self, "notified", True))
            workers.listen(cursor)

    def _hang_up_if_silent(self, cursor: _TimedCursor, line: socket.socket, patience: float) -> None:
        """TCP's keepalives are no help when a proxy answers them for a server that is gone."""
        with line, suppress(OSError):
            while not self._closed.wait(patience / 4):
                if time.monotonic() > cursor.asked_at + patience:
                    self._hang_ups = min(self._hang_ups + 1, 5)
                    line.shutdown(socket.SHUT_RDWR)
                    return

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
            self._failures = self._hang_ups = 0

    def failed(self, error: Exception) -> float:
        """Drop the connection, and return how long to wait before the next try."""
        self.close()
        self._failures += 1
        if self._failures == 1 or self._failures % 30 == 0:
            logger.warning("The %s cannot use the database and will keep trying: %s", self._role, error)
        return float(min(0.02 * 2 ** min(self._failures, 10), 2))

    def close(self) -> None:
        self._closed.set()
        if self._watcher is not None:
            self._watcher.join()
            self._watcher = None
        if self._cursor is not None:
            self._cursor.connection.close()
            self._cursor = None
