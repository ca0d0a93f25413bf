"""What becomes of a job whose attempt raised."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django_pgjobs import codec, conf
from django_pgjobs.exceptions import Abort, Cancel, ClaimLost, Snooze, UnknownJob, UnknownType
from django_pgjobs.jobs import failures
from django_pgjobs.store.records import UNROUTED, Outcome, Run

if TYPE_CHECKING:
    from django_pgjobs.jobs.attempt import Attempt
    from django_pgjobs.jobs.hosts import Host

# A job that loses its connection more often than this probably causes it, and starts to spend attempts.
FREE_DROPS = 10


def outcome_of(
    attempt: Attempt, host: Host, exception: BaseException, arguments: dict[str, Any] | None
) -> Outcome:
    """`arguments` is None if the attempt did not get as far as reading them."""
    outcome = Outcome(attempt.id, attempt.batch.token, "dead", progress=attempt.progress)
    dropped = attempt.options.dropped
    if attempt.freed_keys is not None:
        # It has committed, so this came from a hook that ran afterwards.
        outcome.status = "succeeded"
    elif isinstance(exception, Snooze | ClaimLost):
        outcome.status, outcome.spent = "pending", False
        outcome.delay = exception.delay if isinstance(exception, Snooze) else None
        return outcome
    elif isinstance(exception, Cancel):
        outcome.status = "cancelled"
    elif _is_not_understood(attempt, exception, arguments):
        return _put_off(attempt, exception)
    elif dropped < FREE_DROPS and host.blames_database(exception):
        outcome.status, outcome.spent, outcome.delay = "pending", False, 0.1 * 2**dropped
        outcome.options = {"dropped": dropped + 1}
    elif (delay := _retry_delay(attempt, exception)) is not None:
        outcome.status, outcome.delay = "pending", delay
    outcome.error = failures.describe(exception, secrets_of(attempt))
    return outcome


def secrets_of(attempt: Attempt) -> list[Any]:
    """The values of its sensitive arguments. Read from the row, since the job may have changed them."""
    names = _sensitive_names(attempt)
    try:
        arguments = codec.decode(attempt.claimed.arguments) if names else {}
        return [arguments[name] for name in names if name in arguments]
    except Exception:
        return []


def _sensitive_names(attempt: Attempt) -> set[str]:
    return {*(attempt.options.sensitive or ()), *(attempt.job.policy.sensitive if attempt.job else ())}


def _retry_delay(attempt: Attempt, exception: BaseException) -> float | None:
    if attempt.job is None or isinstance(exception, Abort):
        return None
    policy, options = attempt.job.policy, attempt.options
    made = attempt.claimed.attempt - options.prior_attempts
    if made < (options.max_attempts or policy.max_attempts) and isinstance(exception, policy.retry_on):
        return failures.backoff(policy, made, exception)
    return None


def _is_not_understood(attempt: Attempt, exception: BaseException, arguments: dict[str, Any] | None) -> bool:
    """Whether newer code, which may be on its way, could run the job."""
    if arguments is None:
        return isinstance(exception, UnknownJob | UnknownType)
    if not isinstance(exception, TypeError) or attempt.job is None:
        return False
    try:
        attempt.job.parameters.check(arguments)
    except TypeError:
        return True
    return False


def _put_off(attempt: Attempt, exception: BaseException) -> Outcome:
    waited, grace = attempt.options.put_off_for, conf.settings().UNKNOWN_JOB_GRACE
    outcome = Outcome(attempt.id, attempt.batch.token, "dead", started=False, spent=False)
    outcome.options = {"sensitive": sorted(names)} if (names := _sensitive_names(attempt)) else {}
    if waited == 0 or waited >= grace:
        outcome.error = failures.describe(UnknownJob(str(exception)))
    if waited < grace:
        outcome.status, outcome.delay = "pending", min(max(waited / 4, 2), 300, grace)
        outcome.options["put_off_for"] = waited + outcome.delay
    if attempt.batch.queue == UNROUTED:
        # Without rules it no longer holds up ordered jobs.
        outcome.route = Run(attempt.claimed.name, UNROUTED, 100)
    return outcome
