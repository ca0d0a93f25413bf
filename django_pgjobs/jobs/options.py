"""The options of a job, checked where they are given: `@job`, `using()` or `PGJOBS["JOBS"]`."""

from __future__ import annotations

import dataclasses
import datetime as dt
import fnmatch
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from django.conf import settings as django_settings
from django.utils import timezone

from django_pgjobs import codec, conf
from django_pgjobs.durations import Duration, seconds
from django_pgjobs.exceptions import InvalidJob
from django_pgjobs.jobs.handle import Handle
from django_pgjobs.jobs.names import clean_job_name, clean_queue
from django_pgjobs.jobs.rules import Rule

if TYPE_CHECKING:
    from django_pgjobs.jobs.definition import JobFunction


class JobOptions(TypedDict, total=False):
    """What `@job` takes, besides `takes_context`."""

    name: str
    aliases: Iterable[str]
    queue: str
    priority: int
    max_attempts: int
    retry_on: type[BaseException] | Iterable[type[BaseException]]
    backoff: Duration | Callable[[int, Any], Duration]
    timeout: Duration | None
    expires: Duration | None
    atomic: bool
    on_failure: JobFunction[..., Any, Any] | str | None
    sensitive: Iterable[str]
    archive: bool
    rules: Iterable[Rule]


class Overrides(TypedDict, total=False):
    """What `using()` takes."""

    queue: str
    priority: int
    run_after: dt.datetime | Duration | None
    expires: Duration | None
    timeout: Duration | None
    max_attempts: int
    meta: dict[str, Any] | None
    depends_on: Handle[Any] | Iterable[Handle[Any]]
    database: str | None


@dataclasses.dataclass(frozen=True, slots=True)
class Policy:
    """A job's options once they are settled, with their defaults."""

    queue: str = "default"
    priority: int = 0
    max_attempts: int = 3
    retry_on: tuple[type[BaseException], ...] = (Exception,)
    backoff: float | Callable[[int, Any], Duration] | None = None
    timeout: float | None = 3600.0
    expires: float | None = None
    atomic: bool = False
    on_failure: JobFunction[..., Any, Any] | str | None = None
    sensitive: Sequence[str] = ()
    archive: bool = True
    rules: Sequence[Rule] = ()


POLICY_OPTIONS = [field.name for field in dataclasses.fields(Policy)]


def _flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {value!r}.")
    return value


def _several(value: Any, what: str, kind: type, noun: str) -> tuple[Any, ...]:
    """One item stands for a list of one."""
    items = (value,) if isinstance(value, kind | str) or not isinstance(value, Iterable) else tuple(value)
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"{what} takes {noun}, not {item!r}.")
    return items


def _retry_on(value: object, what: str) -> tuple[type, ...]:
    classes = _several(value, what, type, "exception classes")
    if not all(issubclass(cls, BaseException) for cls in classes):
        raise TypeError(f"{what} takes exception classes, not {value!r}.")
    return classes


def _run_after(value: object, what: str) -> dt.datetime | float | None:
    if value is None:
        return None
    if not isinstance(value, dt.datetime):
        if not isinstance(value, int | float | dt.timedelta):
            raise TypeError(f"{what} must be a datetime, a timedelta or a number of seconds, not {value!r}.")
        return max(seconds(value, what, negative=True), -50 * 365 * conf.DAY)
    if timezone.is_naive(value):
        if django_settings.USE_TZ:
            raise ValueError(f"{what} must have a time zone; see django.utils.timezone.make_aware().")
        value = timezone.make_aware(value, timezone.get_default_timezone())
    if value.year >= 9000:
        raise ValueError(f"{what} must be before the year 9000.")
    return max(value, dt.datetime(1970, 1, 1, tzinfo=dt.UTC)).astimezone(dt.UTC)


def _meta(value: object, what: str) -> dict[str, Any] | None:
    if value is not None and not isinstance(value, dict):
        raise TypeError(f"{what} must be a dict, not {type(value).__name__}.")
    return codec.decode(codec.encode(value, what)) or None


def _on_failure(value: Any, what: str) -> Any:
    if not (value is None or isinstance(value, str) or hasattr(value, "enqueue")):
        raise TypeError(f"{what} must be a job or the name of one, not {value!r}.")
    return value


def _database(value: object, what: str) -> str | None:
    if value is not None and (not isinstance(value, str) or value not in django_settings.DATABASES):
        raise ValueError(
            f"{what} {value!r} is not in DATABASES. {conf.suggest(value, django_settings.DATABASES)}"
        )
    return value


_CLEANERS: dict[str, Callable[[Any, str], Any]] = {
    "name": clean_job_name,
    "aliases": lambda value, what: tuple(
        clean_job_name(n, what) for n in _several(value, what, str, "names")
    ),
    "queue": clean_queue,
    "priority": lambda value, what: conf.whole_number(value, what, -100, 100),
    "max_attempts": conf.whole_number,
    "retry_on": _retry_on,
    "backoff": lambda value, what: value if callable(value) else seconds(value, what, zero=True),
    "timeout": lambda value, what: None if value is None else seconds(value, what),
    "expires": lambda value, what: None if value is None else seconds(value, what),
    "atomic": _flag,
    "takes_context": _flag,
    "on_failure": _on_failure,
    "sensitive": lambda value, what: _several(value, what, str, "parameter names"),
    "archive": _flag,
    "rules": lambda value, what: _several(value, what, Rule, "rules such as Unique() or Concurrency(1)"),
    "run_after": _run_after,
    "meta": _meta,
    "depends_on": lambda value, what: _several(value, what, Handle, "handles, as enqueue() returns them"),
    "database": _database,
}


def clean(given: Mapping[str, Any], allowed: Collection[str], where: str) -> dict[str, Any]:
    cleaned = {}
    for option, value in given.items():
        if option not in allowed:
            raise InvalidJob(f"{where}: {option!r} is not an option. {conf.suggest(option, allowed)}")
        try:
            cleaned[option] = _CLEANERS[option](value, option)
        except (TypeError, ValueError) as error:
            raise InvalidJob(f"{where}: {error}") from None
    return cleaned


def configured() -> dict[str, dict[str, Any]]:
    """`PGJOBS["JOBS"]`, checked, with the most specific pattern last."""
    patterns = {}
    for pattern, given in conf.settings().JOBS.items():
        where = f"PGJOBS['JOBS'][{pattern!r}]"
        if not isinstance(given, Mapping):
            raise InvalidJob(f"{where} must be a dict of options, not {given!r}.")
        patterns[pattern.strip()] = clean(given, POLICY_OPTIONS, where)
    return dict(
        sorted(patterns.items(), key=lambda item: (len(item[0].replace("*", "")), "*" not in item[0]))
    )


def from_settings(name: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pattern, given in configured().items():
        if fnmatch.fnmatchcase(name, pattern):
            options.update(given)
    return options
