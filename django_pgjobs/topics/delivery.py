"""One batch, from its claim to its acknowledgement. Workers and `drain()` both use it."""

import logging
import time
from collections.abc import Callable

import msgspec
from django.db import connections, transaction
from psycopg.errors import SerializationFailure

from django_pgjobs.exceptions import Abort, ClaimLost, JobTimeout, Snooze, WorkerLost
from django_pgjobs.jobs import failures
from django_pgjobs.store.records import Error
from django_pgjobs.store.topics import consume
from django_pgjobs.store.topics.consume import Claim, Page
from django_pgjobs.topics.subscribers import Subscriber
from django_pgjobs.topics.trouble import Cause, Retry, next_step

# Under the jobs' logger, so that `--verbosity 0` drops the line per batch too.
logger = logging.getLogger("django_pgjobs.jobs.topics")


class Delivery:
    def __init__(self, subscriber: Subscriber, subscription: int, shard: int, database: str) -> None:
        # None until `run` has taken one.
        self.batch: tuple[Claim, Page] | None = None
        self._subscriber = subscriber
        self._subscription = subscription
        self._shard = shard
        self._connection = connections[database]

    def __str__(self) -> str:
        shard = f" (shard {self._shard})" if self._subscriber.shards > 1 else ""
        batch = f": {self.batch[1].size} event(s) up to #{self.batch[1].reach}" if self.batch else ""
        return f"{self._subscriber}{shard}{batch}"

    def run(self, deliver: Callable[[Page], object], worker: int | None = None) -> None:
        """Handle the next batch, if there is one. Its writes and the position commit together, or neither."""
        subscriber, connection, started = self._subscriber, self._connection, time.monotonic()
        with transaction.atomic(connection.alias):
            self.batch = consume.take(
                connection, self._subscription, self._shard, subscriber.types, subscriber.batch_size, worker
            )
            if self.batch is None:
                return
            claim, page = self.batch
            if page.size and claim.abandoned and worker is not None:
                raise WorkerLost("The process that was handling it died, or was killed for its timeout.")
            if page.size:
                deliver(page)
            if not consume.ack(connection, claim, page.reach):
                raise ClaimLost
        logger.info("%s handled in %.1f ms", self, (time.monotonic() - started) * 1000)

    def fail(self, exception: BaseException, dropped: bool) -> None:
        """Record what `run` raised once it had a batch. `dropped` says that the database went away."""
        assert self.batch is not None
        (claim, page), policy = self.batch, self._subscriber.job.policy
        before = claim.trouble
        if isinstance(exception, Snooze):
            consume.give_back(self._connection, claim, exception.delay, before)
            return
        error, cause = failures.describe(exception), _cause(exception, dropped)
        step: Retry | None
        if not page.size or (self._subscriber.kind == "relay" and cause is not Cause.ABORTED):
            # No event is to blame, so wait for as long as it takes.
            step = Retry(msgspec.structs.replace(before, failures=before.failures + 1), backs_off=True)
        elif (step := next_step(before, cause, page.size, page.reach, policy.max_attempts)) is None:
            self._bury(claim, page.reach, error, exception)
            return
        delay = failures.backoff(policy, step.trouble.failures, exception) if step.backs_off else 0
        step.trouble.error = f"{error.type.removeprefix('builtins.')}: {error.message[:300]}"
        if not consume.give_back(self._connection, claim, delay, step.trouble):
            logger.error("%s failed after its claim had ended", self, exc_info=exception)
        elif before.cap is None:
            plan = f"again in {delay:.1f} s" if step.backs_off else "looking for the cause"
            logger.error("%s failed, %s: %r", self, plan, step.trouble.error, exc_info=exception)
        else:
            logger.warning("%s failed: %r", self, step.trouble.error)

    def _bury(self, claim: Claim, event: int, error: Error, exception: BaseException) -> None:
        run = self._subscriber.job.using(queue=self._subscriber.queue).run
        tries = claim.trouble.failures + claim.trouble.losses + 1
        job = consume.bury(self._connection, claim, event, run, tries, error)
        end = "failed after its claim had ended" if job is None else f"became the dead job #{job}"
        logger.error("%s %s", self, end, exc_info=exception)


def _cause(exception: BaseException, dropped: bool) -> Cause:
    # Under SERIALIZABLE, batches conflict over their positions, whatever their events are.
    if dropped or isinstance(exception.__cause__, SerializationFailure):
        return Cause.DROPPED
    causes = {WorkerLost: Cause.DIED, JobTimeout: Cause.TIMED_OUT, Abort: Cause.ABORTED}
    return next((cause for kind, cause in causes.items() if isinstance(exception, kind)), Cause.RAISED)
