"""Where a worker's log records go: to standard error, and to Sentry if the project uses it."""

import logging
import os
import sys
from typing import NoReturn

# The loggers that write a line for each job. The last two are those of `django.tasks` and its backport.
_PER_JOB = ("django_pgjobs.jobs", "django.tasks", "django_tasks")


def set_up(verbosity: int) -> None:
    """Log to standard error, unless the project's `LOGGING` says otherwise."""
    logger = logging.getLogger("django_pgjobs")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s [%(process)d] %(message)s"))
        logger.addHandler(handler)
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if verbosity == 0:
        for per_job in map(logging.getLogger, _PER_JOB):
            per_job.setLevel(max(logging.WARNING, per_job.getEffectiveLevel()))
    if "sentry_sdk" in sys.modules:
        _send_errors_to_sentry(logger)


def _send_errors_to_sentry(logger: logging.Logger) -> None:
    """Sentry reports the exceptions that nobody catches, and a worker catches them all.

    Before version 3 it also made an event of every logged error, as it still does when it is told to.
    """
    import sentry_sdk
    from sentry_sdk.integrations.logging import EventHandler, LoggingIntegration

    if int(sentry_sdk.VERSION.partition(".")[0]) >= 3:
        integration = sentry_sdk.get_client().get_integration(LoggingIntegration)
        if getattr(integration, "_event_handler", None) is None:
            logger.addHandler(EventHandler(logging.ERROR))


def flush() -> None:
    """A forked process runs no `atexit` hook, so the records and events that are buffered would be lost."""
    if sentry_sdk := sys.modules.get("sentry_sdk"):
        sentry_sdk.flush()
    logging.shutdown()


def die(message: str) -> NoReturn:
    """Log the current exception and end the process, from any thread. The supervisor gives its jobs back."""
    try:
        logging.getLogger("django_pgjobs.worker").critical(message, exc_info=True)
        flush()
    finally:
        os._exit(1)
