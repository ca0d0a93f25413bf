"""Reading for operators. The tables can be huge, so queries lean on an index, a sample or a time limit."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import OperationalError, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_pgjobs.store.records import Cursor


class TooSlow(Exception):
    """A query ran past its time limit."""


@contextmanager
def reading(
    connection: BaseDatabaseWrapper, seconds: float | None = None, *, by_index: bool = False
) -> Iterator[Cursor]:
    """A block that only reads. It is rolled back, so its settings never reach the caller's transaction."""
    # Compiling a query takes longer than running any of these.
    settings = ["jit = off"]
    if seconds is not None:
        settings.append(f"statement_timeout = {round(seconds * 1000)}")
    if by_index:
        settings.append("enable_seqscan = off")
    try:
        with transaction.atomic(connection.alias), connection.cursor() as cursor:
            for setting in settings:
                cursor.execute(f"SET LOCAL {setting}")
            yield cursor
            transaction.set_rollback(True, connection.alias)
    except OperationalError as error:
        if seconds is not None and getattr(error.__cause__, "sqlstate", None) == "57014":
            raise TooSlow from None
        raise
