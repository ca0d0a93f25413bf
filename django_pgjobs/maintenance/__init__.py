"""Housekeeping, which runs on two threads of each worker's keeper process."""

import threading

from django_pgjobs import conf
from django_pgjobs.maintenance import jobs, retention
from django_pgjobs.maintenance.runner import Runner
from django_pgjobs.maintenance.service import Service
from django_pgjobs.store.maintenance import ARCHIVE


def services() -> list[Service]:
    """In the order in which they run when several are due."""
    settings = conf.settings()
    return [
        Service("sweep", jobs.sweep, every=2),
        Service("expiry", jobs.expire, every=4, share=0.25),
        Service("keys", jobs.forget_keys, every=60, share=0.1),
        retention.service("archive retention", ARCHIVE, settings.ARCHIVE_RETENTION),
    ]


def run(database: str, stop: threading.Event) -> None:
    _runner(database, stop).run()


def run_once(database: str) -> None:
    """Before a burst: enqueue the schedules that are due, and do the quick part of the rest."""
    _runner(database, threading.Event()).run_once()


def _runner(database: str, stop: threading.Event) -> Runner:
    return Runner(database, services(), stop)
