"""What to do about a batch that failed: try it again, halve it, or give up on its one event."""

import dataclasses
import enum

import msgspec

from django_pgjobs.store.topics.consume import Trouble

# An event has killed its process this often, the later times with no other failing batch beside it.
MOST_LOSSES = 3
# A dropped connection or a serialization failure is rarely the event's doing.
MOST_DROPS = 10
# After this many dead events in a row the fault is probably not theirs, so the next are given time.
DEATHS_BEFORE_PAUSING = 2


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
    after = msgspec.structs.replace(before, failures=failures, losses=0)
    if size > 1:
        if cause is Cause.RAISED and not searching and failures < max_attempts:
            return Retry(after, backs_off=True)
        return Retry(Trouble(cap=(size + 1) // 2, cap_until=reach, deaths=before.deaths))
    if lost:
        most = MOST_LOSSES if cause is Cause.DIED else MOST_DROPS
        return Retry(Trouble(failures, losses, 1, reach, before.deaths)) if losses < most else None
    if cause is Cause.ABORTED or failures >= max_attempts:
        return None
    return Retry(after, backs_off=not searching or before.deaths >= DEATHS_BEFORE_PAUSING)
