"""Care for the Django connections that jobs use: usable at the start of each job, and not too many."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from django.db import Error, InterfaceError, OperationalError, connections
from django.db.backends.signals import connection_created
from django.db.transaction import TransactionManagementError
from django.dispatch import receiver
from psycopg.pq import ConnStatus, TransactionStatus

from django_pgjobs.exceptions import Cancel, JobTimeout
from django_pgjobs.store.connections import has_headroom, prepare

logger = logging.getLogger("django_pgjobs.worker")

# A thread with nothing to do gives its connections back after this long.
IDLE_SECONDS = 10.0

_current = threading.local()


class _Budget:
    """What the threads of one process share."""

    def __init__(self) -> None:
        self.opening = threading.Lock()
        self.wrappers: list[Any] = []
        self._short_until = 0.0

    @property
    def is_short(self) -> bool:
        return time.monotonic() < self._short_until

    def note_refusal(self, reason: object) -> None:
        if time.monotonic() > self._short_until + 60 or not self._short_until:
            logger.warning("Jobs are waiting for a database connection: %s", reason)
        self._short_until = time.monotonic() + 2


_budget = _Budget()


class ThreadConnections:
    """Create it on the thread that it is for."""

    def __init__(self, database: str) -> None:
        # Those that have been opened. While there are none, a job pays nothing for this class.
        self.open: list[Any] = []
        wrapper: Any = connections[database]
        self._queue_wrapper = wrapper
        self._is_waiting = self._gives_up = False
        self._opened_at = 0.0
        self._cancelling = threading.Lock()
        self._plain_connect = wrapper.connect
        vars(wrapper)["connect"] = self._connect_patiently
        _budget.wrappers.append(self._queue_wrapper)
        _current.connections = self
        # Start-up code may have opened some, which would go unwatched.
        connections.close_all()

    def watch(self, wrapper: Any) -> None:
        if wrapper not in self.open:
            self.open.append(wrapper)
        if wrapper.vendor == "postgresql" and self._execute not in wrapper.execute_wrappers:
            wrapper.execute_wrappers.insert(0, self._execute)

    def _connect_patiently(self) -> None:
        """Waits out a refusal or a restart, so that the job slows down instead of failing."""
        self._is_waiting, self._gives_up, pause = True, False, 0.02
        while not self._gives_up:
            try:
                with _budget.opening:
                    self._plain_connect()
                    if self._leaves_headroom():
                        self._is_waiting, self._opened_at = False, time.monotonic()
                        return
                _budget.note_refusal("the server is close to its limit, and the rest are for the application")
            except (psycopg.OperationalError, OperationalError) as error:
                _budget.note_refusal(error)
            self._discard(self._queue_wrapper)
            time.sleep(pause := min(pause * 2, 0.5))
        raise OperationalError("The job was interrupted while it waited for a database connection.")

    def _leaves_headroom(self) -> bool:
        """A process may always have one connection, or it could do no work. A pooler sets its own limits."""
        with self._queue_wrapper.connection.cursor() as cursor:
            return (
                not prepare(cursor)
                or sum(wrapper.connection is not None for wrapper in _budget.wrappers) <= 1
                or has_headroom(cursor)
            )

    def _execute(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        """A job that catches an interrupt finds its connection ready for the next query."""
        try:
            return execute(sql, params, many, context)
        except (JobTimeout, Cancel):
            self.cancel_queries()
            pgconn = context["connection"].connection.pgconn
            give_up_at = time.monotonic() + 1
            with suppress(psycopg.Error):
                while pgconn.transaction_status == TransactionStatus.ACTIVE and time.monotonic() < give_up_at:
                    pgconn.consume_input()
                    if pgconn.is_busy():
                        time.sleep(0.005)
                    elif pgconn.get_result() is None:
                        break
            raise

    def before_job(self) -> None:
        """Drop what the server has closed. It has said so already, so this needs no round trip."""
        for wrapper in self.open:
            if wrapper.connection is not None and wrapper.vendor == "postgresql":
                pgconn = wrapper.connection.pgconn
                try:
                    # First its last words, then the end of the stream.
                    pgconn.consume_input()
                    pgconn.consume_input()
                except psycopg.OperationalError:
                    self._discard(wrapper)

    def check_no_transaction(self, atomic: bool) -> None:
        for wrapper in self.open:
            if self._has_transaction(wrapper, expected=int(atomic and wrapper is self._queue_wrapper)):
                raise TransactionManagementError(
                    f"The job returned with a transaction open on {wrapper.alias!r}. It has been rolled back."
                )

    @staticmethod
    def _has_transaction(wrapper: Any, expected: int = 0) -> bool:
        if wrapper.connection is None:
            return False
        if expected or wrapper.in_atomic_block:
            return len(wrapper.atomic_blocks) != expected
        if wrapper.vendor != "postgresql":
            return not wrapper.autocommit
        return wrapper.connection.pgconn.transaction_status in (
            TransactionStatus.INTRANS,
            TransactionStatus.INERROR,
        )

    def after_job(self, interrupted: bool = False, *, may_yield: bool = True) -> None:
        """With `may_yield`, sound connections are closed too if a pool or another thread wants them."""
        is_wanted = _budget.is_short and time.monotonic() > self._opened_at + 0.5
        for wrapper in self.open:
            wrapper.queries_log.clear()
            if wrapper.connection is None and not wrapper.in_atomic_block:
                continue
            if (
                interrupted
                or wrapper.in_atomic_block
                or not wrapper.autocommit
                or self._has_transaction(wrapper)
                or (wrapper.errors_occurred and not wrapper.is_usable())
                or (may_yield and (is_wanted or wrapper.settings_dict["OPTIONS"].get("pool")))
            ):
                self._discard(wrapper)
            wrapper.errors_occurred = False
        if may_yield:
            self._is_waiting = False

    def rest(self, idle_seconds: float) -> None:
        if idle_seconds >= IDLE_SECONDS or _budget.is_short:
            self.close()

    def close(self) -> None:
        for wrapper in self.open:
            self._discard(wrapper)
        self.open.clear()

    def cancel_queries(self) -> None:
        """From any thread."""
        self._gives_up = True
        with self._cancelling:
            for wrapper in list(self.open):
                if (raw := wrapper.connection) is not None and wrapper.vendor == "postgresql":
                    with suppress(psycopg.Error):
                        if raw.pgconn.transaction_status == TransactionStatus.ACTIVE:
                            raw.cancel_safe(timeout=2)

    def explains(self, exception: BaseException, interrupted: bool = False) -> bool:
        """Whether the job failed because the queue's database went away or would not have it."""
        if interrupted:
            return self._is_waiting
        cause: BaseException | None = exception
        for _ in range(20):
            if cause is None:
                return False
            if isinstance(cause, psycopg.Error | OperationalError | InterfaceError) and self._was_dropped(
                cause
            ):
                return True
            cause = cause.__cause__ or cause.__context__
        return False

    def _was_dropped(self, error: BaseException) -> bool:
        # After a failed rollback Django has already replaced the connection, so the error must tell.
        raw = self._queue_wrapper.connection
        if raw is not None and raw.pgconn.status == ConnStatus.BAD:
            return True
        if not isinstance(error, psycopg.OperationalError) or self._queue_wrapper not in self.open:
            return False
        return error.pgconn is None and (error.sqlstate is None or error.sqlstate.startswith(("57P", "08")))

    @staticmethod
    def _discard(wrapper: Any) -> None:
        with suppress(Error, psycopg.Error):
            wrapper.close()
        _detach(wrapper)


def _detach(wrapper: Any) -> None:
    wrapper.connection, wrapper.in_atomic_block, wrapper.atomic_blocks = None, False, []
    wrapper.closed_in_transaction = wrapper.needs_rollback = False


@receiver(connection_created)
def _note_opened(connection: Any, **kwargs: object) -> None:
    own: ThreadConnections | None = getattr(_current, "connections", None)
    if own is not None:
        own.watch(connection)


def _leave_connections_to_parent() -> None:
    """A process that a job forks opens its own. Closing these would end them for the job too."""
    own: ThreadConnections | None = getattr(_current, "connections", None)
    if own is not None:
        _budget.opening = threading.Lock()
        _current.inherited = [wrapper.connection for wrapper in own.open]
        for wrapper in own.open:
            _detach(wrapper)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_connections_to_parent)
