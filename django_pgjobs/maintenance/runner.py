"""Takes turns at the services with the other workers, and runs them.

Every turn starts on the runner's own connection, where a statement gets one second. One that needs more
moves to a second thread, whose connection is open only for as long as that turn lasts.
"""

import copy
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from django.db import Error as DjangoDatabaseError
from django.db import connections

from django_pgjobs import codec
from django_pgjobs.maintenance.service import NeedsTime, Service, Turn
from django_pgjobs.store import maintenance as store
from django_pgjobs.store.claims import new_id
from django_pgjobs.store.connections import private_connection
from django_pgjobs.store.maintenance import BoundedCursor, Report, Taken

logger = logging.getLogger("django_pgjobs.maintenance")

# The limits on one statement, in seconds.
QUICK = 1.0
SLOW = 600.0
# A slow turn is prolonged by `HOLD` seconds every `RENEW`, so it soon lapses if its worker dies.
HOLD = 5.0
RENEW = 1.0
LONGEST_REST = 600.0
# How often the first thread looks at a slow turn's `meanwhile`.
GLANCE = 0.01


class Runner:
    """`between` is called before each round of turns, and returns how soon it wants to be called again."""

    def __init__(
        self,
        database: str,
        services: Sequence[Service],
        stop: threading.Event,
        between: Callable[[BoundedCursor], float] = lambda cursor: LONGEST_REST,
    ) -> None:
        self._database = database
        self._services = {service.name: service for service in services}
        self._stop = stop
        self._between = between
        self._holder = new_id()
        self._due_at = 0.0
        self._reports: dict[str, Report] = {}
        # The turns that the second thread has been given, and those that it has ended.
        self._given: set[str] = set()
        self._to_do: queue.SimpleQueue[Taken | None] = queue.SimpleQueue()
        self._done: queue.SimpleQueue[tuple[str, Report]] = queue.SimpleQueue()
        # Services whose last turn here was too slow for the first connection.
        self._slow: set[str] = set()
        self._slow_turn: Turn | None = None

    def run(self) -> None:
        helper = threading.Thread(target=self._run_slow_turns, name="pgjobs-housekeeping-slow", daemon=True)
        helper.start()
        failures = 0
        while not self._stop.is_set():
            try:
                with self._connection(QUICK) as cursor:
                    while not self._stop.wait(self._step(cursor)):
                        failures = 0
            except Exception as error:
                if not failures:
                    logger.warning("Housekeeping will try again after an error: %s", error, **_trace(error))
                failures += 1
                self._stop.wait(min(0.1 * failures, 2))
        self._to_do.put(None)
        helper.join()

    def run_once(self) -> None:
        """One round of whatever is due and quick."""
        with self._connection(QUICK) as cursor:
            self._step(cursor)
            store.take_turns(cursor, self._holder, dict.fromkeys(self._reports, 0), self._reports)

    @contextmanager
    def _connection(self, limit: float) -> Iterator[BoundedCursor]:
        """It stands in for this thread's Django connection, so that an enqueue opens no other, nor a pool."""
        usual, own = connections[self._database], private_connection(self._database, "housekeeping")
        connections[self._database] = own
        try:
            own.connect()
            yield BoundedCursor(own.connection, limit)
        finally:
            connections[self._database] = usual
            with suppress(DjangoDatabaseError):
                own.close()

    def _step(self, cursor: BoundedCursor) -> float:
        """Returns how long to wait for the next."""
        wake_at = self._between(cursor) + time.monotonic()
        if time.monotonic() >= self._due_at:
            for taken in self._take_turns(cursor):
                self._start(taken, cursor)
        if self._given:
            wake_at = min(wake_at, time.monotonic() + GLANCE)
            if (turn := self._slow_turn) and (meanwhile := turn.meanwhile):
                meanwhile(cursor)
        return max(min(wake_at, self._due_at) - time.monotonic(), 0)

    def _take_turns(self, cursor: BoundedCursor) -> list[Taken]:
        while not self._done.empty():
            name, self._reports[name] = self._done.get()
            self._given.remove(name)
        every = {name: service.every for name, service in self._services.items()}
        try:
            turns = store.take_turns(
                cursor, self._holder, every, self._reports | dict.fromkeys(self._given, Report(HOLD))
            )
        except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
            self._due_at = time.monotonic() + RENEW
            return []
        self._reports = {}
        self._due_at = time.monotonic() + min(turns.wait, RENEW if self._given else HOLD)
        return turns.taken

    def _start(self, taken: Taken, cursor: BoundedCursor) -> None:
        report = None if taken.name in self._slow else self._run(taken, cursor, has_time=False)
        if report is None:
            self._given.add(taken.name)
            self._to_do.put(taken)
            self._due_at = 0
        elif report != Report(self._services[taken.name].every):
            self._reports[taken.name] = report
            self._due_at = 0

    def _run_slow_turns(self) -> None:
        while (taken := self._to_do.get()) is not None and not self._stop.is_set():
            try:
                with self._connection(SLOW) as cursor:
                    report = self._run(taken, cursor, has_time=True)
            except Exception as error:
                report = Report(self._services[taken.name].every, error=_complain(taken, error))
            self._slow_turn = None
            self._done.put((taken.name, report or Report(0)))

    def _run(self, taken: Taken, cursor: BoundedCursor, has_time: bool) -> Report | None:
        """None if the turn needs more time than it has."""
        service = self._services[taken.name]
        turn = Turn(cursor, copy.deepcopy(taken.state), self._stop, has_time)
        if has_time:
            self._slow_turn = turn
        started, problem = time.monotonic(), ""
        try:
            service.run(turn)
        except NeedsTime:
            return None
        except Exception as error:
            if cursor.connection.closed:
                raise
            if isinstance(error, psycopg.errors.QueryCanceled) and not has_time:
                self._slow.add(service.name)
                return None
            problem = _complain(taken, error)
        took = time.monotonic() - started
        if took < QUICK / 2:
            self._slow.discard(service.name)
        wanted = service.every if turn.again_in is None else turn.again_in
        return Report(
            rest=min(max(wanted, took / service.share - took), LONGEST_REST),
            state=None if turn.state == taken.state else turn.state,
            error=None if problem == taken.error else problem,
        )


def _complain(taken: Taken, error: Exception) -> str:
    """Logs an error unless the turn before had the same, and returns it as it is stored."""
    problem = codec.storable(f"{type(error).__name__}: {error}".partition("\n")[0], 500)
    if problem != taken.error:
        logger.warning("Housekeeping (%s) will be tried again: %s", taken.name, problem, **_trace(error))
    return problem


def _trace(error: Exception) -> dict[str, Any]:
    return {} if isinstance(error, psycopg.Error | DjangoDatabaseError) else {"exc_info": error}
