"""What workers have been doing: throughput over time, and the most common errors."""

import datetime as dt
import json
from dataclasses import dataclass

from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.reports import counts, reading, tallies

# For each period, how many steps it has. They are as long as the tallies of that age are kept.
PERIODS = {
    "15 minutes": (tallies.TIERS[0][1], 60),
    "hour": (tallies.TIERS[1][1], 60),
    "day": (tallies.TIERS[2][1], 48),
    "week": (tallies.TIERS[3][1], 42),
}


@dataclass(frozen=True)
class Step:
    start: dt.datetime
    succeeded: int
    # Attempts that failed with another to come, and those that ended the job.
    retrying: int
    dead: int
    # Jobs that workers took, and the seconds for which they had been due, in all.
    claimed: int
    waited: float


def history(period: str, database: str | None = None) -> list[Step]:
    with reading(connection_for(database)) as cursor:
        found = tallies.history(cursor, *PERIODS[period])
    steps = []
    for start, text in found:
        by_outcome = json.loads(text or "{}")
        numbers = [by_outcome.get(name, (0, 0)) for name in ("succeeded", "retrying", "dead", "claimed")]
        succeeded, retrying, dead, claimed = (int(count) for count, _ in numbers)
        steps.append(Step(start, succeeded, retrying, dead, claimed, numbers[-1][1]))
    return steps


def common_errors(status: str, most: int, database: str | None = None) -> list[counts.ErrorGroup]:
    """Dead or retrying jobs by name and exception, the largest group first."""
    with reading(connection_for(database), by_index=True) as cursor:
        return {"dead": counts.dead_groups, "retrying": counts.retrying_groups}[status](cursor, most)
