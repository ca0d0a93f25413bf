"""One thread's place to run user code, where it can be timed and interrupted."""

import contextvars
import ctypes
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from django.core.cache import caches

from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.worker.board import Board
from django_pgjobs.worker.connections import ThreadConnections

T = TypeVar("T")

_raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc


class Work(Protocol):
    """An attempt at a job, or anything else that needs a thread. Only a job's id is positive."""

    id: int

    def run(self, seat: "Seat", /) -> None:
        """Never raises."""


def clean_context() -> contextvars.Context:
    """Each job runs in a copy of this, so the language or time zone that it activates ends with it.

    Caches are opened in it first, or every job would make its own connections to them.
    """
    context = contextvars.Context()
    context.run(caches.all)
    return context


class Seat:
    """Create it on the thread that it is for."""

    def __init__(
        self, database: str, board: Board, index: int, report: Callable[[Attempt, bool], None]
    ) -> None:
        self.database = database
        self.connections = ThreadConnections(database)
        self.work: Work | None = None
        self._ids, self._deadlines = board.seats()
        self._index = index
        self._report = report
        self._context = clean_context()
        self._thread = threading.current_thread()
        self._lock = threading.Lock()
        self._checked_at = 0.0
        self._exposed = False
        self._interrupts: set[type[BaseException]] = set()
        if self._thread is threading.main_thread() and sys.platform != "win32":
            signal.signal(signal.SIGURG, lambda *_: None)

    @property
    def deadline(self) -> float:
        """When the work times out, by the monotonic clock. Zero if it does not."""
        return float(self._deadlines[self._index])

    def take(self, work: Work) -> None:
        index, connections = self._index, self.connections
        self.work = work
        self._ids[index] = work.id
        try:
            if connections.open and time.monotonic() > self._checked_at + 0.01:
                self._checked_at = time.monotonic()
                connections.before_job()
            self._context.copy().run(work.run, self)
        finally:
            self._deadlines[index] = self._ids[index] = 0
            self.work = None
            if connections.open or self._interrupts:
                # An interrupt may have landed in the middle of a query.
                connections.after_job(interrupted=bool(self._interrupts))
                self._interrupts.clear()

    def guard(self, timeout: float | None, function: Callable[[T], Any], argument: T) -> Any:
        """Call user code. Interrupts are raised in it and nowhere else."""
        if timeout is not None:
            self._deadlines[self._index] = time.monotonic() + timeout
        try:
            try:
                self._exposed = True
                return function(argument)
            finally:
                with self._lock:
                    self._exposed = False
        finally:
            # Again, in case an interrupt landed in the block above; and one may still be on its way.
            self._exposed = False
            if self._interrupts:
                _raise_in_thread(ctypes.c_ulong(self._thread.ident or 0), None)

    def interrupt(self, work: Work, exception: type[BaseException]) -> None:
        """From another thread, raise `exception` in the work, once, when it next runs Python code."""
        with self._lock:
            if self.work is not work or not self._exposed or exception in self._interrupts:
                return
            self._interrupts.add(exception)
            _raise_in_thread(ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(exception))
            if self._thread is threading.main_thread() and sys.platform != "win32":
                # Only the main thread can be woken from a sleep or a blocking read.
                signal.pthread_kill(self._thread.ident or 0, signal.SIGURG)
            self.connections.cancel_queries()

    def call(self, attempt: Attempt, arguments: dict[str, Any]) -> Any:
        value = self.guard(attempt.timeout, attempt.invoke, arguments)
        if self.connections.open:
            self.connections.check_no_transaction(attempt.job is not None and attempt.job.policy.atomic)
        return value

    def report_progress(self, attempt: Attempt) -> None:
        self._report(attempt, True)

    def blames_database(self, exception: BaseException) -> bool:
        return self.connections.explains(exception, interrupted=bool(self._interrupts))
