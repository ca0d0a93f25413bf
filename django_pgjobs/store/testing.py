"""What only the test helpers do to the queue."""

from collections.abc import Iterable, Sequence

from django_pgjobs.store import control
from django_pgjobs.store.records import Cursor, as_array, one, rows

_NEXT_IN_TIME = """
    SELECT id, run_at > statement_timestamp() FROM pgjobs_job
    WHERE claim IS NULL AND waiting_for IS NULL AND queue NOT IN (SELECT name FROM pgjobs_queue)
      AND coalesce(queue = ANY (%s::text[]), true) AND coalesce(id = ANY (%s::bigint[]), true)
    ORDER BY run_at, id LIMIT %s
"""

# The claim would put the job off again if its rates still remembered their starts.
_FORGET_STARTS = """
    SELECT pgjobs_save_key(key, pgjobs_key_state(key) - 'starts')
    FROM pgjobs_job, jsonb_to_recordset(rules) rule (kind text, key text)
    WHERE id = %s AND kind = 'rate'
"""


def bring_forward(cursor: Cursor, queues: Sequence[str] | None, ids: Iterable[int] | None, most: int) -> bool:
    """Make the next jobs that only wait for their time due now, in turn. Returns False if there is none."""
    found = rows(cursor, _NEXT_IN_TIME, queues, None if ids is None else as_array(ids), most)
    for job_id, is_later in found:
        if is_later:
            cursor.execute(_FORGET_STARTS, [job_id])
            control.run_now(cursor, [job_id])
    return bool(found)


def newest_id(cursor: Cursor) -> int:
    return int(one(cursor, "SELECT coalesce(max(id), 0) FROM pgjobs_job")[0])


def allow_idling(cursor: Cursor) -> None:
    """An atomic job limits how long its transaction may idle. That must not outlast it in a test's."""
    cursor.execute("SET LOCAL idle_in_transaction_session_timeout TO DEFAULT")
