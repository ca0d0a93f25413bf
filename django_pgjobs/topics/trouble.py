"""What to do about a batch that failed: try it again, halve it, or give up on its one event."""

import dataclasses
import enum

from django_pgjobs.store.topics.consume import Trouble

# An event has killed its process this often, the later times with no other failing batch beside it.
MOST_LOSSES = 3
# A dropped connection is rarely the event's doing.
MOST_DROPS = 10


class Cause(enum.Enum):
    RAISED = enum.auto()
    TIMED_OUT = enum.auto()
    # Trying again is no use.
    ABORTED = enum.auto()
    DIED = enum.auto()
    DROPPED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Retry:
    trouble: Trouble
    backs_off: bool = False


def next_step(before: Trouble, cause: Cause, size: int, reach: int, max_attempts: int) -> Retry | None:
    """None means that the batch is one event, and it is to become a dead job."""
    lost = cause in {Cause.DIED, Cause.DROPPED}
    failures, losses = before.failures + (not lost), before.losses + lost
    searching = before.cap is not None
    cap_until = before.cap_until or reach
    if size > 1:
        if cause is Cause.RAISED and not searching and failures < max_attempts:
            return Retry(Trouble(failures), backs_off=True)
        return Retry(Trouble(cap=(size + 1) // 2, cap_until=cap_until))
    if lost:
        most = MOST_LOSSES if cause is Cause.DIED else MOST_DROPS
        return Retry(Trouble(failures, losses, 1, cap_until)) if losses < most else None
    if cause is Cause.ABORTED or failures >= max_attempts:
        return None
    return Retry(Trouble(failures, 0, before.cap, before.cap_until), backs_off=not searching)
