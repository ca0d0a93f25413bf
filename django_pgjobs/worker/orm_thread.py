"""The one thread on which Django runs the ORM calls of a process's `async def` jobs."""

import contextvars
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync

from django_pgjobs.worker.connections import ThreadConnections

T = TypeVar("T")

# Whatever stands for the job in whose task, or subtask, a call is made.
calling_job: contextvars.ContextVar[object] = contextvars.ContextVar("calling_job", default=None)


class OrmThread(ThreadPoolExecutor):
    """Takes the place of asgiref's executor, to know whose call is running and tend connections around it."""

    def __init__(self, database: str) -> None:
        super().__init__(1, "pgjobs-orm")
        self.connections = super().submit(ThreadConnections, database).result()
        self._lock = threading.Lock()
        self._caller: object = None
        self._interrupt: type[BaseException] | None = None
        self._used_at = self._rested_at = 0.0
        SyncToAsync.single_thread_executor = self

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(self._call, calling_job.get(), functools.partial(function, *args, **kwargs))

    def _call(self, caller: object, function: Callable[[], T]) -> T:
        self.connections.before_job()
        self._caller = caller
        try:
            result = function()
            # The next call may be another job's, and must not land in this one's transaction.
            self.connections.check_no_transaction(atomic=False)
            return result
        finally:
            with self._lock:
                self._caller, interrupt, self._interrupt = None, self._interrupt, None
            self._used_at = time.monotonic()
            # A job may be half-way through a server-side cursor, so a sound connection stays.
            self.connections.after_job(may_yield=False)
            if interrupt is not None:
                raise interrupt

    def interrupt(self, job: object, exception: type[BaseException]) -> bool:
        """If the running call is this job's, cancel its query and have it end in `exception`.

        Cancelling the job's task instead would leave the call running, and every other job's behind it.
        """
        with self._lock:
            if self._caller is not job:
                return False
            self._interrupt = exception
            self.connections.cancel_queries()
            return True

    def rest(self) -> None:
        """Call it while no job is running."""
        now = time.monotonic()
        if self.connections.open and now > self._rested_at + 0.25:
            self._rested_at = now
            super().submit(self.connections.after_job)
            super().submit(self.connections.rest, now - self._used_at)
