"""What housekeeping may remove."""

from django_pgjobs.store.maintenance import Ring
from django_pgjobs.store.records import Cursor, one

EVENTS = Ring("pgjobs_event", "pgjobs_events_needed({slot}, {cutoff})")

# Deleting a position leaves a dead row, so it is left to housekeeping and done in bulk.
POSITION_SECONDS = 600


def prune_positions(cursor: Cursor, most: int, age: float = POSITION_SECONDS) -> int:
    """Delete some superseded positions, and return how many."""
    return int(one(cursor, "SELECT pgjobs_prune_positions(%s::float8, %s::int)", age, most)[0])
