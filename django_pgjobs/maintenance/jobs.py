"""Services for jobs that no claim will come to: those that wait on a rule, and those that expire unserved."""

from django_pgjobs.maintenance.service import Turn
from django_pgjobs.store import maintenance as store
from django_pgjobs.store import outcomes

# How many keys or jobs one turn takes. If there are more, the next follows as soon as its share allows.
PAGE = 1000
KEY_IDLE_SECONDS = 60


def sweep(turn: Turn) -> None:
    _go_on_from(turn, store.sweep(turn.cursor, turn.state.get("after", ""), PAGE))


def sweep_dependencies(turn: Turn) -> None:
    _go_on_from(turn, store.sweep_dependencies(turn.cursor, turn.state.get("after", 0), PAGE))


def forget_keys(turn: Turn) -> None:
    # An enqueue may be waiting for one of the keys that this locks.
    most = PAGE // 4
    _go_on_from(turn, store.forget_keys(turn.cursor, turn.state.get("after", ""), most, KEY_IDLE_SECONDS))


def _go_on_from(turn: Turn, last: str | int | None) -> None:
    turn.state, turn.again_in = ({}, None) if last is None else ({"after": last}, 0)


def expire(turn: Turn) -> None:
    ended, keys = store.expire(turn.cursor, PAGE)
    outcomes.wake(turn.cursor, keys)
    if ended == PAGE:
        turn.again_in = 0
