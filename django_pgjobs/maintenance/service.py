"""What a service is, and what it is given."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

from django_pgjobs.store.maintenance import BoundedCursor


class NeedsTime(Exception):
    """The turn must start again where it holds up no other."""


@dataclasses.dataclass
class Turn:
    """One run of a service. It may be cut short at any moment, and must be safe to repeat."""

    cursor: BoundedCursor
    # JSON, handed on to the next turn, whichever worker takes it.
    state: dict[str, Any]
    stop: threading.Event
    has_time: bool = False
    # Seconds until the next turn, if not the service's usual.
    again_in: float | None = None
    # While a slow turn has this set, the runner calls it with its own cursor every few milliseconds.
    meanwhile: Callable[[BoundedCursor], None] | None = None

    def take_time(self) -> None:
        """Call it before work that may be long."""
        if not self.has_time:
            raise NeedsTime


@dataclasses.dataclass(frozen=True)
class Service:
    name: str
    run: Callable[[Turn], None]
    # Seconds from one turn to the next. Multiples of one another, so that turns are taken together.
    every: float
    # The part of the time that it may spend working. When a turn is slow, the next comes later.
    share: float = 0.05
