"""The threads that run `def` jobs, and the line of jobs that wait for one."""

import functools
import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence

from django_pgjobs.jobs.attempt import Attempt
from django_pgjobs.worker import logs
from django_pgjobs.worker.alarm import Alarm
from django_pgjobs.worker.board import Board
from django_pgjobs.worker.seat import Seat, Work


class Threads:
    def __init__(
        self, database: str, count: int, board: Board, alarm: Alarm, report: Callable[[Attempt, bool], None]
    ) -> None:
        self.count = count
        self.seats: list[Seat] = []
        # Submitted and not yet collected.
        self.in_hand = 0
        self._new_seat = functools.partial(Seat, database, board, report=report)
        self._alarm = alarm
        self._line: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._done: deque[Work] = deque()

    def start(self) -> None:
        for index in range(self.count):
            threading.Thread(target=self.serve, args=[index], name=f"pgjobs-{index}", daemon=True).start()

    def stop(self) -> None:
        for _ in range(self.count):
            self._line.put(None)

    def serve(self, index: int) -> None:
        """Run work on the calling thread until `stop()`."""
        try:
            seat = self._new_seat(index)
            self.seats.append(seat)
            line, finished = self._line, self._done.append
            while (work := self._next(seat) if seat.connections.open else line.get()) is not None:
                seat.take(work)
                finished(work)
                if line.empty():
                    self._alarm.ring()
            seat.connections.close()
        except BaseException:
            logs.die("A job thread failed")

    def _next(self, seat: Seat) -> Work | None:
        for idle_seconds in itertools.count(1):
            try:
                return self._line.get(timeout=1 if seat.connections.open else None)
            except queue.Empty:
                seat.connections.rest(idle_seconds)
        return None

    def submit(self, works: Sequence[Work]) -> None:
        if works:
            self.in_hand += len(works)
            deque(map(self._line.put, works), maxlen=0)

    def collect(self) -> list[Work]:
        done = [self._done.popleft() for _ in range(len(self._done))]
        self.in_hand -= len(done)
        return done

    @property
    def waiting(self) -> int:
        return self._line.qsize()

    def withdraw(self) -> list[Work]:
        """Take back the work that has not started."""
        works = []
        try:
            while (work := self._line.get_nowait()) is not None:
                works.append(work)
        except queue.Empty:
            self.in_hand -= len(works)
        return works
