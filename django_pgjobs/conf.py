"""The `PGJOBS` setting: its keys, their defaults and their validation."""

import dataclasses
import difflib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from django_pgjobs.durations import seconds

DAY = 24 * 3600.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """One field per key of `PGJOBS`. Fields of type `float` are durations."""

    JOBS: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    MIDDLEWARE: Sequence[str] = ()
    # Limits on one job's arguments, one result or one event.
    MAX_VALUE_BYTES: int = 16 * 1024 * 1024
    MAX_VALUE_DEPTH: int = 100
    ARCHIVE_RETENTION: float = 7 * DAY
    EVENT_RETENTION: float = 7 * DAY
    # How long a worker may be silent before others take its jobs.
    HEARTBEAT_TIMEOUT: float = 45.0
    # How long a job has to yield after `JobTimeout`, or to notice `context.cancelled`.
    TIMEOUT_GRACE: float = 5.0
    # How long a job that no worker understands is put off before it ends dead.
    UNKNOWN_JOB_GRACE: float = 3 * DAY
    # How many `async def` jobs one process runs at once.
    ASYNC_JOBS: int = 1000
    # For an alias behind a transaction pooler, an alias that reaches the same database directly.
    DIRECT_DATABASES: Mapping[str, str] = dataclasses.field(default_factory=dict)


def suggest(word: object, known: Iterable[str]) -> str:
    """Finish an error message about an unknown word."""
    by_folded = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(str(word).strip().lower(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {', '.join(sorted(by_folded.values()))}."


def whole_number(value: object, what: str, low: int = 1, high: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be a whole number, not {value!r}.")
    if not low <= value <= high:
        raise ValueError(f"{what} must be from {low} to {high}, not {value}.")
    return int(value)


def _clean(key: str, value: Any) -> Any:
    defaults = vars(Settings())
    what = f"PGJOBS[{key!r}]"
    match defaults.get(key):
        case None:
            raise ValueError(f"{what} is not a setting. {suggest(key, defaults)}")
        case float():
            return seconds(value, what)
        case int():
            # Deeper values would exhaust Python's stack, and larger ones PostgreSQL's.
            return whole_number(value, what, high=250 if key == "MAX_VALUE_DEPTH" else 200 * 1024 * 1024)
        case dict() if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
            raise TypeError(f"{what} must be a dict with strings as keys, not {value!r}.")
        case tuple() if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise TypeError(f"{what} must be a list of dotted paths, not {value!r}.")
    return value


@functools.cache
def settings() -> Settings:
    given = getattr(django_settings, "PGJOBS", {})
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"PGJOBS must be a dict, not {given!r}.")
    try:
        return Settings(**{key: _clean(key, value) for key, value in given.items()})
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(str(error)) from None


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting == "PGJOBS":
        settings.cache_clear()
