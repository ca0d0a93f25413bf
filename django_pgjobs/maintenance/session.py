"""The connections that housekeeping and the scheduler work on."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psycopg
from django.db import Error as DjangoDatabaseError
from django.db import connections

from django_pgjobs.store.connections import private_connection
from django_pgjobs.store.maintenance import BoundedCursor

logger = logging.getLogger("django_pgjobs.maintenance")

# The limits on one statement, in seconds.
QUICK = 1.0
SLOW = 600.0


@contextmanager
def opened(database: str, role: str, *, slow: bool = False) -> Iterator[BoundedCursor]:
    """It stands in for this thread's Django connection, so that an enqueue opens no other, nor a pool."""
    usual, own = connections[database], private_connection(database, role)
    connections[database] = own
    try:
        own.connect()
        yield BoundedCursor(own.connection, SLOW if slow else QUICK)
    finally:
        connections[database] = usual
        with suppress(DjangoDatabaseError):
            own.close()


def repeat(database: str, role: str, step: Callable[[BoundedCursor], float], stop: threading.Event) -> None:
    """Call `step`, which returns how long to wait for its next call. After an error, connect again."""
    failures = 0
    while not stop.is_set():
        try:
            with opened(database, role) as cursor:
                while not stop.wait(step(cursor)):
                    failures = 0
        except Exception as error:
            if not failures:
                logger.warning("The %s will try again after an error: %s", role, error, exc_info=bug(error))
            failures += 1
            stop.wait(min(0.1 * failures, 2))


def bug(error: Exception) -> Exception | None:
    """The error, if its traceback is worth logging."""
    return None if isinstance(error, psycopg.Error | DjangoDatabaseError) else error
