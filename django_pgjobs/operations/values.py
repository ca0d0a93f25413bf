"""Arguments and results that an operator types or reads. SQL can store what this code cannot decode."""

import pprint
from typing import Any

from django_pgjobs import codec
from django_pgjobs.jobs.failures import MASK
from django_pgjobs.store.records import as_json

LONGEST_SHOWN = 20_000


def printed(value: Any) -> str:
    """As Python would print it, cut to a length that a page can hold."""
    text = repr(value)
    if len(text) > LONGEST_SHOWN:
        return f"{text[:LONGEST_SHOWN]} … and {len(text) - LONGEST_SHOWN:,} more characters"
    return pprint.pformat(value, width=100, sort_dicts=False)


def readable(stored: Any) -> str:
    """A value in its stored form, printed as the job gets it."""
    try:
        return MASK if stored == MASK else printed(codec.decode(as_json(stored)))
    except (RecursionError, ValueError):
        return as_json(stored)[:LONGEST_SHOWN]
