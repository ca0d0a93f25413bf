"""Dates and durations as people type them, and as people like to read them."""

import datetime as dt
import re
import time

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.dateparse import parse_duration

from django_pgjobs.durations import LONGEST

LONGEST_TEXT = 100

_UNITS = {
    0.001: "ms millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w wk wks week weeks",
}
_SECONDS = {word: seconds for seconds, words in _UNITS.items() for word in words.split()}
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+),? ?(?:and )?")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}


def _tidy(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"A date or duration has at most {LONGEST_TEXT} characters.")
    return " ".join(text.lower().split())


def _seconds(text: str) -> float | None:
    parts = _PART.findall(text)
    if parts and not _PART.sub("", text) and all(unit in _SECONDS for _, unit in parts):
        total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    elif re.fullmatch(r"p[\d.dthms]*\d[dhms]|\d+:\d\d:\d\d", text):
        try:
            parsed = parse_duration(text.upper())
        except OverflowError:
            parsed = dt.timedelta.max
        if parsed is None:
            return None
        total = parsed.total_seconds()
    else:
        return None
    if total > LONGEST:
        raise ValueError(f"{text!r} is more than 100 years.")
    return total


def duration(text: str) -> dt.timedelta:
    """`2h`, `90 min`, `1h 30m`, `1:30:00`, `PT90M`, or a number of seconds."""
    tidy = _tidy(text)
    seconds = _seconds(f"{tidy}s" if re.fullmatch(_NUMBER, tidy) else tidy)
    if seconds is None:
        raise ValueError(f"{text!r} is not a duration. Write one like 45s, 90 min, 2h or 1d 12h.")
    return dt.timedelta(seconds=seconds)


def moment(text: str, *, future: bool = False, end_of_day: bool = False) -> dt.datetime:
    """A date and perhaps a time, in the current time zone unless it names one; or a duration before now.

    With `future` a duration counts forwards. With `end_of_day` a date alone means the midnight that ends it.
    A bare number is refused: taking 7 for seconds when days were meant would select almost everything.
    """
    tidy = _tidy(text)
    if tidy == "now":
        return timezone.now()
    span = tidy.removeprefix("in ").removesuffix(" ago")
    if ":" not in span and (seconds := _seconds(span)) is not None:
        forwards = tidy.startswith("in ") or (future and not tidy.endswith(" ago"))
        return timezone.now() + dt.timedelta(seconds=seconds if forwards else -seconds)
    try:
        return _calendar_moment(tidy, end_of_day)
    except (ValidationError, OverflowError) as error:
        if getattr(error, "code", None) == "ambiguous_timezone":
            raise ValueError(f"The clocks change at {text!r}. Add an offset, such as +01:00.") from None
        raise ValueError(
            f"{text!r} is not a date or a duration. Write one like 2026-03-31 14:30, 2h or 7 days."
        ) from None


def _calendar_moment(text: str, end_of_day: bool) -> dt.datetime:
    if text in _DAYS:
        text = str(dt.datetime.now(timezone.get_current_timezone()).date() + dt.timedelta(_DAYS[text]))
    text = re.sub(r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-", text.upper())
    text = re.sub(r" ?(UTC|GMT)$", "Z", text)
    try:
        day = forms.DateField().clean(text)
    except ValidationError:
        value: dt.datetime = forms.DateTimeField().clean(text)
    else:
        value = dt.datetime.combine(day + dt.timedelta(end_of_day), dt.time())
        value = timezone.make_aware(value) if settings.USE_TZ else value
    # Raises for a time that the ends of the calendar cannot hold.
    value.astimezone(dt.UTC)
    return value if settings.USE_TZ or timezone.is_naive(value) else timezone.make_naive(value)


def spell(seconds: float) -> str:
    """A duration in its two largest units."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, secs = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (secs, "s")]
    first = next(index for index, (number, _) in enumerate(parts) if number)
    return " ".join(f"{number} {unit}" for number, unit in parts[first : first + 2] if number)


def seconds_since(when: dt.datetime) -> float:
    return time.time() - when.timestamp()


def relative(when: dt.datetime) -> str:
    seconds = seconds_since(when)
    if abs(seconds) < 1:
        return "just now"
    return f"{spell(round(seconds))} ago" if seconds > 0 else f"in {spell(round(-seconds))}"


def exactly(when: dt.datetime) -> str:
    local = timezone.localtime(when) if timezone.is_aware(when) else when
    return f"{local:%Y-%m-%d %H:%M:%S %Z}".strip()
