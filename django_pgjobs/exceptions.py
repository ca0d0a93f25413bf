"""What the package raises, and what a job raises to choose its own end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.core.exceptions import ObjectDoesNotExist

from django_pgjobs.durations import Duration, seconds

if TYPE_CHECKING:
    from django_pgjobs.jobs.handle import Handle


class Snooze(Exception):
    """Raise in a job to run it again after `delay`, without spending an attempt."""

    def __init__(self, delay: Duration) -> None:
        self.delay = seconds(delay, "The delay of Snooze", zero=True)
        super().__init__(self.delay)


class Abort(Exception):
    """Raise in a job to end it dead now, whatever attempts it has left."""


class Cancel(Exception):
    """Raise in a job to end it as cancelled: an expected end, not a failure."""

    def __init__(self, reason: object = "The job was cancelled.") -> None:
        super().__init__(reason)


class JobTimeout(Exception):
    """Raised inside a job that has run past its timeout."""

    def __init__(self, message: str = "The job ran past its timeout.") -> None:
        super().__init__(message)


class WorkerLost(Exception):
    """The process that held a job ended before it recorded an outcome."""


class JobFailed(Exception):
    """The job that was waited for ended dead, cancelled or expired."""

    def __init__(self, message: str, handle: Handle[object] | None = None) -> None:
        super().__init__(message)
        self.handle = handle


class JobNotFound(ObjectDoesNotExist, LookupError):
    """No table holds a job with this id."""


class WouldWaitForever(TimeoutError, RuntimeError):
    """The caller's own transaction hides the job's end from it."""


class UnknownJob(LookupError):
    """This code does not define a job of that name, or not with those arguments."""


class InvalidJob(TypeError, ValueError):
    """A job's declaration or options are wrong."""


class UnsupportedValue(TypeError, ValueError):
    """An argument, result or payload cannot be stored, or is past the limit of size or depth."""


class UnreadableValue(ValueError):
    """Text that was typed, or stored through SQL, does not stand for a value."""


class NotJson(UnreadableValue):
    """It is not even JSON."""


class UnknownType(UnreadableValue):
    """A stored value has a type that this code has not registered."""


class ClaimLost(Exception):
    """Another worker has the work now, so this attempt's writes are rolled back."""
