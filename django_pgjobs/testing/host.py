"""Running a job inside a test's transaction so that it behaves as it would on a worker."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connections, transaction
from psycopg.pq import TransactionStatus

from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.worker.seat import clean_context

logger = logging.getLogger("django_pgjobs")


class InlineHost:
    """Has no timeouts, so that a job can be stepped through in a debugger."""

    def __init__(self, database: str) -> None:
        self.database = database

    def run(self, attempt: Attempt) -> None:
        """As on a worker, the job does not see the language, time zone or context variables of its caller."""
        with survive_database_errors(self.database):
            if attempt.job is not None and attempt.job.is_async:
                clean_context().run(async_to_sync(attempt.arun), self)
            else:
                clean_context().run(attempt.run, self)

    def call(self, attempt: Attempt, arguments: dict[str, Any]) -> Any:
        return attempt.invoke(arguments)

    async def acall(self, attempt: Attempt, arguments: dict[str, Any]) -> Any:
        return await attempt.invoke(arguments)

    def report_progress(self, attempt: Attempt) -> None:
        """The last report is stored with the outcome, and nobody can look sooner."""

    def blames_database(self, exception: BaseException) -> bool:
        return False


@contextmanager
def survive_database_errors(alias: str) -> Iterator[None]:
    """Roll back only if a query failed. `atomic()` would also undo writes that a failing job keeps."""
    connection = connections[alias]
    if not connection.in_atomic_block:
        yield
        return
    savepoint = connection.savepoint()
    assert savepoint is not None
    try:
        yield
    finally:
        status = connection.connection.info.transaction_status
        if connection.needs_rollback or status == TransactionStatus.INERROR:
            transaction.set_rollback(False, alias)
            connection.savepoint_rollback(savepoint)
        connection.savepoint_commit(savepoint)


@contextmanager
def commit_hooks_run(alias: str) -> Iterator[None]:
    """Run the `on_commit()` hooks that the block adds, since a test's transaction never commits."""
    connection = connections[alias]
    first = len(connection.run_on_commit)
    yield
    while len(connection.run_on_commit) > first:
        _, hook, is_robust = connection.run_on_commit.pop(first)
        try:
            hook()
        except Exception:
            if not is_robust:
                raise
            logger.exception("Error calling %r in on_commit()", hook)
