"""The one log line of each attempt. It never holds the arguments."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django_pgjobs.jobs.attempt import Attempt

logger = logging.getLogger("django_pgjobs.jobs")


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def log_attempt(attempt: Attempt, *, has_secrets: bool) -> None:
    status, outcome, claimed = attempt.status, attempt.outcome, attempt.claimed
    error = None if outcome is None else outcome.error
    level, detail = logging.INFO, ""
    if outcome is not None and outcome.delay is not None:
        detail += f", again in {outcome.delay:.1f} s"
    if error is not None:
        detail += f": {error.type.removeprefix('builtins.')}: {_printable(error.message[:300])}"
        level = {"cancelled": logging.INFO, "returned": logging.WARNING}.get(status, logging.ERROR)
    if not logger.isEnabledFor(level):
        return

    message = "%s #%d %s after %.1f ms (attempt %d, queue %s)%s"
    name, queue = _printable(claimed.name), _printable(attempt.batch.queue)
    values = (name, attempt.id, status, attempt.seconds * 1000, claimed.attempt, queue, detail)
    fields = {
        "job_id": attempt.id,
        "job_name": claimed.name,
        "job_queue": attempt.batch.queue,
        "job_attempt": claimed.attempt,
        "job_status": status,
        "job_seconds": attempt.seconds,
    }
    record = logger.makeRecord(logger.name, level, __file__, 0, message, values, None, extra=fields)
    if level > logging.INFO and error is not None and (exception := attempt.exception) is not None:
        # Formatters print this, which is masked and formatted already.
        record.exc_text = error.traceback
        # Error trackers would send the exception unmasked, with the variables of its frames.
        if not has_secrets:
            record.exc_info = type(exception), exception, exception.__traceback__
    logger.handle(record)
