"""Putting prepared jobs into the database, in the caller's transaction."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import msgspec
from django.db import ProgrammingError, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_pgjobs import codec
from django_pgjobs.exceptions import InvalidJob, JobNotFound
from django_pgjobs.jobs import middleware, registry
from django_pgjobs.jobs.handle import Handle
from django_pgjobs.jobs.names import clean_job_name
from django_pgjobs.signals import job_enqueued
from django_pgjobs.store import enqueue as store
from django_pgjobs.store import lookup
from django_pgjobs.store.databases import advise_migration, connection_for_insert, default_alias
from django_pgjobs.store.records import Cursor, Run

if TYPE_CHECKING:
    from django_pgjobs.jobs.definition import JobFunction

# One statement inserts this much. It may grow further to hold jobs that lock keys: two callers cannot
# deadlock on the keys of one statement, because it takes them in order.
CHUNK_JOBS = 5000
CHUNK_BYTES = 4 * 1024 * 1024
CHUNK_BYTES_WITH_KEYS = 32 * 1024 * 1024


class Prepared:
    """A call that has been checked and encoded, but not enqueued."""

    __slots__ = ("arguments", "job", "meta", "run")
    # Only for middleware.
    meta: dict[str, Any]

    def __init__(self, job: JobFunction[..., Any, Any], run: Run, arguments: str) -> None:
        self.job = job
        self.run = run
        self.arguments = arguments

    def __repr__(self) -> str:
        return f"<Prepared {self.name}>"

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def queue(self) -> str:
        return self.run.queue


def _for_middleware(prepared: Prepared) -> Prepared:
    own = Prepared(prepared.job, prepared.run, prepared.arguments)
    own.meta = {} if own.run.meta is None else codec.decode(own.run.meta)
    return own


def _store_meta(prepared: Prepared) -> Prepared:
    meta = codec.encode(prepared.meta, f"The meta of {prepared.name}") if prepared.meta else None
    if meta != prepared.run.meta:
        prepared.run = msgspec.structs.replace(prepared.run, meta=meta)
    return prepared


def enqueue_one(prepared: Prepared) -> Handle[Any]:
    connection = connection_for_insert(prepared.job.overrides.get("database"))
    if middleware.installed():
        with middleware.around("enqueue", own := _for_middleware(prepared)):
            handles, created = _insert(connection, [_store_meta(own)])
    else:
        handles, created = _insert(connection, [prepared])
    _announce(created)
    return handles[0]


def enqueue_many(jobs: Iterable[Prepared]) -> list[Handle[Any]]:
    """Enqueue any mix of prepared jobs, all or none. A generator is read as it is inserted."""
    chunks = _chunks(jobs)
    ahead = list(itertools.islice(chunks, 2))
    if not ahead:
        return []
    connection = connection_for_insert(ahead[0][0].job.overrides.get("database"))
    handles: list[Handle[Any]] = []
    created: list[Handle[Any]] = []
    with transaction.atomic(connection.alias) if len(ahead) > 1 else nullcontext():
        for chunk in itertools.chain(ahead, chunks):
            chunk_handles, chunk_created = _insert(connection, chunk)
            handles += chunk_handles
            created += chunk_created
    _announce(created)
    return handles


def enqueue_by_name(name: str, /, **kwargs: Any) -> Handle[Any]:
    """Enqueue a job by its stored name. If only the workers' code defines it, they give it its options."""
    name = clean_job_name(name)
    if (job := registry.find(name)) is not None:
        job.parameters.check(kwargs)
        return enqueue_one(job.prepare_named(kwargs))
    arguments = codec.encode(kwargs, f"The arguments of {name}")
    connection = connection_for_insert(None)
    with connection.cursor() as cursor:
        handle: Handle[Any] = Handle(store.insert_unrouted(cursor, name, arguments), name, connection.alias)
    _announce([handle])
    return handle


def _chunks(jobs: Iterable[Prepared]) -> Iterator[list[Prepared]]:
    wrapped, default = bool(middleware.installed()), default_alias()
    chunk: list[Prepared] = []
    size, most_jobs, most_bytes = 0, CHUNK_JOBS, CHUNK_BYTES
    last_job, aliases = None, set()
    for prepared in jobs:
        if not isinstance(prepared, Prepared):
            raise TypeError(
                f"enqueue_many() takes what job.prepare() returns, not {type(prepared).__name__}."
            )
        if prepared.job is not last_job:
            last_job = prepared.job
            aliases.add(last_job.overrides.get("database") or default)
            if len(aliases) > 1:
                raise InvalidJob(
                    f"enqueue_many() is all or none, so it cannot span databases: {sorted(aliases)}."
                )
        if wrapped:
            with middleware.around("enqueue", prepared := _for_middleware(prepared)):
                _store_meta(prepared)
        chunk.append(prepared)
        size += len(prepared.arguments)
        if prepared.run.merge:
            most_jobs, most_bytes = 20 * CHUNK_JOBS, CHUNK_BYTES_WITH_KEYS
        if len(chunk) >= most_jobs or size >= most_bytes:
            yield chunk
            chunk, size, most_jobs, most_bytes = [], 0, CHUNK_JOBS, CHUNK_BYTES
    if chunk:
        yield chunk


def _insert(
    connection: BaseDatabaseWrapper, chunk: Sequence[Prepared]
) -> tuple[list[Handle[Any]], list[Handle[Any]]]:
    """Return a handle for each job, and the handles of those that were not merged into another."""
    alias = connection.alias
    try:
        with connection.cursor() as cursor:
            if len(chunk) == 1 and chunk[0].run.is_plain:
                ids = [store.insert_plain(cursor, chunk[0].run, chunk[0].arguments)]
            else:
                ids = store.insert(cursor, list(_runs(cursor, chunk, alias)))
    except ProgrammingError as error:
        advise_migration(error)
        raise
    handles: list[Handle[Any]] = [Handle(abs(i), p.run.name, alias) for i, p in zip(ids, chunk, strict=True)]
    return handles, handles if min(ids) > 0 else [h for i, h in zip(ids, handles, strict=True) if i > 0]


def _runs(cursor: Cursor, chunk: Sequence[Prepared], alias: str) -> Iterator[Run]:
    last_job = None
    for run, alike in itertools.groupby(chunk, operator.attrgetter("run")):
        group = list(alike)
        if group[0].job is not last_job:
            _check_parents(cursor, last_job := group[0].job, alias)
        lines = [prepared.arguments for prepared in group]
        for arguments in lines if run.merge else ["\n".join(lines)]:
            yield msgspec.structs.replace(run, arguments=arguments)


def _check_parents(cursor: Cursor, job: JobFunction[..., Any, Any], alias: str) -> None:
    parents = job.overrides.get("depends_on", ())
    if any(parent.database != alias for parent in parents):
        raise InvalidJob(f"{job.name} would go to the database {alias!r}, but depends on a job in another.")
    if parents and (unknown := lookup.missing(cursor, [p.id for p in parents if not p.is_traceless])):
        raise JobNotFound(
            f"{job.name} depends on job {unknown[0]}, which was never committed or is long gone."
        )


def _announce(handles: Sequence[Handle[Any]]) -> None:
    if job_enqueued.receivers:
        for handle in handles:
            job_enqueued.send(registry.by_name.get(handle.name), handle=handle)
