"""Turning an exception into what is stored, and deciding when to try again."""

import logging
import random
import traceback
from collections.abc import Iterator
from typing import Any

from django_pgjobs import codec
from django_pgjobs.durations import seconds
from django_pgjobs.jobs.options import Policy
from django_pgjobs.store.records import Error

logger = logging.getLogger("django_pgjobs")

LONGEST_MESSAGE = 2000
LONGEST_TRACEBACK = 20_000
MASK = "********"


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


def describe(exception: BaseException, secrets: Any = None) -> Error:
    """`secrets` are values to mask wherever they appear."""
    summary = traceback.TracebackException.from_exception(exception, compact=True)
    kind = type(exception)
    message, trace = str(summary), "".join(summary.format())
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
