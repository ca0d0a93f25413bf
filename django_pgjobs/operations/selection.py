"""Which jobs an operator means. A condition that makes no sense is refused, never dropped."""

import datetime as dt
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from django_pgjobs.jobs import registry
from django_pgjobs.models import Job
from django_pgjobs.models.jobs import JobRecord
from django_pgjobs.operations.words import UNROUTED_LABEL, clean_id
from django_pgjobs.store.records import UNROUTED
from django_pgjobs.store.reports import conditions

# Ready for a worker, or not yet due.
DUE = {"now": Q(run_at__lte=Now(), claim=None, waiting_for=None), "later": Q(run_at__gt=Now())}


def date_field(model: type[JobRecord]) -> str:
    """The time by which the jobs of a table are old or new."""
    return "created_at" if issubclass(model, Job) else "finished_at"


def _any(conditions: Iterable[Q]) -> Q:
    return Q(*conditions, _connector=Q.OR)


@dataclass(frozen=True)
class Selection:
    """A job must meet every condition that is given, by any one of its values."""

    # Unlike the others, an empty one selects nothing.
    ids: tuple[int, ...] | None = None
    statuses: tuple[str, ...] = ()
    # Keys of `DUE`, for jobs that have not ended.
    due: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    # `*` stands for any text.
    names: tuple[str, ...] = ()
    # The dotted path of the newest error's class, and part of its class and message.
    error_types: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    search: str = ""
    since: dt.datetime | None = None
    before: dt.datetime | None = None

    def __post_init__(self) -> None:
        if self.since and self.before and self.since >= self.before:
            raise ValueError("The range of dates ends before it starts.")
        if not DUE.keys() >= set(self.due):
            raise ValueError("A job is due 'now' or 'later'.")

    def narrow(self, jobs: QuerySet[Any]) -> QuerySet[Any]:
        is_open, when = issubclass(jobs.model, Job), date_field(jobs.model)
        if self.ids is not None:
            jobs = jobs.filter(conditions.among(self.ids))
        if self.queues:
            jobs = jobs.filter(queue__in=[UNROUTED if q == UNROUTED_LABEL else q for q in self.queues])
            if is_open:
                # Always true, and lets the planner use the two indexes that share the table between them.
                jobs = jobs.filter(Q(waiting_for=None) | Q(waiting_for__isnull=False))
        if self.since:
            jobs = jobs.filter(**{f"{when}__gte": self.since})
        if self.before:
            jobs = jobs.filter(**{f"{when}__lt": self.before})
        if self.error_types:
            jobs = jobs.filter(error_type__in=self.error_types)
        return jobs.filter(
            _any(_open_status(status) if is_open else Q(status=status) for status in self.statuses),
            _any(conditions.name_like(name) if "*" in name else Q(name=name) for name in self.names),
            _any(DUE[word] for word in self.due),
            _any(conditions.error_contains(text) for text in self.errors),
            _search(self.search) if self.search else Q(),
        )


def _open_status(status: str) -> Q:
    """No index holds the status, so each is paired with a condition that one does serve."""
    indexed = {
        "running": conditions.claimed(),
        "waiting": Q(waiting_for__isnull=False),
        "retrying": Q(error_type__isnull=False),
    }
    return Q(status=status) & indexed.get(status, Q())


def searched_id(text: str) -> int | None:
    try:
        return clean_id(text)
    except ValueError:
        return None


def _search(text: str) -> Q:
    registry.discover()
    secrets = {name: list(job.policy.sensitive) for name, job in registry.by_name.items()}
    if (job_id := searched_id(text)) is not None:
        return (
            Q(id=job_id) if text.startswith("#") else Q(id=job_id) | conditions.mentions_number(text, secrets)
        )
    if match := re.fullmatch(r"(\w+) ?= ?(.+)", text):
        return conditions.argument_equals(match[1], match[2].strip("'\""), secrets)
    return (
        Q(name__icontains=text)
        | conditions.error_contains(text)
        | conditions.arguments_contain(text, secrets)
    )
