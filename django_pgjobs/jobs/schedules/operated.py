"""What operators do with the rows of the schedule table: add their own, and run one now."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from django_pgjobs import conf, timing
from django_pgjobs.exceptions import InvalidJob, UnknownJob
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.handle import Handle
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.jobs.schedules.declared import Call, declarations
from django_pgjobs.store import schedules as store
from django_pgjobs.store.databases import connection_for

if TYPE_CHECKING:
    from django_pgjobs.models import Schedule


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
