"""Services for jobs that no claim will come to: those that wait on a rule, and those that expire unserved."""

from django_pgjobs.maintenance.service import Turn
from django_pgjobs.store import maintenance as store
from django_pgjobs.store import outcomes

# A page of keys stays locked until its statement ends, so pages are short.
KEYS = 100
JOBS = 1000
KEY_IDLE_SECONDS = 60


def sweep(turn: Turn) -> None:
    _go_on_from(turn, store.sweep(turn.cursor, turn.state.get("after", ""), KEYS))


def forget_keys(turn: Turn) -> None:
    _go_on_from(turn, store.forget_keys(turn.cursor, turn.state.get("after", ""), 5 * KEYS, KEY_IDLE_SECONDS))


def _go_on_from(turn: Turn, key: str | None) -> None:
    turn.state, turn.again_in = ({}, None) if key is None else ({"after": key}, 0)


def expire(turn: Turn) -> None:
    ended, keys = store.expire(turn.cursor, JOBS)
    outcomes.wake(turn.cursor, keys)
    if ended == JOBS:
        turn.again_in = 0
