"""What `store.lookup` leaves out about one job, because only operators ask."""

import datetime as dt
from typing import NamedTuple

from django_pgjobs.store.records import Cursor, one, rows


class Hold(NamedTuple):
    waiting_for: str | None = None
    expires_at: dt.datetime | None = None
    cancel_requested: bool | None = None
    worker_id: int | None = None
    is_due: bool = False
    rules: str | None = None


def hold(cursor: Cursor, job_id: int) -> Hold:
    sql = """
        SELECT waiting_for, expires_at, cancel_requested,
            (SELECT worker_id FROM pgjobs_claim WHERE id = claim),
            run_at <= statement_timestamp(), rules::text
        FROM pgjobs_job WHERE id = %s::bigint
    """
    return Hold(*one(cursor, sql, job_id) or ())


def successor(cursor: Cursor, job_id: int) -> int | None:
    row = one(
        cursor, "SELECT (options ->> 'rerun_as')::bigint FROM pgjobs_archive WHERE id = %s::bigint", job_id
    )
    return row[0] if row else None


def key_holders(cursor: Cursor, key: str) -> list[int]:
    """A few of the jobs that are running under a rule's key, or else the first in its line."""
    sql = """
        SELECT id FROM pgjobs_key_state(%s) state, LATERAL (
            SELECT key::bigint AS id FROM jsonb_each(state -> 'running')
            WHERE (SELECT claim FROM pgjobs_job WHERE id = key::bigint) = value::bigint
            UNION SELECT (state #>> '{line, first}')::bigint) holder
        WHERE id IS NOT NULL ORDER BY id LIMIT 5
    """
    return [job_id for (job_id,) in rows(cursor, sql, key)]
