"""What people do to jobs and queues, from code, the admin or the command line."""

from collections.abc import Callable, Collection, Iterable

from django.db import transaction

from django_pgjobs.jobs.names import clean_queue
from django_pgjobs.store import control, outcomes
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.records import Cursor

_Ending = Callable[[Cursor, Iterable[int]], tuple[list[int], list[str]]]


def _end(how: _Ending, ids: Collection[int], database: str | None) -> list[int]:
    connection = connection_for(database)

    def wake() -> None:
        with connection.cursor() as cursor:
            outcomes.wake(cursor, keys)

    with connection.cursor() as cursor:
        changed, keys = how(cursor, ids)
    if keys:
        # The sweep would do it too. Sooner would hold the keys through the caller's transaction.
        transaction.on_commit(wake, using=connection.alias, robust=True)
    return changed


def cancel(ids: Collection[int], database: str | None = None) -> list[int]:
    """Cancel jobs that have not ended; running ones are asked to stop. Returns the ids affected."""
    return _end(control.cancel, ids, database)


def discard(ids: Collection[int], database: str | None = None) -> list[int]:
    """Archive dead jobs as cancelled."""
    return _end(control.discard, ids, database)


def revive(ids: Collection[int], database: str | None = None) -> list[int]:
    """Give dead jobs a fresh set of attempts."""
    with connection_for(database).cursor() as cursor:
        return control.revive(cursor, ids)


def run_now(ids: Collection[int], database: str | None = None) -> list[int]:
    """Make jobs that are due later due now."""
    with connection_for(database).cursor() as cursor:
        return control.run_now(cursor, ids)


def pause(queue: str, *, database: str | None = None) -> bool:
    """Stop workers from claiming a queue's jobs. Returns False if it was paused already."""
    name = clean_queue(queue)
    with connection_for(database).cursor() as cursor:
        return control.pause(cursor, name)


def resume(queue: str, *, database: str | None = None) -> bool:
    """Returns False if the queue was not paused."""
    name = clean_queue(queue)
    with connection_for(database).cursor() as cursor:
        return control.resume(cursor, name)
