"""Assertions about the jobs that have been enqueued and have not ended."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Q, QuerySet

from django_pgjobs import codec, conf
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.definition import JobFunction
from django_pgjobs.jobs.handle import Handle
from django_pgjobs.models import Job
from django_pgjobs.store.databases import connection_for

MOST_SHOWN = 10


class _Expected:
    """Arguments that are left out match anything."""

    def __init__(self, job: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.job = _resolve(job)
        self.database = connection_for(self.job.overrides.get("database")).alias
        self.queue = Job.objects.using(self.database).order_by("id")
        given = self.job.parameters.signature.bind_partial(*args, **kwargs).arguments
        named = {name: value for name, value in given.items() if name in self.job.parameters.names}
        self.arguments = codec.decode(codec.encode(named | kwargs, f"The arguments of {self.job.name}"))
        self.columns = {k: v for k, v in self.job.overrides.items() if k in {"queue", "priority", "meta"}}

    def __str__(self) -> str:
        return _call(self.job.name, self.arguments) + (f" with {self.columns}" if self.columns else "")

    def matching_ids(self) -> Iterator[int]:
        """Oldest first."""
        columns = {name: value for name, value in self.columns.items() if name != "meta"}
        alike = self.queue.filter(name__in=[self.job.name, *self.job.aliases], **columns)
        for job_id, arguments, meta in alike.values_list("id", "kwargs", "meta"):
            has_meta = _includes(meta or {}, self.columns.get("meta") or {})
            if has_meta and _includes(self.job.parameters.with_defaults(arguments), self.arguments):
                yield job_id


def _resolve(given: Any) -> JobFunction[..., Any, Any]:
    if isinstance(given, JobFunction):
        return given
    if hasattr(given, "get_backend"):
        if not hasattr(backend := given.get_backend(), "job_for"):
            raise TypeError(f"{given.module_path} uses {type(backend).__name__}, not PostgresBackend.")
        return backend.job_for(given)  # type: ignore[no-any-return]
    if not isinstance(given, str):
        raise TypeError(f"Expected a job, a task or the name of one, not {given!r}.")
    if (job := registry.find(given.strip())) is None:
        raise LookupError(f"No job is named {given!r}. {conf.suggest(given, registry.by_name)}")
    return job


def _includes(whole: dict[str, Any], part: dict[str, Any]) -> bool:
    return all(name in whole and whole[name] == value for name, value in part.items())


def _call(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r:.200}' for key, value in arguments.items())})"


def _listing(jobs: QuerySet[Job]) -> str:
    lines = [f"\n  #{j.id} {_call(j.name, j.kwargs)} in {j.queue!r}, {j.status}" for j in jobs[:MOST_SHOWN]]
    more = jobs.count() - MOST_SHOWN
    return "".join(lines) + (f"\n  and {more} more" if more > 0 else "")


def assert_enqueued(job: Any, /, *args: Any, **kwargs: Any) -> Handle[Any]:
    """Assert that the job is in the queue with these arguments, and return the oldest that is."""
    __tracebackhide__ = True
    expected = _Expected(job, args, kwargs)
    for job_id in expected.matching_ids():
        return Handle(job_id, expected.job.name, expected.database)
    listing = _listing(expected.queue.alias(is_other=~Q(name=expected.job.name)).order_by("is_other", "id"))
    found = f"The queue holds:{listing}" if listing else "The queue is empty."
    raise AssertionError(f"{expected} is not enqueued. {found}")


def assert_not_enqueued(job: Any, /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    expected = _Expected(job, args, kwargs)
    if ids := list(expected.matching_ids()):
        raise AssertionError(f"{expected} is enqueued:{_listing(expected.queue.filter(id__in=ids))}")
