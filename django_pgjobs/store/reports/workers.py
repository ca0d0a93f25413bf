"""Which workers there are, and what they hold."""

import datetime as dt
from dataclasses import dataclass

from django.db.models import BooleanField, IntegerField
from django.db.models.expressions import RawSQL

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


_SILENT = "date_part('epoch', statement_timestamp() - heartbeat_at)"
_ALIVE = f"{_SILENT} <= heartbeat_timeout"
_HELD = """pgjobs_claim batch, LATERAL (
    SELECT id, name, started_at FROM pgjobs_job
    WHERE id = ANY (batch.job_ids) AND claim = batch.id OFFSET 0) job"""
_HELD_COUNT = f"(SELECT count(*) FROM {_HELD} WHERE batch.worker_id = pgjobs_worker.id)"


def workers(cursor: Cursor) -> list[WorkerStats]:
    sql = f"""
        SELECT id, hostname, pid,
            CASE WHEN jsonb_typeof(queues) = 'array' THEN ARRAY(SELECT jsonb_array_elements_text(queues)) END,
            ARRAY(SELECT jsonb_array_elements_text(exclude_queues)),
            processes, threads, max_connections, started_at, {_SILENT}, {_ALIVE}, {_HELD_COUNT}
        FROM pgjobs_worker ORDER BY hostname, pid
    """
    return [WorkerStats(*row) for row in rows(cursor, sql)]


def annotations() -> dict[str, RawSQL]:
    """For a queryset of `Worker`."""
    return {"alive": RawSQL(_ALIVE, (), BooleanField()), "held": RawSQL(_HELD_COUNT, (), IntegerField())}


def jobs_of(cursor: Cursor, worker: int, most: int) -> list[tuple[int, str, dt.datetime]]:
    """The id, name and start of the jobs that it has held longest."""
    sql = f"SELECT job.* FROM {_HELD} WHERE batch.worker_id = %s::bigint ORDER BY started_at, job.id LIMIT %s"
    return rows(cursor, sql, worker, most)
