"""Background jobs, schedules and topics for Django, on PostgreSQL alone.

Names are imported when first used, so that installing the app adds little to start-up.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from django_pgjobs.codec import register_type as register_type
    from django_pgjobs.exceptions import *  # noqa: F403
    from django_pgjobs.jobs.context import Context as Context
    from django_pgjobs.jobs.control import pause as pause
    from django_pgjobs.jobs.control import resume as resume
    from django_pgjobs.jobs.decorator import job as job
    from django_pgjobs.jobs.definition import JobFunction as JobFunction
    from django_pgjobs.jobs.enqueue import Prepared as Prepared
    from django_pgjobs.jobs.enqueue import aenqueue_many as aenqueue_many
    from django_pgjobs.jobs.enqueue import enqueue_by_name as enqueue_by_name
    from django_pgjobs.jobs.enqueue import enqueue_many as enqueue_many
    from django_pgjobs.jobs.handle import Handle as Handle
    from django_pgjobs.jobs.handle import aget_job as aget_job
    from django_pgjobs.jobs.handle import get_job as get_job
    from django_pgjobs.jobs.middleware import Middleware as Middleware
    from django_pgjobs.jobs.rules import Concurrency as Concurrency
    from django_pgjobs.jobs.rules import Debounce as Debounce
    from django_pgjobs.jobs.rules import Ordered as Ordered
    from django_pgjobs.jobs.rules import Rate as Rate
    from django_pgjobs.jobs.rules import Throttle as Throttle
    from django_pgjobs.jobs.rules import Unique as Unique
    from django_pgjobs.operations.stats import stats as stats
    from django_pgjobs.signals import *  # noqa: F403
    from django_pgjobs.topics import Event as Event
    from django_pgjobs.topics import Topic as Topic

_HOMES = {
    "codec": "register_type",
    "exceptions": "Abort Cancel InvalidJob JobFailed JobNotFound JobTimeout Snooze UnknownJob"
    " UnsupportedValue WorkerLost WouldWaitForever",
    "jobs.context": "Context",
    "jobs.control": "pause resume",
    "jobs.decorator": "job",
    "jobs.definition": "JobFunction",
    "jobs.enqueue": "Prepared aenqueue_many enqueue_by_name enqueue_many",
    "jobs.handle": "Handle aget_job get_job",
    "jobs.middleware": "Middleware",
    "jobs.rules": "Concurrency Debounce Ordered Rate Throttle Unique",
    "operations.stats": "stats",
    "signals": "job_enqueued job_finished job_started worker_started",
    "topics": "Event Topic",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value
