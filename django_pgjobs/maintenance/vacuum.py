"""Vacuums the tables that churn, sooner than autovacuum would, and only when that can achieve something."""

from django_pgjobs.maintenance.service import Service, Turn
from django_pgjobs.store import maintenance_tables as store

# A vacuum reads every index, so waiting for a share of the rows to die keeps its cost per job constant.
DEAD_ROWS = 500
DEAD_SHARE = 0.2


def service(table: str) -> Service:
    """Each table has its own, so that none waits for the vacuum of another."""

    def run(turn: Turn) -> None:
        """The state has the newest transaction when the table was last vacuumed."""
        live, dead = store.row_counts(turn.cursor, table)
        if dead < DEAD_ROWS + DEAD_SHARE * live:
            return
        horizon = store.horizon(turn.cursor)
        # While a snapshot from before the last vacuum is open, another would remove little or nothing.
        if horizon.has_passed(turn.state.get("mark", 0)):
            turn.take_time()
            turn.state["mark"] = horizon.newest
            store.vacuum(turn.cursor, table, wait=False)

    # It throttles itself. A longer rest would only leave more for the next.
    return Service(f"vacuum {table}", run, every=10 if table == "pgjobs_job" else 20, share=1)
