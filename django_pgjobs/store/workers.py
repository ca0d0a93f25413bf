"""Heartbeats, and taking jobs back from processes that are gone."""

import random
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from django_pgjobs.store import outcomes
from django_pgjobs.store.records import Cursor, Error, Outcome, as_array, as_json, one, rows

# After this many losses a job runs in a process of its own, where a crash can only be its fault.
LOSSES_BEFORE_ISOLATION = 2
# After this many it is blamed even for a death that may have been another's doing.
MOST_LOSSES = 10


def register(cursor: Cursor, worker: Mapping[str, object]) -> None:
    columns = (
        "id, hostname, pid, queues, exclude_queues, processes, threads, max_connections, heartbeat_timeout"
    )
    cursor.execute(
        f"INSERT INTO pgjobs_worker ({columns})"
        f" SELECT {columns} FROM json_populate_record(NULL::pgjobs_worker, %s::json)"
        " ON CONFLICT (id) DO UPDATE SET heartbeat_at = excluded.heartbeat_at",
        [as_json(worker)],
    )


def heartbeat(cursor: Cursor, worker: int) -> bool:
    """False if the others have given this worker up for dead."""
    sql = "UPDATE pgjobs_worker SET heartbeat_at = statement_timestamp() WHERE id = %s::bigint RETURNING true"
    return one(cursor, sql, worker) is not None


def deregister(cursor: Cursor, worker: int) -> None:
    cursor.execute("DELETE FROM pgjobs_worker WHERE id = %s::bigint", [worker])


def listen(cursor: Cursor) -> None:
    """To the channel of `pgjobs_wake_workers()`."""
    cursor.execute("LISTEN pgjobs")


def claims_of(cursor: Cursor, worker: int, process: int) -> list[int]:
    sql = "SELECT id FROM pgjobs_claim WHERE worker_id = %s::bigint AND process = %s::int"
    return [token for (token,) in rows(cursor, sql, worker, process)]


def claims_by_process(
    cursor: Cursor, owners: Collection[tuple[int, int]]
) -> dict[tuple[int, int], list[int]]:
    """The claims of several processes, each given as its worker and its number."""
    sql = """
        SELECT worker, number, array_agg(id) FROM unnest(%s::bigint[], %s::int[]) owner (worker, number),
            LATERAL (SELECT id FROM pgjobs_claim WHERE worker_id = worker AND process = number OFFSET 0) claim
        GROUP BY worker, number
    """
    found = rows(cursor, sql, *map(as_array, zip(*owners, strict=True))) if owners else []
    return {(worker, number): tokens for worker, number, tokens in found}


def reap(cursor: Cursor, reachable_for: float) -> int:
    """Delete workers that stayed silent for their whole timeout while the database could be reached."""
    sql = """
        DELETE FROM pgjobs_worker WHERE id IN (
            SELECT id FROM pgjobs_worker
            WHERE heartbeat_timeout < least(%s::float8, date_part('epoch', statement_timestamp() - greatest(
                heartbeat_at, pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())))
            FOR UPDATE SKIP LOCKED)
        RETURNING id
    """
    return len(rows(cursor, sql, reachable_for))


def orphaned_claims(cursor: Cursor) -> list[list[int]]:
    """The claims of each worker that no longer exists. This reads the whole table, dead rows included."""
    sql = """
        SELECT array_agg(id) FROM pgjobs_claim
        WHERE NOT EXISTS (SELECT FROM pgjobs_worker WHERE id = worker_id) GROUP BY worker_id
    """
    return [tokens for (tokens,) in rows(cursor, sql)]


def release(
    cursor: Cursor,
    tokens: Collection[int],
    reason: str = "",
    *,
    suspects: Container[int] | None = (),
    overdue: Container[int] = (),
) -> int:
    """Give back what these claims still hold, spending no attempt, and return how many jobs that was.

    The loss is held against `suspects`, or against all of them (None) when a whole worker has died.
    The `overdue` were killed for their timeout. Locked rows, and their claims, are left for the next call.
    """
    if not tokens:
        return 0
    held = outcomes.held(cursor, tokens)
    isolated = sum(job.lost >= LOSSES_BEFORE_ISOLATION for job in held) if suspects is None else 0
    given = []
    for job in held:
        outcome = Outcome(job.id, job.token, "pending", spent=False)
        if job.id in overdue:
            outcome.options = {"verdict": "timeout"}
        elif suspects is None or job.id in suspects:
            # An isolated job can still take its whole container down, by running it out of memory.
            # If several were isolated there, they come back at different times to show which it is.
            if job.lost >= (LOSSES_BEFORE_ISOLATION if isolated == 1 else MOST_LOSSES):
                outcome.options = {"verdict": "crash"}
            else:
                outcome.options = {"lost": job.lost + 1}
                outcome.error = Error("django_pgjobs.exceptions.WorkerLost", reason)
                if isolated > 1 and job.lost >= LOSSES_BEFORE_ISOLATION:
                    outcome.delay = random.uniform(0, 2**job.lost)
        given.append(outcome)
    busy, keys = outcomes.record(cursor, given) if given else ([], [])
    outcomes.wake(cursor, keys)
    forget_claims(cursor, set(tokens) - {outcome.token for outcome in busy})
    return len(given) - len(busy)


def forget_claims(cursor: Cursor, tokens: Iterable[int]) -> None:
    cursor.execute("DELETE FROM pgjobs_claim WHERE id = ANY (%s::bigint[])", [as_array(tokens)])


def anything_running(cursor: Cursor, queues: Sequence[str] | None, excluded: Sequence[str]) -> bool:
    sql = """
        SELECT FROM pgjobs_claim batch, unnest(batch.job_ids) job_id
        WHERE (SELECT claim = batch.id AND (queue = '' OR (queue = ANY (%s::text[])) IS NOT FALSE)
                      AND queue <> ALL (%s::text[])
               FROM pgjobs_job WHERE id = job_id)
        LIMIT 1
    """
    return one(cursor, sql, None if queues is None else list(queues), list(excluded)) is not None


def add_tallies(cursor: Cursor, tallies: Iterable[tuple[str, str, str, int, float]]) -> None:
    cursor.execute(
        "INSERT INTO pgjobs_tally (queue, name, outcome, count, seconds)"
        " SELECT t ->> 0, t ->> 1, t ->> 2, (t -> 3)::bigint, (t -> 4)::float8"
        " FROM jsonb_array_elements(%s::jsonb) t",
        [as_json(list(tallies))],
    )
