"""Letting the server work on one statement while Python prepares the next."""

import contextvars
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from django_pgjobs.store.records import Cursor

Label = TypeVar("Label")
Argument = TypeVar("Argument")
Result = TypeVar("Result")


def overlapped(
    connection: BaseDatabaseWrapper,
    statement: Callable[[Cursor, Argument], Result],
    calls: Iterable[tuple[Label, Argument]],
) -> Generator[tuple[Label, Result]]:
    """Run `statement`, which sends one query, for each argument in order, and yield its label and result.

    `calls` may use the connection too. It is only advanced once the statement before has been sent, and
    from then on the driver makes it wait its turn.
    """
    pending: tuple[Label, Future[Result]] | None = None
    with connection.cursor() as cursor, ThreadPoolExecutor(1) as thread:
        pgconn = connection.connection.pgconn
        try:
            for label, argument in calls:
                done = None if pending is None else (pending[0], pending[1].result())
                pending = label, thread.submit(contextvars.copy_context().run, statement, cursor, argument)
                while pgconn.transaction_status != TransactionStatus.ACTIVE and not pending[1].done():
                    time.sleep(0.0001)
                if done is not None:
                    yield done
        finally:
            # If it failed, that is also why any query of `calls` did.
            last = None if pending is None else (pending[0], pending[1].result())
        if last is not None:
            yield last
