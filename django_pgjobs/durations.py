"""Durations are given as seconds or as a `timedelta`."""

from datetime import timedelta
from typing import TypeAlias

Duration: TypeAlias = float | timedelta

LONGEST = timedelta(days=36_500).total_seconds()


def seconds(value: object, what: str, *, zero: bool = False, negative: bool = False) -> float:
    """Return `value` in seconds, or raise an error that names `what`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number of seconds or a timedelta, not {value!r}.")
    if not abs(value) <= LONGEST:
        raise ValueError(f"{what} must be finite and at most 100 years, not {value!r} seconds.")
    if not negative and (value < 0 or (value == 0 and not zero)):
        raise ValueError(f"{what} must be {'zero or more' if zero else 'more than zero'}, not {value!r}.")
    return float(value)
