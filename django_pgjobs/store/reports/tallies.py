"""What workers have done over time. They append tallies, and housekeeping folds the old ones together."""

import datetime as dt
from typing import Any

from django_pgjobs.store.records import Cursor, rows

# Tallies older than the first duration are kept one to each step of the second. Every step divides the next.
# The last holds all of the past, so totals never fall.
TIERS = (
    (dt.timedelta(minutes=1), dt.timedelta(seconds=15)),
    (dt.timedelta(minutes=16), dt.timedelta(minutes=1)),
    (dt.timedelta(minutes=65), dt.timedelta(minutes=30)),
    (dt.timedelta(hours=25), dt.timedelta(hours=4)),
    (dt.timedelta(days=8), dt.timedelta(days=365_000)),
)

_FOLD = """
    WITH old AS (
        SELECT id, count(*) OVER (PARTITION BY date_bin(%(step)s, at, 'epoch'), queue, name, outcome) AS alike
        FROM pgjobs_tally
        WHERE at < date_bin(least(%(step)s, interval '1 day'), statement_timestamp() - %(age)s, 'epoch')),
    gone AS (
        DELETE FROM pgjobs_tally WHERE id = ANY (ARRAY(
            SELECT id FROM pgjobs_tally WHERE id = ANY (ARRAY(SELECT id FROM old WHERE alike > 1))
            FOR UPDATE SKIP LOCKED))
        RETURNING *)
    INSERT INTO pgjobs_tally (at, queue, name, outcome, count, seconds)
    SELECT date_bin(%(step)s, at, 'epoch'), queue, name, outcome, sum(count), sum(seconds)
    FROM gone GROUP BY 1, queue, name, outcome
"""


def compact(cursor: Cursor) -> None:
    """Each fold is one statement, so readers see the same totals before and after. Two may run at once."""
    for age, step in reversed(TIERS):
        cursor.execute(_FOLD, {"age": age, "step": step})


def totals(cursor: Cursor) -> list[tuple[str, str, str, int, float]]:
    """The count and the seconds of each queue, name and outcome, since the first job ran."""
    sql = """
        SELECT queue, name, outcome, sum(count)::bigint, sum(seconds) FROM pgjobs_tally
        GROUP BY queue, name, outcome ORDER BY queue, name, outcome
    """
    return rows(cursor, sql)


def history(cursor: Cursor, step: dt.timedelta, steps: int) -> list[Any]:
    """Oldest first, for each step: its start, and [count, seconds] by outcome. The last is still filling."""
    sql = """
        WITH span AS (
            SELECT newest - %(step)s * (%(steps)s - 1) AS oldest, newest
            FROM date_bin(%(step)s, statement_timestamp(), 'epoch') newest),
        summed AS (
            SELECT date_bin(%(step)s, at, 'epoch') AS start, outcome,
                sum(count) AS count, sum(seconds) AS seconds
            FROM pgjobs_tally WHERE at >= (SELECT oldest FROM span) GROUP BY 1, 2)
        SELECT start, json_object_agg(outcome, ARRAY[count, seconds]) FILTER (WHERE outcome IS NOT NULL)::text
        FROM span, generate_series(oldest, newest, make_interval(secs => %(seconds)s)) start
            LEFT JOIN summed USING (start)
        GROUP BY start ORDER BY start
    """
    cursor.execute(sql, {"step": step, "steps": steps, "seconds": step.total_seconds()})
    return list(cursor.fetchall())
