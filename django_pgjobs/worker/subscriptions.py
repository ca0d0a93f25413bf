"""A child's subscriptions: finding the shards that have events, and giving each a turn on a job thread."""

import contextvars
import functools
import logging
import math
import time
from collections.abc import Callable

import psycopg
from django.db import Error as DjangoDatabaseError

from django_pgjobs.exceptions import ClaimLost, JobTimeout
from django_pgjobs.store.records import Cursor
from django_pgjobs.store.topics import consume
from django_pgjobs.store.topics.consume import Page, Ready
from django_pgjobs.topics.delivery import Delivery
from django_pgjobs.topics.subscribers import Subscriber, all_subscribers
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.pacing import Pacing
from django_pgjobs.worker.seat import Seat, Work

logger = logging.getLogger("django_pgjobs.worker")

# A turn takes one batch after another for this long, which saves going back to the dispatcher for each.
TURN_SECONDS = 0.02


class Turn:
    """A thread's time with one shard."""

    def __init__(self, subscriber: Subscriber, ready: Ready, worker: int) -> None:
        self.id = -ready.subscription
        self.ready = ready
        # False if another process was quicker, or the events were for other shards.
        self.had_batch = False
        self._subscriber = subscriber
        self._worker = worker

    def run(self, seat: Seat, /) -> None:
        ends_at = time.monotonic() + TURN_SECONDS
        try:
            while contextvars.copy_context().run(self._deliver, seat) and time.monotonic() < ends_at:
                pass
        except (psycopg.Error, DjangoDatabaseError) as error:
            logger.warning("%s cannot use the database and will try again: %s", self._subscriber, error)
            time.sleep(0.2)

    def _deliver(self, seat: Seat) -> bool:
        """Returns whether all is well and another batch is waiting."""
        delivery = Delivery(self._subscriber, self.ready.subscription, self.ready.shard, seat.database)
        try:
            delivery.run(functools.partial(self._call, seat), self._worker)
        except ClaimLost:
            logger.warning("%s rolled back, as it was rewound or another worker has taken over", delivery)
        except BaseException as exception:
            if delivery.batch is None:
                raise
            dropped = seat.blames_database(exception)
            seat.connections.after_job(interrupted=isinstance(exception, JobTimeout))
            delivery.fail(exception, dropped)
        else:
            if delivery.batch is not None and not self.ready.failing:
                claim, page = delivery.batch
                return page.reach < claim.last_id
        finally:
            self.had_batch |= delivery.batch is not None
        return False

    def _call(self, seat: Seat, page: Page) -> None:
        deliver: Callable[[Page], None] = functools.partial(self._subscriber.deliver, database=seat.database)
        seat.guard(self._subscriber.job.policy.timeout, deliver, page)
        seat.connections.check_no_transaction(atomic=True)


class Subscriptions:
    """Driven by the dispatcher. With none declared for this worker's queues, it runs no query."""

    def __init__(self, config: Config, worker: int) -> None:
        self._config = config
        self._worker = worker
        self._pacing = Pacing()
        self._declared: tuple[Subscriber, ...] | None = None
        self._served: list[Subscriber] = []
        self._by_id: dict[int, Subscriber] = {}
        self._in_hand: set[Turn] = set()
        self._served_at: dict[tuple[int, int], float] = {}
        self._took_all_room = False

    @property
    def look_at(self) -> float:
        return self._pacing.look_at if self._served else math.inf

    @property
    def is_listening(self) -> bool:
        return bool(self._served) and self._pacing.is_listening

    def notified(self, now: float) -> None:
        self._pacing.notified(now)

    def turns(self, cursor: Cursor, room: int, now: float, *, polls_only: bool) -> list[Work]:
        """Work for at most `room` threads."""
        self._notice_declarations()
        jobs_go_first, self._took_all_room = self._took_all_room, False
        if jobs_go_first or now < self.look_at:
            return []
        busy = {turn.ready[:2] for turn in self._in_hand}
        found = [ready for ready in self._look(cursor) if ready[:2] not in busy]
        due = sorted((r for r in found if not r.wait), key=lambda r: self._served_at.get(r[:2], 0))
        soonest = min((now + ready.wait for ready in found if ready.wait), default=None)
        self._pacing.came_short(time.monotonic(), False, soonest, polls_only=polls_only or self._config.burst)
        turns = [Turn(self._by_id[r.subscription], r, self._worker) for r in self._may_start(due)[:room]]
        self._in_hand.update(turns)
        self._served_at.update((turn.ready[:2], now) for turn in turns)
        self._took_all_room = len(turns) == room
        if self._took_all_room and len(due) > room:
            self._pacing.expect_work(now)
        return list(turns)

    def take_back(self, works: list[Work], now: float) -> list[Work]:
        """Note the turns that have ended or were withdrawn, and return the other work."""
        if not self._in_hand:
            return works
        for turn in works:
            if type(turn) is Turn:
                self._in_hand.remove(turn)
                if turn.had_batch:
                    self._pacing.expect_work(now)
        return [work for work in works if type(work) is not Turn]

    def anything_unread(self, cursor: Cursor) -> bool:
        """A burst waits for a handler's retries, which end, but not for a broker's outage."""
        self._notice_declarations()
        return bool(self._in_hand) or any(
            not (ready.failing and ready.wait and self._by_id[ready.subscription].kind == "relay")
            for ready in self._look(cursor)
        )

    def _notice_declarations(self) -> None:
        """A job may import a module that declares more."""
        if (declared := all_subscribers()) is not self._declared:
            queues, excluded = self._config.queues, self._config.exclude_queues
            self._served = [
                s for s in declared if (queues is None or s.queue in queues) and s.queue not in excluded
            ]
            self._declared, self._by_id = declared, {}

    def _look(self, cursor: Cursor) -> list[Ready]:
        while self._served:
            self._by_id = self._by_id or {known.register(cursor): known for known in self._served}
            found = consume.ready(cursor, self._by_id)
            if all(ready.shard >= 0 for ready in found):
                return found
            self._by_id = {}
        return []

    def _may_start(self, due: list[Ready]) -> list[Ready]:
        """An event that may have killed a process runs beside no other failing batch that could have."""
        running = [turn.ready for turn in self._in_hand if turn.ready.failing]
        healthy = [ready for ready in due if not ready.failing]
        if any(ready.suspect for ready in running):
            return healthy
        if suspects := [ready for ready in due if ready.suspect]:
            return healthy if running else [suspects[0], *healthy]
        return due
