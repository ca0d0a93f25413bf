"""`job.schedule()`: the schedules that this code declares."""

from __future__ import annotations

import dataclasses
import datetime as dt
import functools
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from django.conf import settings

from django_pgjobs import codec, timing
from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.enqueue import enqueue_one
from django_pgjobs.jobs.handle import Handle
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.store.databases import connection_for

if TYPE_CHECKING:
    from django_pgjobs.jobs.definition import JobFunction


@dataclasses.dataclass(frozen=True)
class Call:
    """What a schedule enqueues."""

    job: JobFunction[..., Any, Any]
    arguments: dict[str, Any]

    def check(self) -> None:
        try:
            self.job.prepare_named(self.arguments)
        except Exception as error:
            # A rule's key may be the user's own function.
            raise InvalidJob(f"It cannot be enqueued: {type(error).__name__}: {error}") from None

    def enqueue(self, database: str, schedule: str, occurrence: dt.datetime) -> Handle[Any]:
        meta = {**(self.job.overrides.get("meta") or {}), "schedule": schedule, "scheduled_for": occurrence}
        return enqueue_one(self.job.using(database=database, meta=meta).prepare_named(self.arguments))


@dataclasses.dataclass(frozen=True)
class Declaration(Call):
    name: str | None
    timing: timing.Timing
    overlap: bool

    @property
    def database(self) -> str:
        return connection_for(self.job.overrides.get("database")).alias

    @functools.cached_property
    def columns(self) -> dict[str, Any]:
        """What its row shows. The job is enqueued from the code, so sensitive arguments need not be there."""
        shown = {
            name: value for name, value in self.arguments.items() if name not in self.job.policy.sensitive
        }
        return {
            "job": self.job.name,
            "kwargs": codec.encode(shown),
            "cron": self.timing.cron,
            "every": self.timing.every,
            "tz": self.timing.tz or (settings.TIME_ZONE if self.timing.cron else ""),
            "overlap": self.overlap,
        }

    @functools.cached_property
    def version(self) -> str:
        described = codec.encode([self.name, self.columns, dict(sorted(self.job.overrides.items()))])
        return hashlib.sha256(described.encode()).hexdigest()[:16]


# By name, or for those without one, by everything about them.
_declared: dict[object, Declaration] = {}


def declare(
    job: JobFunction[..., Any, Any],
    *,
    cron: object,
    every: object,
    tz: object,
    args: object,
    kwargs: object,
    name: object,
    overlap: object,
) -> None:
    try:
        if not isinstance(args, list | tuple):
            raise TypeError(f"args must be a list or a tuple, not {type(args).__name__}.")
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}.")
        if not isinstance(overlap, bool):
            raise TypeError(f"overlap must be True or False, not {overlap!r}.")
        if job.overrides.get("depends_on") or isinstance(job.overrides.get("run_after"), dt.datetime):
            raise ValueError("depends_on, and run_after with a datetime, apply to one job and cannot repeat.")
        arguments = codec.encode(job.parameters.bind(tuple(args), dict(kwargs or {})), "Its arguments")
        new = Declaration(
            job,
            codec.decode(arguments),
            None if name is None else clean_name(name, "name", 200),
            timing.clean_timing(cron, every, tz),
            overlap,
        )
    except (TypeError, ValueError) as error:
        raise InvalidJob(f"A schedule of {job.name}: {error}") from None
    known = _declared.setdefault(new.name or _identity(new), new)
    if _identity(known) != _identity(new):
        raise InvalidJob(f"Schedules of {known.job.name} and {job.name} both have the name {new.name!r}.")


def _identity(declaration: Declaration) -> object:
    """The same if a module is imported twice."""
    job = declaration.job
    return (
        job.name,
        codec.encode([declaration.arguments, job.overrides]),
        declaration.timing,
        declaration.overlap,
    )


def declarations(database: str) -> list[Declaration]:
    registry.discover()
    return [declaration for declaration in list(_declared.values()) if declaration.database == database]


def check() -> None:
    """What depends on the settings, and so cannot be checked at import."""
    registry.discover()
    for declaration in list(_declared.values()):
        try:
            declaration.check()
        except InvalidJob as error:
            raise InvalidJob(f"A schedule of {declaration.job.name}: {error}") from None
