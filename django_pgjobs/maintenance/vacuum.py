"""Vacuums the tables that churn, sooner than autovacuum would, and only when that can achieve something."""

from django_pgjobs.maintenance.service import Turn
from django_pgjobs.store import maintenance_tables as store

# A vacuum reads every index, so waiting for a share of the rows to die keeps its cost per job constant.
DEAD_ROWS = 500
DEAD_SHARE = 0.2


def run(turn: Turn) -> None:
    """The state has, for each table, the newest transaction when it was last vacuumed."""
    due = [t.name for t in store.tables(turn.cursor) if t.dead >= DEAD_ROWS + DEAD_SHARE * t.live]
    if not due:
        return
    horizon = store.horizon(turn.cursor)
    for name in due:
        # While a snapshot from before the last vacuum is open, another would remove little or nothing.
        if horizon.has_passed(turn.state.get(name, 0)):
            turn.take_time()
            turn.state[name] = horizon.newest
            store.vacuum(turn.cursor, name)
