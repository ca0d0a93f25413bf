"""Housekeeping, which runs on two threads of each worker's keeper process."""

import math
import threading

from django_pgjobs import conf
from django_pgjobs.maintenance import jobs, retention, space, vacuum
from django_pgjobs.maintenance.runner import Runner
from django_pgjobs.maintenance.scheduler import Scheduler
from django_pgjobs.maintenance.service import Service
from django_pgjobs.store.maintenance import ARCHIVE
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
        # It throttles itself. A longer rest would only leave more for the next.
        Service("vacuum", vacuum.run, every=10, share=1),
        Service("space", space.run, every=space.EVERY, share=0.5),
    ]


def run(database: str, stop: threading.Event) -> None:
    Runner(database, services(), stop, Scheduler(database)).run()


def run_once(database: str) -> None:
    """Before a burst: enqueue the schedules that are due, and do the quick part of the rest."""
    Runner(database, services(), threading.Event(), Scheduler(database, longest_round=math.inf)).run_once()
