"""The process that talks to the database for the supervisor, and keeps house.

So the supervisor needs no connection and no thread: it can always fork, and never hangs.
"""

import dataclasses
import enum
import logging
import os
import socket
import threading
import time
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
    UNREACHABLE = enum.auto()
    # The others took this worker for dead and have its jobs.
    DISOWNED = enum.auto()


class Keeper:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._link = Link(config.database, "keeper")
        self._supervisor = os.getppid()
        self._unreachable_at = float("-inf")

    def answer(self, request: Request) -> Reply:
        try:
            reply = self._answer(self._link.cursor(), request)
        except (psycopg.Error, DjangoDatabaseError) as error:
            self._link.failed(error)
            self._unreachable_at = time.monotonic()
            return Reply.UNREACHABLE
        self._link.succeeded()
        return reply

    def _answer(self, cursor: Cursor, request: Request) -> Reply:
        if not request.is_registered:
            workers.register(cursor, self._describe(request.worker))
        elif not workers.heartbeat(cursor, request.worker):
            return Reply.DISOWNED
        for gone in request.departures:
            tokens = workers.claims_of(cursor, gone.worker, gone.process)
            workers.release(cursor, tokens, gone.reason, suspects=gone.suspects, overdue=gone.overdue)
        if request.leaving:
            workers.deregister(cursor, request.worker)
        else:
            self._rescue(cursor)
        return Reply.ALIVE

    def _rescue(self, cursor: Cursor) -> None:
        """After an outage nobody is judged until they have had a full timeout to come back."""
        workers.reap(cursor, reachable_for=min(time.monotonic() - self._unreachable_at, 1e9))
        reason = "Its worker stopped sending heartbeats."
        if count := workers.release(cursor, workers.orphaned_claims(cursor), reason, suspects=None):
            logger.warning("Took back %d jobs from workers that stopped sending heartbeats", count)

    def _describe(self, worker: int) -> dict[str, object]:
        config = self._config
        return {
            **dataclasses.asdict(config),
            "id": worker,
            "hostname": socket.gethostname(),
            "pid": self._supervisor,
            "max_connections": config.max_connections,
            "heartbeat_timeout": conf.settings().HEARTBEAT_TIMEOUT,
        }


def main(config: Config, pipe: Connection) -> None:
    processes.handle_stop_signals(lambda: None)
    keeper, stop = Keeper(config), threading.Event()
    housekeeping = threading.Thread(target=maintenance.run, args=[config.database, stop], daemon=True)
    children: list[psutil.Process] = []
    with suppress(EOFError, OSError):
        while not processes.is_orphan():
            if not pipe.poll(0.25):
                continue
            request: Request = pipe.recv()
            children = _find(request.children)
            reply = keeper.answer(request)
            pipe.send(reply)
            if reply is Reply.ALIVE and housekeeping.ident is None:
                housekeeping.start()
    # The supervisor was killed. A child that is stuck in a job would never notice.
    for child in children:
        with suppress(psutil.Error):
            family = child.children(recursive=True)
            child.kill()
            for member in family:
                member.kill()
    os._exit(1)


def _find(children: dict[int, int]) -> list[psutil.Process]:
    found = []
    for pid in children.values():
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found
