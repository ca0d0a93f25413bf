"""The process that talks to the database for the supervisor, and keeps house.

So the supervisor needs no connection and no thread: it can always fork, and never hangs.
"""

import dataclasses
import enum
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil
import psycopg
from django.db import Error as DjangoDatabaseError

from django_pgjobs import conf, maintenance
from django_pgjobs.store import workers
from django_pgjobs.store.records import Cursor
from django_pgjobs.worker import processes
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.link import Link

logger = logging.getLogger("django_pgjobs.worker")

_DATABASE_ERRORS = (psycopg.Error, DjangoDatabaseError)
_SILENCE = "Its worker stopped sending heartbeats."
# How long housekeeping has to put down its work when the worker stops.
HOUSEKEEPING_GRACE = 1.5


@dataclasses.dataclass
class Departure:
    """A child that has ended, and whose jobs must go back."""

    worker: int
    process: int
    reason: str
    suspects: set[int]
    overdue: set[int]
    # A claim that it had sent may commit after it is gone, so the release is repeated until then.
    repeat_until: float


@dataclasses.dataclass
class Request:
    worker: int
    is_registered: bool
    departures: list[Departure]
    # The process id of each child, by its number.
    children: dict[int, int]
    leaving: bool = False


class Reply(enum.Enum):
    ALIVE = enum.auto()
    # Alive, but some jobs of the children that have ended could not go back yet.
    UNSETTLED = enum.auto()
    UNREACHABLE = enum.auto()
    # The others took this worker for dead and have its jobs.
    DISOWNED = enum.auto()

    @property
    def is_alive(self) -> bool:
        return self in (Reply.ALIVE, Reply.UNSETTLED)


class Keeper:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._timeout = conf.settings().HEARTBEAT_TIMEOUT
        self._link = Link(config.database, "keeper")
        self._supervisor = os.getppid()
        self._started_at = time.monotonic()
        self._beat_at: float | None = None
        self._outage_ended_at = -math.inf
        self._scan_at = 0.0

    def answer(self, request: Request) -> Reply:
        # The first try may only find that the connection was closed since the last beat.
        for _ in range(2):
            try:
                cursor = self._link.cursor()
                if not self._beat(cursor, request):
                    return Reply.DISOWNED
                break
            except _DATABASE_ERRORS as error:
                self._link.failed(error)
        else:
            return Reply.UNREACHABLE
        try:
            is_settled = self._release(cursor, request.departures)
            if request.leaving:
                workers.deregister(cursor, request.worker)
        except _DATABASE_ERRORS as error:
            # The beat counts all the same: trouble with some jobs must not stop the others.
            self._link.failed(error)
            return Reply.UNSETTLED
        return Reply.ALIVE if is_settled else Reply.UNSETTLED

    def _beat(self, cursor: Cursor, request: Request) -> bool:
        if not request.is_registered:
            workers.register(cursor, self._describe(request.worker))
        elif not workers.heartbeat(cursor, request.worker):
            return False
        # A short gap made nobody look dead. What a keeper's forerunner saw is unknown.
        now, is_replacement = time.monotonic(), self._beat_at is None and request.is_registered
        if is_replacement or now > (self._beat_at or self._started_at) + self._timeout / 2:
            self._outage_ended_at = now
        self._beat_at = now
        return True

    def _release(self, cursor: Cursor, departures: list[Departure]) -> bool:
        """Returns whether they hold nothing any more."""
        by_owner = {(gone.worker, gone.process): gone for gone in departures}
        claims = workers.claims_by_process(cursor, by_owner)
        for owner, tokens in claims.items():
            gone = by_owner[owner]
            workers.release(cursor, tokens, gone.reason, suspects=gone.suspects, overdue=gone.overdue)
        return not workers.claims_by_process(cursor, claims)

    def rescue(self, is_wanted: Callable[[], bool]) -> None:
        """Take back the jobs of dead workers, between beats. It breaks off when the next beat `is_wanted`.

        After an outage nobody is judged until they have had a full timeout to come back.
        """
        began = time.monotonic()
        try:
            cursor = self._link.cursor()
            if workers.reap(cursor, reachable_for=min(began - self._outage_ended_at, 1e9)):
                self._scan_at = 0
            # Otherwise the scan is only for a claim that committed late, or a rescuer that died half-way.
            if began >= self._scan_at and not _adopt_orphans(cursor, _SILENCE, is_wanted):
                self._scan_at = began + max(self._timeout, 200 * (time.monotonic() - began))
        except _DATABASE_ERRORS as error:
            self._link.failed(error)
        else:
            self._link.succeeded()

    def wind_up(self, request: Request) -> None:
        """Give back the jobs of a worker whose processes are all dead, so that they wait for no timeout."""
        with suppress(*_DATABASE_ERRORS):
            cursor = self._link.cursor()
            self._release(cursor, request.departures)
            workers.deregister(cursor, request.worker)
            _adopt_orphans(cursor, "Its worker's supervisor was killed.")

    def _describe(self, worker: int) -> dict[str, object]:
        config = self._config
        return {
            **dataclasses.asdict(config),
            "id": worker,
            "hostname": socket.gethostname(),
            "pid": self._supervisor,
            "max_connections": config.max_connections,
            "heartbeat_timeout": self._timeout,
        }


def _adopt_orphans(cursor: Cursor, reason: str, break_off: Callable[[], bool] = lambda: False) -> bool:
    """Returns whether there were any."""
    orphans, count = workers.orphaned_claims(cursor), 0
    for tokens in orphans:
        count += workers.release(cursor, tokens, reason, suspects=None)
        if break_off():
            break
    if count:
        logger.warning("Took back %d jobs from workers that have died", count)
    return bool(orphans)


def main(config: Config, pipe: Connection) -> None:
    processes.handle_stop_signals(lambda: None)
    keeper, stop = Keeper(config), threading.Event()
    housekeeping = threading.Thread(target=maintenance.run, args=[config.database, stop], daemon=True)
    request: Request | None = None
    children: list[psutil.Process] = []
    with suppress(EOFError, OSError):
        # The pipe is read to its end, so every child that was given a lease is known here.
        while not processes.is_orphan() or pipe.poll():
            if not pipe.poll(0.25):
                continue
            request = pipe.recv()
            assert request is not None
            children = _find(request.children)
            if request.leaving:
                stop.set()
            reply = keeper.answer(request)
            if request.leaving and housekeeping.is_alive():
                housekeeping.join(HOUSEKEEPING_GRACE)
            pipe.send(reply)
            if reply.is_alive and not request.leaving:
                if housekeeping.ident is None:
                    housekeeping.start()
                keeper.rescue(is_wanted=pipe.poll)
    # The supervisor was killed. A child that is stuck in a job would never notice.
    stop.set()
    for child in children:
        processes.kill_family(child)
    if request is not None:
        keeper.wind_up(request)
    os._exit(1)


def _find(children: dict[int, int]) -> list[psutil.Process]:
    found = []
    for pid in children.values():
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found
