"""How many jobs each queue holds, and which errors they have."""

import datetime as dt
from collections.abc import Iterator
from typing import Any, NamedTuple

from django_pgjobs.store.records import Cursor, one, rows

# A job table of up to this many pages is read whole. Of a larger one, about this many are the sample.
SAMPLE_PAGES = 2000
# Counts in a larger table are still exact up to this, and the lanes share four times as much between them.
EXACT_UP_TO = 10_000

RUNNING_IDS = "SELECT unnest(job_ids) FROM pgjobs_claim"

# One step of the index for each lane, however deep it is.
_LANES = """
    WITH RECURSIVE lane AS (
        (SELECT queue, priority FROM pgjobs_job WHERE waiting_for IS NULL ORDER BY queue, priority LIMIT 1)
        UNION ALL
        SELECT next.* FROM lane, LATERAL (
            SELECT queue, priority FROM pgjobs_job
            WHERE (queue, priority) > (lane.queue, lane.priority) AND waiting_for IS NULL
            ORDER BY queue, priority LIMIT 1) next)
"""
_IN_LANE = "FROM pgjobs_job WHERE queue = lane.queue AND priority = lane.priority AND waiting_for IS NULL"

_STATES = ("due", "scheduled", "waiting", "running", "retrying")
_SCAN = """
    SELECT queue,
        count(*) FILTER (WHERE claim IS NULL AND waiting_for IS NULL AND run_at <= statement_timestamp()),
        count(*) FILTER (WHERE status = 'pending' AND run_at > statement_timestamp()),
        count(*) FILTER (WHERE status = 'waiting'),
        count(*) FILTER (WHERE status = 'running'),
        count(*) FILTER (WHERE status = 'retrying')
    FROM pgjobs_job TABLESAMPLE SYSTEM (%s::float4) REPEATABLE (0) GROUP BY queue
"""

# Rows of (queue, state, count, whether counting stopped early).
_COUNT_BY_INDEX = f"""
    {_LANES},
    share AS (SELECT least(%(most)s, greatest(200, 4 * %(most)s / greatest(count(*), 1))) AS most FROM lane),
    waiting AS (
        SELECT queue FROM pgjobs_job WHERE waiting_for IS NOT NULL ORDER BY waiting_for LIMIT %(most)s),
    failed AS (SELECT queue, status FROM pgjobs_job WHERE error_type IS NOT NULL ORDER BY id LIMIT %(most)s)
    SELECT queue, 'due', sum(n)::bigint, bool_or(n = most) FROM lane, share, LATERAL (
        SELECT count(*) AS n FROM (
            SELECT {_IN_LANE} AND run_at <= statement_timestamp() AND claim IS NULL
            ORDER BY run_at LIMIT most) found) counted
    GROUP BY queue
    UNION ALL
    SELECT queue, 'scheduled', sum(n)::bigint, bool_or(seen = most) FROM lane, share, LATERAL (
        SELECT count(*) AS seen, count(*) FILTER (WHERE status = 'pending') AS n FROM (
            SELECT status {_IN_LANE} AND run_at > statement_timestamp()
            ORDER BY run_at LIMIT most) found) counted
    GROUP BY queue
    UNION ALL
    SELECT queue, 'running', count(*), false FROM pgjobs_job
    WHERE id = ANY (ARRAY({RUNNING_IDS})) AND claim IS NOT NULL GROUP BY queue
    UNION ALL
    SELECT queue, 'waiting', count(*), (SELECT count(*) FROM waiting) = %(most)s FROM waiting GROUP BY queue
    UNION ALL
    SELECT queue, 'retrying', count(*) FILTER (WHERE status = 'retrying'),
        (SELECT count(*) FROM failed) = %(most)s
    FROM failed GROUP BY queue
"""


class Count(NamedTuple):
    queue: str
    state: str
    jobs: int
    estimated: bool


class ErrorGroup(NamedTuple):
    name: str
    error_type: str | None
    jobs: int
    last_at: dt.datetime | None
    message: str | None


def _scan(cursor: Cursor, share: float) -> Iterator[Count]:
    for queue, *numbers in rows(cursor, _SCAN, share * 100):
        for state, number in zip(_STATES, numbers, strict=True):
            yield Count(queue, state, round(number / share), share < 1)


def open_jobs(cursor: Cursor, *, exact: bool) -> list[Count]:
    """Unless `exact`, the large counts of a large table come from a sample."""
    (pages,) = one(cursor, "SELECT pg_relation_size('pgjobs_job') / current_setting('block_size')::int")
    if exact or pages <= SAMPLE_PAGES:
        return list(_scan(cursor, 1))
    cursor.execute(_COUNT_BY_INDEX, {"most": EXACT_UP_TO})
    counts = {(row[0], row[1]): Count(*row) for row in cursor.fetchall()}
    if any(count.estimated for count in counts.values()):
        for guess in _scan(cursor, SAMPLE_PAGES / pages):
            known = counts.get((guess.queue, guess.state))
            if guess.jobs and (known is None or (known.estimated and guess.jobs > known.jobs)):
                counts[guess.queue, guess.state] = guess
    return list(counts.values())


def dead_jobs(cursor: Cursor) -> list[Count]:
    return [
        Count(queue, "dead", jobs, False)
        for queue, jobs in rows(cursor, "SELECT queue, count(*) FROM pgjobs_dead GROUP BY queue")
    ]


def oldest_due(cursor: Cursor) -> dict[str, float]:
    """For each queue, how many seconds ago its oldest unclaimed job became due."""
    sql = f"""
        {_LANES}
        SELECT queue, date_part('epoch', statement_timestamp() - min(run_at)) FROM lane, LATERAL (
            SELECT run_at {_IN_LANE} AND claim IS NULL AND run_at <= statement_timestamp()
            ORDER BY run_at LIMIT 1) head
        GROUP BY queue
    """
    return dict(rows(cursor, sql))


def paused(cursor: Cursor) -> set[str]:
    return {name for (name,) in rows(cursor, "SELECT name FROM pgjobs_queue")}


def recent_queues(cursor: Cursor) -> set[str]:
    """Those that ran a job in the last day, so that an empty queue is reported as such."""
    sql = """
        SELECT DISTINCT queue FROM pgjobs_tally
        WHERE at > statement_timestamp() - interval '1 day' AND queue <> ''
    """
    return {name for (name,) in rows(cursor, sql)}


def _distinct(table: str, column: str) -> str:
    """The values of an index's first column, in one step each."""
    return f"""
        WITH RECURSIVE step AS (
            SELECT min({column}) AS value FROM {table}
            UNION ALL
            SELECT (SELECT min({column}) FROM {table} WHERE {column} > value)
            FROM step WHERE value IS NOT NULL)
        SELECT value FROM step WHERE value IS NOT NULL
    """


def names_in_use(cursor: Cursor) -> list[tuple[str | None, str | None]]:
    """Pairs of a queue and a job's name, either of which may be missing, without reading any table whole."""
    sql = f"""
        {_LANES}
        SELECT queue, name FROM lane, LATERAL (SELECT name {_IN_LANE} ORDER BY run_at LIMIT 100) head
        UNION SELECT name, NULL FROM pgjobs_queue
        UNION SELECT queue, nullif(name, '') FROM pgjobs_tally
        UNION SELECT NULL, value FROM ({_distinct("pgjobs_dead", "name")}) dead
        UNION (SELECT queue, name FROM pgjobs_dead ORDER BY finished_at DESC LIMIT 500)
        UNION (SELECT queue, name FROM pgjobs_archive ORDER BY finished_at DESC LIMIT 500)
    """
    return rows(cursor, sql)


def next_in_line(cursor: Cursor) -> list[tuple[str, str | None]]:
    """The names, with the modules, of the jobs at the head of each lane."""
    sql = f"""
        {_LANES}
        SELECT DISTINCT name, options ->> 'module'
        FROM lane, LATERAL (SELECT name, options {_IN_LANE} ORDER BY run_at LIMIT 200) head
        ORDER BY name LIMIT 200
    """
    return rows(cursor, sql)


def dead_groups(cursor: Cursor, most: int) -> list[ErrorGroup]:
    sql = """
        SELECT name, error_type, jobs, last_at, (
            SELECT error_message FROM pgjobs_dead
            WHERE name = cause.name AND error_type = cause.error_type AND finished_at = last_at LIMIT 1)
        FROM (SELECT name, error_type, count(*) AS jobs, max(finished_at) AS last_at FROM pgjobs_dead
              GROUP BY name, error_type ORDER BY jobs DESC, name LIMIT %s) cause
    """
    return [ErrorGroup(*row) for row in rows(cursor, sql, most)]


_NEWEST_FAILED = "(SELECT * FROM pgjobs_job WHERE error_type IS NOT NULL ORDER BY id DESC LIMIT %s) failed"


def retrying_groups(cursor: Cursor, most: int) -> list[ErrorGroup]:
    """Among the newest `EXACT_UP_TO` jobs that have an error."""
    sql = f"""
        SELECT name, error_type, jobs, last_at, (SELECT error_message FROM pgjobs_job WHERE id = newest)
        FROM (SELECT name, error_type, count(*) AS jobs, max(started_at) AS last_at, max(id) AS newest
              FROM {_NEWEST_FAILED} WHERE status = 'retrying'
              GROUP BY name, error_type ORDER BY jobs DESC, name LIMIT %s) cause
    """
    return [ErrorGroup(*row) for row in rows(cursor, sql, EXACT_UP_TO, most)]


def put_off(cursor: Cursor) -> list[Any]:
    """The name and number of jobs that workers did not understand, with one of their reasons."""
    sql = f"""
        SELECT name, count(*), max(error_message) FROM {_NEWEST_FAILED}
        WHERE options ? 'put_off_for' AND error_type LIKE '%%.UnknownJob' AND claim IS NULL
        GROUP BY name ORDER BY 2 DESC LIMIT 20
    """
    return rows(cursor, sql, EXACT_UP_TO)
