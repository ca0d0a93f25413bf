"""Gives back the space that a table took under an old snapshot or a deep backlog.

Vacuum only makes space reusable. A file shrinks from its end, so the jobs that are left there are moved
first; an index shrinks only by being rebuilt. Each step can be interrupted, and blocks nobody.
"""

import logging
import time

from django_pgjobs.maintenance.service import Turn
from django_pgjobs.store import maintenance_tables as store
from django_pgjobs.store.maintenance_tables import PAGE, Table

logger = logging.getLogger("django_pgjobs.maintenance")

MB = 2**20
EVERY = 20
# Never worth shrinking.
SMALL_TABLE = 4 * MB
SMALL_INDEX = 2 * MB
# In seconds: how long a turn moves jobs, waits for snapshots to end, and lets a small index be rebuilt.
MOVING = 20.0
WAITING = 10.0
PATIENCE = 15.0
PAGES_AT_ONCE = 8


class Need:
    """The most room that a table has a use for: for its rows, and for those that pass through it."""

    def __init__(self, turn: Turn, table: Table, passing: int) -> None:
        self.live = store.live_bytes(turn.cursor, table)
        self.table = SMALL_TABLE + 10 * self.live + 600 * passing
        self.index = SMALL_INDEX + 3 * self.live + 100 * passing

    def is_exceeded_by(self, table: Table) -> bool:
        return table.size > self.table or any(i.is_left_over or i.size > self.index for i in table.indexes)


def run(turn: Turn) -> None:
    """The state has each large table's count of inserts at the last turn, and the newest transaction then."""
    large = [table for table in store.tables(turn.cursor) if _is_large(table)]
    if not large:
        turn.state = {}
        return
    before, horizon = turn.state, store.horizon(turn.cursor)
    turn.state = {**before, "inserted": {table.name: table.inserted for table in large}}
    if not horizon.has_passed(before.get("mark", 0)):
        return
    turn.state["mark"] = horizon.newest
    # Counted as a failure until it is seen to have worked.
    failures = before.get("failures", 0)
    turn.state["failures"], turn.again_in = min(failures + 1, 5), EVERY * 2**failures
    is_done = True
    for table in large:
        if table.name in before.get("inserted", {}) and not table.is_being_indexed:
            passing = max(table.inserted - before["inserted"][table.name], 0) / 2 ** max(failures - 1, 0)
            need = Need(turn, table, int(passing))
            if need.is_exceeded_by(table):
                turn.take_time()
                is_done &= not need.is_exceeded_by(_shrink(turn, table, need, failures))
    if is_done:
        turn.state["failures"], turn.again_in = 0, None


def _is_large(table: Table) -> bool:
    return table.size > SMALL_TABLE or any(i.is_left_over or i.size > SMALL_INDEX for i in table.indexes)


def _shrink(turn: Turn, table: Table, need: Need, failures: int) -> Table:
    cursor, before = turn.cursor, _total(table)
    # A rebuild that waits for a snapshot would in turn hold up a migration, so it does not wait long.
    patience = (PATIENCE + before / (20 * MB)) * 2**failures
    for index in table.indexes:
        if index.is_left_over:
            store.drop(cursor, index, patience)
    if table.size > need.table:
        store.vacuum(cursor, table.name, wait=True)
        if table.name == "pgjobs_job":
            _move_jobs(turn, first_page=int(SMALL_TABLE / 2 + 3 * need.live) // PAGE)
        # The second pass takes the pages whose rows were still in use during the first.
        for _ in range(2):
            if _measure(turn, table).size > SMALL_TABLE + 3 * need.live and _outwait_snapshots(turn):
                _truncate(turn, table)
    bloated = [i for i in table.indexes if i.size > need.index and not i.is_left_over]
    if bloated and _outwait_snapshots(turn):
        for index in bloated:
            store.rebuild(cursor, index, patience)
    table = _measure(turn, table)
    if _total(table) < before - MB:
        logger.info("Shrank %s from %.0f MB to %.0f MB", table.name, before / MB, _total(table) / MB)
    return table


def _move_jobs(turn: Turn, first_page: int) -> None:
    give_up_at = time.monotonic() + MOVING
    pages = store.last_job_pages(turn.cursor, first_page, most=50_000)
    for start in range(0, len(pages), PAGES_AT_ONCE):
        started, some = time.monotonic(), pages[start : start + PAGES_AT_ONCE]
        has_room_below = store.vacate(turn.cursor, some) < some[-1]
        if not has_room_below or turn.stop.wait(time.monotonic() - started) or started > give_up_at:
            return


def _truncate(turn: Turn, table: Table) -> None:
    """With someone always waiting, vacuum cuts the file off in short steps.

    On a quiet table it would do so in one, and an enqueue that came just then would wait for all of it.
    """
    turn.meanwhile = lambda cursor: store.knock(cursor, table.name)
    try:
        store.vacuum_and_truncate(turn.cursor, table.name)
    finally:
        turn.meanwhile = None


def _outwait_snapshots(turn: Turn) -> bool:
    """Whether the snapshots that are open now end soon. It takes a moment anyway, for running jobs to end."""
    mark, give_up_at = store.horizon(turn.cursor).newest, time.monotonic() + WAITING
    while not turn.stop.wait(WAITING / 20) and time.monotonic() < give_up_at:
        if store.horizon(turn.cursor).has_passed(mark):
            return True
    return False


def _measure(turn: Turn, table: Table) -> Table:
    return next(found for found in store.tables(turn.cursor) if found.name == table.name)


def _total(table: Table) -> int:
    return table.size + sum(index.size for index in table.indexes)
