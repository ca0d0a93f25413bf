"""The state of every queue and worker."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django_pgjobs.models import Worker
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.reports import counts, reading
from django_pgjobs.store.reports.workers import WorkerStats, workers

STATES = ("due", "scheduled", "waiting", "running", "retrying", "dead")


@dataclass(frozen=True)
class QueueStats:
    name: str
    paused: bool
    # Live workers that serve it.
    workers: int
    oldest_due_seconds: float | None
    # Ready for a worker, retries whose time has come included.
    due: int = 0
    scheduled: int = 0
    waiting: int = 0
    running: int = 0
    retrying: int = 0
    dead: int = 0
    # The names of the counts that come from a sample.
    estimated: tuple[str, ...] = ()

    @property
    def unfinished(self) -> bool:
        return any((self.due, self.scheduled, self.waiting, self.running, self.retrying))


@dataclass(frozen=True)
class Stats:
    database: str
    queues: dict[str, QueueStats]
    workers: list[WorkerStats]

    @property
    def totals(self) -> dict[str, int]:
        return {state: sum(getattr(queue, state) for queue in self.queues.values()) for state in STATES}


def stats(*, database: str | None = None, exact: bool = True) -> Stats:
    """Count the jobs of each queue. Without `exact`, large counts are estimates, which is quicker."""
    connection = connection_for(database)
    with reading(connection) as cursor:
        found = counts.open_jobs(cursor, exact=exact) + counts.dead_jobs(cursor)
        ages, paused, crew = counts.oldest_due(cursor), counts.paused(cursor), workers(cursor)
        recent = counts.recent_queues(cursor)

    numbers: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for count in found:
        numbers[count.queue][count.state] = count.jobs
    names = {*numbers, *paused, *recent, *(name for worker in crew for name in worker.queues or ())}
    estimated = {(count.queue, count.state) for count in found if count.estimated}
    queues = {
        name: QueueStats(
            name,
            paused=name in paused,
            workers=sum(worker.serves(name) for worker in crew),
            oldest_due_seconds=ages.get(name),
            estimated=tuple(state for state in STATES if (name, state) in estimated),
            **numbers[name],
        )
        for name in sorted(names)
    }
    return Stats(connection.alias, queues, crew)


def served(worker: Worker | WorkerStats) -> str:
    """Its queues, in words."""
    but = f" but {', '.join(worker.exclude_queues)}" if worker.exclude_queues else ""
    return ("all" if worker.queues is None else ", ".join(worker.queues)) + but
