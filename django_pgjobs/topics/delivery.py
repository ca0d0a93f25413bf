"""One batch, from its claim to its acknowledgement. Workers and `drain()` both use it."""

import logging
import time
from collections.abc import Callable

from django.db import connections, transaction

from django_pgjobs.exceptions import Abort, ClaimLost, JobTimeout, Snooze, WorkerLost
from django_pgjobs.jobs import failures
from django_pgjobs.store.records import Cursor, Error
from django_pgjobs.store.topics import consume
from django_pgjobs.store.topics.consume import Claim, Page, Trouble
from django_pgjobs.topics.subscribers import Subscriber
from django_pgjobs.topics.trouble import Cause, Retry, next_step

# Under the jobs' logger, so that `--verbosity 0` drops the line per batch too.
logger = logging.getLogger("django_pgjobs.jobs.topics")


class Delivery:
    def __init__(self, subscriber: Subscriber, claim: Claim, database: str) -> None:
        self.page: Page | None = None
        self._subscriber = subscriber
        self._claim = claim
        self._database = database

    def __str__(self) -> str:
        shard = f" (shard {self._claim.shard})" if self._subscriber.shards > 1 else ""
        batch = f": {self.page.size} event(s) up to #{self.page.reach}" if self.page else ""
        return f"{self._subscriber}{shard}{batch}"

    def run(self, deliver: Callable[[Page], object]) -> None:
        """Commits the handler's writes and the position together, or neither."""
        subscriber, claim, started = self._subscriber, self._claim, time.monotonic()
        connection = connections[self._database]
        with transaction.atomic(self._database):
            with connection.cursor() as cursor:
                page = self.page = consume.read(cursor, claim, subscriber.types, subscriber.batch_size)
            if page is None:
                raise ClaimLost
            if page.size and claim.abandoned:
                raise WorkerLost("The process that was handling it died, or was killed for its timeout.")
            if page.size:
                deliver(page)
            with connection.cursor() as cursor:
                if not consume.ack(cursor, claim, page.reach):
                    raise ClaimLost
        logger.info("%s handled in %.1f ms", self, (time.monotonic() - started) * 1000)

    def fail(self, cursor: Cursor, exception: BaseException, dropped: bool) -> None:
        """Record what `run` raised. `dropped` says that the database went away."""
        claim, page, policy = self._claim, self.page, self._subscriber.job.policy
        before = claim.trouble
        if isinstance(exception, Snooze):
            consume.give_back(cursor, claim, exception.delay, before)
            return
        error, cause = failures.describe(exception), _cause(exception, dropped)
        step: Retry | None
        if page is None or not page.size or (self._subscriber.kind == "relay" and cause is not Cause.ABORTED):
            # No event is to blame, so wait for as long as it takes.
            step = Retry(Trouble(before.failures + 1, 0, before.cap, before.cap_until), backs_off=True)
        elif (step := next_step(before, cause, page.size, page.reach, policy.max_attempts)) is None:
            self._bury(cursor, page.reach, error, exception)
            return
        delay = failures.backoff(policy, step.trouble.failures, exception) if step.backs_off else 0
        step.trouble.error = f"{error.type.removeprefix('builtins.')}: {error.message[:300]}"
        if not consume.give_back(cursor, claim, delay, step.trouble):
            logger.error("%s failed after its claim had ended", self, exc_info=exception)
        elif before.cap is None:
            plan = f"again in {delay:.1f} s" if step.backs_off else "looking for the cause"
            logger.error("%s failed, %s: %r", self, plan, step.trouble.error, exc_info=exception)
        else:
            logger.warning("%s failed: %r", self, step.trouble.error)

    def _bury(self, cursor: Cursor, event: int, error: Error, exception: BaseException) -> None:
        trouble, subscriber = self._claim.trouble, self._subscriber
        run = subscriber.job.using(queue=subscriber.queue).run
        job = consume.bury(cursor, self._claim, event, run, trouble.failures + trouble.losses + 1, error)
        end = "failed after its claim had ended" if job is None else f"became the dead job #{job}"
        logger.error("%s %s", self, end, exc_info=exception)


def _cause(exception: BaseException, dropped: bool) -> Cause:
    if dropped:
        return Cause.DROPPED
    causes = {WorkerLost: Cause.DIED, JobTimeout: Cause.TIMED_OUT, Abort: Cause.ABORTED}
    return next((cause for kind, cause in causes.items() if isinstance(exception, kind)), Cause.RAISED)
