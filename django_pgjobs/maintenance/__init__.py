"""Housekeeping and the scheduler, which run on threads of each worker's keeper process."""

import math
import threading

from django_pgjobs import conf
from django_pgjobs.maintenance import jobs, retention, session, space, vacuum
from django_pgjobs.maintenance.runner import Runner
from django_pgjobs.maintenance.scheduler import Scheduler
from django_pgjobs.maintenance.service import Service
from django_pgjobs.store.maintenance import ARCHIVE
from django_pgjobs.store.maintenance_tables import table_names
from django_pgjobs.store.reports import tallies
from django_pgjobs.store.topics.retention import EVENTS


def services() -> list[Service]:
    """In the order in which they run when several are due."""
    settings = conf.settings()
    return [
        Service("sweep", jobs.sweep, every=2),
        Service("expiry", jobs.expire, every=4, share=0.25),
        Service("keys", jobs.forget_keys, every=60, share=0.1),
        Service("dependencies", jobs.sweep_dependencies, every=60),
        retention.service("archive retention", ARCHIVE, settings.ARCHIVE_RETENTION),
        retention.service("event retention", EVENTS, settings.EVENT_RETENTION),
        Service("positions", retention.prune_positions, every=60, share=0.1),
        Service("tallies", lambda turn: tallies.compact(turn.cursor), every=60),
        *map(vacuum.service, table_names()),
        Service("space", space.run, every=space.EVERY, share=0.5),
    ]


def run(database: str, stop: threading.Event) -> None:
    """The scheduler has its own thread and connection, so it and the services never wait for each other."""
    arguments = database, "scheduler", Scheduler(database), stop
    scheduler = threading.Thread(target=session.repeat, args=arguments, name="pgjobs-scheduler", daemon=True)
    scheduler.start()
    Runner(database, services(), stop).run()
    scheduler.join()


def run_once(database: str) -> None:
    """Before a burst: enqueue the schedules that are due, and do the quick part of the rest."""
    with session.opened(database, "scheduler") as cursor:
        Scheduler(database, longest_round=math.inf)(cursor)
    Runner(database, services(), threading.Event()).run_once()
