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
    level, detail, exc_info = logging.INFO, "", None
    if outcome is not None and outcome.delay is not None:
        detail += f", again in {outcome.delay:.1f} s"
    if outcome is not None and (error := outcome.error) is not None:
        detail += f": {error.type.removeprefix('builtins.')}: {_printable(error.message[:300])}"
        if status != "cancelled":
            level = logging.WARNING if status == "returned" else logging.ERROR
            if has_secrets:
                # Handlers would print the exception unmasked, and error trackers its frames' variables.
                detail += f"\n{error.traceback}"
            else:
                exc_info = attempt.exception
    logger.log(
        level,
        "%s #%d %s after %.1f ms (attempt %d, queue %s)%s",
        _printable(claimed.name),
        attempt.id,
        status,
        attempt.seconds * 1000,
        claimed.attempt,
        _printable(attempt.batch.queue),
        detail,
        exc_info=exc_info,
        extra={
            "job_id": attempt.id,
            "job_name": claimed.name,
            "job_queue": attempt.batch.queue,
            "job_attempt": claimed.attempt,
            "job_status": status,
            "job_seconds": attempt.seconds,
        },
    )
