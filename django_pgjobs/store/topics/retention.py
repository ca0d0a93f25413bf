"""What housekeeping may remove."""

from django_pgjobs.store.records import Cursor, one

# Deleting a position leaves a dead row, so it is left to housekeeping and done in bulk.
POSITION_SECONDS = 600


def may_truncate(cursor: Cursor, slot: int, retention: float) -> bool:
    """Whether the partition has events, all of them expired and none unread."""
    return bool(one(cursor, "SELECT pgjobs_events_expired(%s::int, %s::float8)", slot, retention)[0])


def prune_positions(cursor: Cursor, age: float = POSITION_SECONDS) -> int:
    """Delete some superseded positions, and return how many."""
    return int(one(cursor, "SELECT pgjobs_prune_positions(%s::float8, 5000)", age)[0])
