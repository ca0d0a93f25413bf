"""Which workers there are, and what they hold."""

import datetime as dt
from dataclasses import dataclass

from django_pgjobs.store.records import UNROUTED, Cursor, rows


@dataclass(frozen=True)
class WorkerStats:
    id: int
    hostname: str
    pid: int
    # None serves every queue.
    queues: list[str] | None
    exclude_queues: list[str]
    processes: int
    threads: int
    max_connections: int
    started_at: dt.datetime
    silent_seconds: float
    alive: bool
    running: int

    def serves(self, queue: str) -> bool:
        named = (self.queues is None or queue in self.queues) and queue not in self.exclude_queues
        return self.alive and (named or queue == UNROUTED)


def workers(cursor: Cursor) -> list[WorkerStats]:
    sql = """
        SELECT id, hostname, pid,
            CASE WHEN jsonb_typeof(queues) = 'array' THEN ARRAY(SELECT jsonb_array_elements_text(queues)) END,
            ARRAY(SELECT jsonb_array_elements_text(exclude_queues)),
            processes, threads, max_connections, started_at, silent, silent <= heartbeat_timeout,
            (SELECT count(*) FROM pgjobs_claim batch, LATERAL (
                SELECT FROM pgjobs_job WHERE id = ANY (batch.job_ids) AND claim = batch.id OFFSET 0) job
             WHERE batch.worker_id = worker.id)
        FROM pgjobs_worker worker, date_part('epoch', statement_timestamp() - heartbeat_at) silent
        ORDER BY hostname, pid
    """
    return [WorkerStats(*row) for row in rows(cursor, sql)]
