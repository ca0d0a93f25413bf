"""Changing any number of jobs, in short transactions and bounded memory."""

import datetime as dt
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from django.db import connections, transaction
from django.db.models import Q, QuerySet

from django_pgjobs.jobs import control
from django_pgjobs.models import Job
from django_pgjobs.operations.rerun import rerun
from django_pgjobs.operations.selection import date_field
from django_pgjobs.store import bulk
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.reports import conditions, reading

# One transaction changes this many jobs.
BATCH = 2000
# One scan of the table finds this many, since a filter may have no index.
IDS_PER_SCAN = 100_000


@dataclass(frozen=True)
class Action:
    # What it has done, as in "Retried 3 jobs".
    done: str
    # Takes locked ids and an alias, and returns the ids that it changed.
    change: Callable[[list[int], str], list[int]]
    # Which jobs it applies to, given the time at which the operator looked.
    applies: Callable[[dt.datetime], Q] = lambda seen_at: Q()
    batch: int = BATCH


def _not_started_since(seen_at: dt.datetime) -> Q:
    return Q(claim=None, run_at__gt=seen_at) & (Q(started_at=None) | Q(started_at__lte=seen_at))


def _repeatable(seen_at: dt.datetime) -> Q:
    """The archive has dropped sensitive arguments."""
    marked = Q(options__has_key="rerun_at") & Q(options__rerun_at__gt=seen_at.timestamp())
    return Q(options__isnull=True) | ~(Q(options__has_key="sensitive") | marked)


RETRY = Action("Retried", control.revive)
RUN_NOW = Action("Brought forward", control.run_now, _not_started_since)
CANCEL = Action(
    "Cancelled", control.cancel, lambda seen_at: Q(cancel_requested=None) | Q(cancel_requested=False)
)
DISCARD = Action("Discarded", control.discard)
# Its arguments pass through Python.
RERUN = Action("Enqueued again", rerun, _repeatable, batch=200)


def move_to(queue: str) -> Action:
    def move(ids: list[int], database: str) -> list[int]:
        with connections[database].cursor() as cursor:
            return bulk.move(cursor, ids, queue)

    return Action("Moved", move, lambda seen_at: ~Q(status="running") & ~Q(queue=queue))


def now(database: str | None) -> dt.datetime:
    """By the clock that dates the jobs."""
    with connection_for(database).cursor() as cursor:
        return bulk.now(cursor)


def targets(action: Action, jobs: QuerySet[Any], seen_at: dt.datetime) -> QuerySet[Any]:
    """Leaves out jobs that arrived after `seen_at`, so one that dies again is not retried twice."""
    arrived = Q(**{f"{date_field(jobs.model)}__lte": seen_at})
    return jobs.filter(arrived, action.applies(seen_at)).order_by()


def perform(action: Action, jobs: QuerySet[Any], seen_at: dt.datetime) -> Iterator[list[int]]:
    """Yields the ids changed by each batch, once it has committed."""
    chosen = targets(action, jobs, seen_at).values_list("id", flat=True).order_by("id")
    rest = chosen
    while True:
        with reading(connections[jobs.db]):
            ids = list(rest[:IDS_PER_SCAN])
        for start in range(0, len(ids), action.batch):
            with transaction.atomic(jobs.db):
                # Under the lock, the filter is checked again: a worker may have got there first.
                batch = chosen.filter(conditions.among(ids[start : start + action.batch]))
                locked = list(batch.select_for_update(no_key=issubclass(jobs.model, Job)))
                changed = action.change(locked, jobs.db) if locked else []
            yield changed
        if len(ids) < IDS_PER_SCAN:
            return
        rest = chosen.filter(id__gt=ids[-1])
