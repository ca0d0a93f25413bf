"""Takes turns at the services with the other workers, and runs them.

A turn starts on the runner's own connection, where a statement gets one second. One that needs more, or
follows a slow one, moves aside, to a thread and a connection that last only as long as it does.
"""

import copy
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import psycopg

from django_pgjobs import codec
from django_pgjobs.maintenance import session
from django_pgjobs.maintenance.service import NeedsTime, Service, Turn
from django_pgjobs.store import maintenance as store
from django_pgjobs.store.claims import new_id
from django_pgjobs.store.maintenance import BoundedCursor, Report, Taken

logger = logging.getLogger("django_pgjobs.maintenance")

ROLE = "housekeeping"
# So one long turn leaves room for all the others. A worker's stated connections count these.
MOST_ASIDE = 2
# A slow turn is prolonged by `HOLD` seconds every `RENEW`, so it soon lapses if its worker dies.
HOLD = 5.0
RENEW = 1.0
LONGEST_REST = 600.0
# How often to look at the turns that are aside.
GLANCE = 0.01


class Runner:
    def __init__(self, database: str, services: Sequence[Service], stop: threading.Event) -> None:
        self._database = database
        self._services = {service.name: service for service in services}
        self._stop = stop
        self._holder = new_id()
        self._due_at = 0.0
        self._reports: dict[str, Report] = {}
        self._threads = ThreadPoolExecutor(MOST_ASIDE, "pgjobs-housekeeping")
        self._aside: dict[str, tuple[Turn, Future[Report]]] = {}
        # Services whose last turn here was slow enough to keep the others waiting.
        self._slow: set[str] = set()

    def run(self) -> None:
        with self._threads:
            session.repeat(self._database, ROLE, self._step, self._stop)

    def run_once(self) -> None:
        """One round of whatever is due and quick. The rest is left due."""
        with session.opened(self._database, ROLE) as cursor:
            turns = self._take_turns(cursor)
            reports = {
                taken.name: self._run(taken, self._turn(taken, cursor)) or Report(0) for taken in turns
            }
            store.take_turns(cursor, self._holder, dict.fromkeys(reports, 0), reports)

    def _step(self, cursor: BoundedCursor) -> float:
        """Returns how long to wait for the next."""
        for name, (turn, future) in list(self._aside.items()):
            if future.done():
                del self._aside[name]
                self._report(name, future.result())
            elif meanwhile := turn.meanwhile:
                meanwhile(cursor)
        if time.monotonic() >= self._due_at:
            for taken in self._take_turns(cursor):
                self._start(taken, cursor)
        return max(min(self._due_at - time.monotonic(), GLANCE if self._aside else HOLD), 0)

    def _take_turns(self, cursor: BoundedCursor) -> list[Taken]:
        every = {name: service.every for name, service in self._services.items()}
        try:
            turns = store.take_turns(
                cursor, self._holder, every, self._reports | dict.fromkeys(self._aside, Report(HOLD))
            )
        except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
            self._due_at = time.monotonic() + RENEW
            return []
        self._reports = {}
        self._due_at = time.monotonic() + min(turns.wait, RENEW if self._aside else HOLD)
        return turns.taken

    def _start(self, taken: Taken, cursor: BoundedCursor) -> None:
        name, has_room = taken.name, len(self._aside) < MOST_ASIDE
        is_slow = name in self._slow
        report = None if is_slow and has_room else self._run(taken, self._turn(taken, cursor))
        if report is None and has_room:
            turn = self._turn(taken, cursor)
            self._aside[name] = turn, self._threads.submit(self._run_aside, taken, turn)
            self._due_at = 0
        elif report != Report(self._services[name].every):
            # One that finds no room is given back rather than queued, since another worker may have some.
            self._report(name, report or Report(HOLD if is_slow else RENEW))

    def _report(self, name: str, report: Report) -> None:
        self._reports[name], self._due_at = report, 0

    def _turn(self, taken: Taken, cursor: BoundedCursor) -> Turn:
        return Turn(cursor, copy.deepcopy(taken.state), self._stop)

    def _run_aside(self, taken: Taken, turn: Turn) -> Report:
        try:
            with session.opened(self._database, ROLE, slow=True) as turn.cursor:
                turn.has_time = True
                return self._run(taken, turn) or Report(0)
        except Exception as error:
            return Report(self._services[taken.name].every, error=_complain(taken, error))

    def _run(self, taken: Taken, turn: Turn) -> Report | None:
        """None if the turn needs more time than it has."""
        service = self._services[taken.name]
        started, problem = time.monotonic(), ""
        try:
            service.run(turn)
        except NeedsTime:
            return None
        except Exception as error:
            if turn.cursor.connection.closed:
                raise
            if isinstance(error, psycopg.errors.QueryCanceled) and not turn.has_time:
                self._slow.add(service.name)
                return None
            problem = _complain(taken, error)
        took = time.monotonic() - started
        if took < session.QUICK / 4:
            self._slow.discard(service.name)
        else:
            self._slow.add(service.name)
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
        message = "Housekeeping (%s) will be tried again: %s"
        logger.warning(message, taken.name, problem, exc_info=session.bug(error))
    return problem
