"""`job.schedule()`, and turning a schedule into a job. `maintenance/scheduler.py` does so on time."""

from __future__ import annotations

import dataclasses
import datetime as dt
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from django_pgjobs import codec, conf, timing
from django_pgjobs.exceptions import InvalidJob, UnknownJob
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.enqueue import enqueue_one
from django_pgjobs.jobs.handle import Handle
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.store import schedules as store
from django_pgjobs.store.databases import connection_for

if TYPE_CHECKING:
    from django_pgjobs.jobs.definition import JobFunction
    from django_pgjobs.models import Schedule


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


def stored_call(name: str, arguments: object) -> Call:
    """The call of a schedule that an operator added."""
    job = registry.find(name)
    if job is None:
        raise UnknownJob(f"No job is named {name!r}.")
    if not isinstance(arguments, dict):
        raise InvalidJob('The arguments must be a JSON object, by parameter name: {"plan": "pro"}.')
    try:
        job.parameters.check(arguments)
    except TypeError as error:
        raise InvalidJob(str(error)) from None
    return Call(job, arguments)


def run_now(schedule: Schedule) -> Handle[Any]:
    """Enqueue a schedule's job at once, even if it is disabled. Its next run stays as it is."""
    connection = connection_for(schedule._state.db)
    declared = (d for d in declarations(connection.alias) if d.version in schedule.versions[:1])
    call = next(declared, None) or stored_call(schedule.job, schedule.kwargs)
    with transaction.atomic(connection.alias), connection.cursor() as cursor:
        handle = call.enqueue(connection.alias, schedule.name, timezone.now().astimezone(dt.UTC))
        store.note_run(cursor, schedule.pk, handle.id)
    return handle


def clean_schedule(schedule: Schedule) -> None:
    """`Schedule.clean()`: tidy what an operator typed, or raise `ValidationError` with the reasons."""
    if schedule.is_declared:
        return
    cleaners: dict[str, Callable[[Any], object]] = {
        "name": lambda name: name and clean_name(name, "The name", 200),
        "job": lambda name: name and _registered(name.strip()),
        "kwargs": lambda kwargs: _clean_arguments(schedule.job, {} if kwargs is None else kwargs),
        "cron": lambda cron: cron.strip() and timing.clean_cron(cron),
        "every": lambda every: None if every is None else timing.clean_every(every),
        "tz": timing.clean_zone,
    }
    errors = {}
    for field, clean in cleaners.items():
        try:
            setattr(schedule, field, clean(getattr(schedule, field)))
        except (TypeError, ValueError) as error:
            errors[field] = str(error)
    if bool(schedule.cron) == (schedule.every is not None):
        errors["cron"] = "Give either cron or every, and not both."
    if errors:
        raise ValidationError(errors)


def _registered(name: str) -> str:
    """Imports nothing by a name that someone typed."""
    names = [job.name for job in registry.all_jobs()]
    if name not in registry.by_name:
        raise ValueError(f"No job is named {name!r}. {conf.suggest(name, names)}")
    return registry.by_name[name].name


def _clean_arguments(name: str, arguments: object) -> object:
    if name in registry.by_name:
        call = stored_call(name, arguments)
        if secrets := call.arguments.keys() & set(call.job.policy.sensitive):
            raise ValueError(
                f"{min(secrets)!r} is sensitive and would be shown here. Declare the schedule in code."
            )
        call.check()
    return arguments
