"""The supervisor's side of its keeper: one request at a time, and the lease that the answers earn."""

import logging
import time
from multiprocessing.connection import wait
from typing import Any

from django_pgjobs import conf
from django_pgjobs.store.claims import new_id
from django_pgjobs.worker import processes
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.keeper import Departure, Reply, Request

logger = logging.getLogger("django_pgjobs.worker")

# As parts of the heartbeat timeout: the time between beats, and how long one beat lets jobs run.
INTERVAL = 1 / 9
LEASE = 0.8


class Heartbeat:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._timeout = conf.settings().HEARTBEAT_TIMEOUT
        self.worker = new_id()
        # Until when, by the monotonic clock, no other worker will take our jobs. Zero before the first beat.
        self.lease = 0.0
        self._departures: list[Departure] = []
        self.is_reachable = False
        # The children that the keeper has been told of, and would kill if the supervisor died.
        self.children: dict[int, int] = {}
        self._due_at = 0.0
        self._pending: tuple[float, Request] | None = None
        self._keeper: Any = None
        self._pipe: Any = None
        self._has_answered = False

    def has_lapsed(self, now: float) -> bool:
        return 0 < self.lease < now

    def next_at(self) -> float:
        return self._due_at if self._pending is None else float("inf")

    def waitables(self) -> list[Any]:
        return [] if self._keeper is None else [self._pipe, self._keeper.sentinel]

    def note_departure(
        self, worker: int, process: int, reason: str, suspects: set[int], overdue: set[int]
    ) -> None:
        repeat_until = time.monotonic() + self._timeout
        self._departures.append(Departure(worker, process, reason, suspects, overdue, repeat_until))
        self._due_at = 0

    def send(self, now: float, children: dict[int, int], leaving: bool = False) -> None:
        if self._pending is not None or (
            now < self._due_at and (children == self.children or not self._keeper)
        ):
            return
        if self._keeper is None:
            self._pipe, far_end = processes.pipe()
            self._keeper = processes.start(self._config, "django_pgjobs.worker.keeper.main", far_end)
            self._has_answered = False
            far_end.close()
        request = Request(self.worker, bool(self.lease), list(self._departures), children, leaving)
        self._pending, self.children, self._due_at = (now, request), children, now + self._timeout * INTERVAL
        try:
            self._pipe.send(request)
        except OSError:
            self._drop_keeper()

    def receive(self) -> Reply | None:
        if self._keeper is None:
            return None
        try:
            if self._pending is not None and self._pipe.poll():
                return self._accept(self._pipe.recv(), *self._pending)
            patience = self._timeout / 2 if self._has_answered else processes.START_SECONDS
            if self._keeper.is_alive() and (
                self._pending is None or time.monotonic() < self._pending[0] + patience
            ):
                return None
        except (EOFError, OSError):
            pass
        logger.error("The keeper process ended or stopped answering: replacing it")
        self._drop_keeper()
        return None

    def _accept(self, reply: Reply, sent_at: float, request: Request) -> Reply:
        self._pending, self._has_answered, self.is_reachable = None, True, reply.is_alive
        if reply.is_alive:
            self.lease = sent_at + self._timeout * LEASE
        if reply is Reply.ALIVE:
            settled = {gone.process for gone in request.departures if gone.repeat_until < sent_at}
            self._departures = [gone for gone in self._departures if gone.process not in settled]
        elif reply is Reply.DISOWNED:
            logger.error("This worker was taken for dead: starting again under a new identity")
            self.worker, self.lease, self._due_at = new_id(), 0, 0
        else:
            self._due_at = min(self._due_at, time.monotonic() + min(0.5, self._timeout * INTERVAL))
        return reply

    def _drop_keeper(self) -> None:
        processes.kill(self._keeper)
        self._keeper.close()
        self._pipe.close()
        self._keeper = self._pending = None
        self.children = {}
        self._due_at = time.monotonic() + 0.2

    def leave(self, patience: float) -> None:
        """Give back what the children held and sign off. If that fails, other workers rescue the jobs."""
        give_up_at = time.monotonic() + patience
        # With no keeper ever started, there is nothing to undo.
        while (self._keeper or self.lease or self._departures) and (now := time.monotonic()) < give_up_at:
            self._due_at = 0
            self.send(now, {}, leaving=True)
            is_farewell = self._pending is not None and self._pending[1].leaving
            wait(self.waitables(), 0.1)
            if self.receive() is not None and is_farewell:
                break
        if self._keeper is not None:
            self._drop_keeper()
