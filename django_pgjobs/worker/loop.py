"""The event loop that runs `async def` jobs, on a thread of its own."""

import asyncio
import functools
import threading
import time
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any

from django_pgjobs.exceptions import Cancel, JobTimeout
from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.worker.alarm import Alarm
from django_pgjobs.worker.board import Board
from django_pgjobs.worker.orm_thread import OrmThread, calling_job
from django_pgjobs.worker.seat import clean_context


# A job catches these as what they are, and the libraries that it awaits clean up as for a cancellation.
class _TimedOut(JobTimeout, asyncio.CancelledError):
    pass


class _Cancelled(Cancel, asyncio.CancelledError):
    pass


_INTERRUPTS: dict[type[BaseException], type[BaseException]] = {JobTimeout: _TimedOut, Cancel: _Cancelled}


class _Task:
    """The host of one async attempt."""

    def __init__(self, loop: "Loop", index: int) -> None:
        self.database = loop.database
        self.index = index
        self.task: asyncio.Task[None] | None = None
        self._loop = loop
        self._exposed = False
        self._sent: set[type[BaseException]] = set()
        self._pending: BaseException | None = None

    async def acall(self, attempt: Attempt, arguments: dict[str, Any]) -> Any:
        timer = None
        if (timeout := attempt.timeout) is not None:
            self._loop.deadlines[self.index] = time.monotonic() + timeout
            timer = asyncio.get_running_loop().call_later(timeout, self.interrupt, JobTimeout)
        self._exposed = True
        try:
            return await self._interruptible(attempt.invoke(arguments))
        except _TimedOut as error:
            raise JobTimeout().with_traceback(error.__traceback__) from None
        except _Cancelled:
            raise Cancel from None
        except asyncio.CancelledError as error:
            # Some libraries, asgiref among them, replace the cancellation that they catch with a plain one.
            if not self._sent:
                raise
            raise (JobTimeout if JobTimeout in self._sent else Cancel)() from error
        finally:
            self._exposed = False
            if timer is not None:
                timer.cancel()

    @types.coroutine
    def _interruptible(self, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Await `coroutine`, turning a cancellation that `interrupt()` caused into its exception."""
        step: Callable[[Any], Any] = coroutine.send
        value = None
        while True:
            try:
                future = step(value)
            except StopIteration as stop:
                return stop.value
            try:
                step, value = coroutine.send, (yield future)
            except BaseException as thrown:
                step, value, self._pending = coroutine.throw, self._pending or thrown, None

    def interrupt(self, exception: type[BaseException]) -> None:
        if self._exposed and self.task is not None and exception not in self._sent:
            self._sent.add(exception)
            if not self._loop.orm.interrupt(self, exception):
                self._pending = _INTERRUPTS[exception]()
                self.task.cancel()

    def report_progress(self, attempt: Attempt) -> None:
        self._loop.report(attempt, False)

    def blames_database(self, exception: BaseException) -> bool:
        return self._loop.orm.connections.explains(exception, interrupted=bool(self._sent))


class Loop:
    """Starts with its first job. Django runs the ORM calls of all its jobs on one further thread."""

    def __init__(
        self, database: str, seats: range, board: Board, alarm: Alarm, report: Callable[[Attempt, bool], None]
    ) -> None:
        self.database = database
        self.report = report
        self.running: dict[Attempt, _Task] = {}
        self._ids, self.deadlines = board.seats()
        self._free = list(seats)
        self._alarm = alarm
        self._done: deque[Attempt] = deque()
        self.has_started = self._is_ringing = False

    @property
    def room(self) -> int:
        return len(self._free)

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        self.orm, self.has_started = OrmThread(self.database), True
        self._context = clean_context()
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="pgjobs-async", daemon=True).start()
        return loop

    def submit(self, attempts: Sequence[Attempt]) -> None:
        if attempts:
            loop = self._loop
            tasks = {attempt: _Task(self, self._free.pop()) for attempt in attempts}
            self.running.update(tasks)
            loop.call_soon_threadsafe(self._start, tasks)

    def _start(self, tasks: dict[Attempt, _Task]) -> None:
        for attempt, host in tasks.items():
            host.task = self._loop.create_task(self._run(attempt, host), context=self._context.copy())

    async def _run(self, attempt: Attempt, host: _Task) -> None:
        self._ids[host.index] = attempt.id
        calling_job.set(host)
        await attempt.arun(host)
        self.deadlines[host.index] = self._ids[host.index] = 0
        self._done.append(attempt)
        # After the other jobs that can run now, so that the dispatcher collects them together.
        if not self._is_ringing:
            self._is_ringing = True
            self._loop.call_soon(self._ring)

    def _ring(self) -> None:
        self._is_ringing = False
        self._alarm.ring()

    def collect(self) -> list[Attempt]:
        done = [self._done.popleft() for _ in range(len(self._done))]
        self._free += [self.running.pop(attempt).index for attempt in done]
        if self.has_started and not self.running:
            self.orm.rest()
        return done

    def interrupt(self, attempt: Attempt, exception: type[BaseException]) -> None:
        self._loop.call_soon_threadsafe(self.running[attempt].interrupt, exception)
