"""Turning an exception into what is stored, and deciding when to try again."""

import logging
import random
import traceback
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from django_pgjobs import codec
from django_pgjobs.durations import seconds
from django_pgjobs.jobs.options import Policy
from django_pgjobs.store.records import Error

logger = logging.getLogger("django_pgjobs")

LONGEST_MESSAGE = 2000
LONGEST_TRACEBACK = 20_000
MASK = "********"

_stacks: dict[object, str] = {}


def _secret_texts(value: Any) -> Iterator[str]:
    """The ways in which a value may show in a message. Very short ones would only garble it."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _secret_texts(item)
    elif value is not None and not isinstance(value, bool):
        forms = (
            (value, repr(value)[1:-1])
            if isinstance(value, str)
            else (str(value).removeprefix("b'").strip("'"),)
        )
        yield from (form for form in forms if len(form) >= 3)


def _users_frames(frames: TracebackType | None) -> TracebackType | None:
    """Skip the worker's own frames, unless there are no others."""
    rest = frames
    while rest is not None and rest.tb_frame.f_globals.get("__name__", "").startswith("django_pgjobs."):
        rest = rest.tb_next
    return rest or frames


def _format(exception: BaseException) -> str:
    """Formatting a stack takes longer than all the rest of a failed attempt, and failures repeat."""
    frames = _users_frames(exception.__traceback__)
    if (
        frames is None
        or exception.__cause__
        or exception.__context__
        or isinstance(exception, BaseExceptionGroup)
    ):
        return "".join(traceback.format_exception(type(exception), exception, frames))
    places = []
    frame: TracebackType | None = frames
    while frame is not None:
        places.append((frame.tb_frame.f_code, frame.tb_frame.f_code.co_filename, frame.tb_lasti))
        frame = frame.tb_next
    if (stack := _stacks.get(key := tuple(places))) is None:
        if len(_stacks) > 200:
            _stacks.clear()
        stack = _stacks[key] = "".join(traceback.format_tb(frames))
    return f"Traceback (most recent call last):\n{stack}{''.join(traceback.format_exception_only(exception))}"


def _message(exception: BaseException) -> str:
    try:
        return str(exception)
    except Exception:
        return "(its __str__ failed)"


def describe(exception: BaseException, secrets: Any = None) -> Error:
    """`secrets` are values to mask wherever they appear."""
    kind = type(exception)
    message, trace = _message(exception), _format(exception).rstrip()
    for secret in sorted(set(_secret_texts(secrets)), key=len, reverse=True):
        message, trace = message.replace(secret, MASK), trace.replace(secret, MASK)
    return Error(
        codec.storable(f"{kind.__module__}.{kind.__qualname__}", 200),
        codec.storable(message, LONGEST_MESSAGE),
        codec.storable(trace, LONGEST_TRACEBACK),
    )


def backoff(policy: Policy, attempt: int, exception: BaseException) -> float:
    """Seconds until the next attempt, after this one has failed."""
    if isinstance(policy.backoff, float):
        return policy.backoff
    if policy.backoff is not None:
        try:
            return seconds(policy.backoff(attempt, exception), "What backoff returns", zero=True)
        except Exception as error:
            logger.error("A job's backoff function failed, so the default is used: %r", error)
    return float(min(15 * 4 ** min(attempt - 1, 5) * random.uniform(0.9, 1.1), random.uniform(3300, 3600)))
