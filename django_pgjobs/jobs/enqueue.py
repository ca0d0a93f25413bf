"""Putting prepared jobs into the database, in the caller's transaction."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from asgiref.sync import sync_to_async
from django.db.backends.base.base import BaseDatabaseWrapper

from django_pgjobs import codec
from django_pgjobs.exceptions import InvalidJob, JobNotFound
from django_pgjobs.jobs import middleware, registry
from django_pgjobs.jobs.handle import Handle, MergedHandle, as_pending
from django_pgjobs.jobs.names import clean_job_name
from django_pgjobs.signals import job_enqueued
from django_pgjobs.store import enqueue as store
from django_pgjobs.store import lookup
from django_pgjobs.store.chunks import chunked, insert_all
from django_pgjobs.store.databases import connection_for_insert, default_alias, migration_advice
from django_pgjobs.store.records import UNROUTED, Cursor, Run

# One statement inserts this much. It may grow further to hold jobs that lock keys: two callers cannot
# deadlock on the keys of one statement, because it takes them in order.
CHUNK_JOBS = 5000
CHUNK_BYTES = 4 * 1024 * 1024
CHUNK_JOBS_WITH_KEYS = 100_000
CHUNK_BYTES_WITH_KEYS = 32 * 1024 * 1024


class Prepared:
    """A call that has been checked and encoded, but not enqueued."""

    __slots__ = ("arguments", "meta", "overrides", "run")
    # Only for middleware.
    meta: dict[str, Any]

    def __init__(self, run: Run, arguments: str, overrides: dict[str, Any]) -> None:
        self.run = run
        self.arguments = arguments
        self.overrides = overrides

    def __repr__(self) -> str:
        return f"<Prepared {self.name}>"

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def queue(self) -> str:
        return self.run.queue


def _for_middleware(prepared: Prepared) -> Prepared:
    own = Prepared(prepared.run, prepared.arguments, prepared.overrides)
    own.meta = {} if own.run.meta is None else codec.decode(own.run.meta)
    return own


def _store_meta(prepared: Prepared) -> Prepared:
    meta = codec.encode(prepared.meta, f"The meta of {prepared.name}") if prepared.meta else None
    if meta != prepared.run.meta:
        prepared.run = msgspec.structs.replace(prepared.run, meta=meta)
    return prepared


def enqueue_one(prepared: Prepared) -> Handle[Any]:
    connection = connection_for_insert(prepared.overrides.get("database"))
    if middleware.installed():
        with middleware.around("enqueue", own := _for_middleware(prepared)):
            ids = _insert(connection, [_store_meta(own)])
    else:
        ids = _insert(connection, [prepared])
    handles = _handles(connection, [prepared], ids)
    _announce(handles)
    return handles[0]


def enqueue_many(jobs: Iterable[Prepared]) -> list[Handle[Any]]:
    """Enqueue any mix of prepared jobs, all or none. A generator is read as it is inserted."""
    chunks = chunked(_measured(jobs))
    if (first := next(chunks, None)) is None:
        return []
    connection = connection_for_insert(first[0].overrides.get("database"))
    handles = insert_all(
        connection,
        first,
        chunks,
        insert_alone=lambda chunk: _insert(connection, chunk),
        prepare=lambda cursor, chunk: _runs(cursor, chunk, connection.alias),
        insert=store.insert,
        results=lambda chunk, ids: _handles(connection, chunk, ids),
    )
    _announce(handles)
    return handles


async def aenqueue_many(jobs: Iterable[Prepared]) -> list[Handle[Any]]:
    """`jobs` is read on Django's thread for the ORM, so a generator may make queries."""
    return as_pending(await sync_to_async(enqueue_many)(jobs))


def enqueue_by_name(name: str, /, **kwargs: Any) -> Handle[Any]:
    """Enqueue a job by its stored name. If only the workers' code defines it, they give it its options."""
    name = clean_job_name(name)
    if (job := registry.find(name)) is not None:
        job.parameters.check(kwargs)
        return enqueue_one(job.prepare_named(kwargs))
    arguments = codec.encode(kwargs, f"The arguments of {name}")
    return enqueue_one(Prepared(Run(name, UNROUTED, 0), arguments, {}))


def _measured(jobs: Iterable[Prepared]) -> Iterator[tuple[Prepared, float]]:
    """Each job, checked and past the middleware, with the part of a statement that it fills."""
    wrapped, default = bool(middleware.installed()), default_alias()
    overrides, aliases = None, set()
    for prepared in jobs:
        if not isinstance(prepared, Prepared):
            raise TypeError(
                f"enqueue_many() takes what job.prepare() returns, not {type(prepared).__name__}."
            )
        if prepared.overrides is not overrides:
            overrides = prepared.overrides
            aliases.add(overrides.get("database") or default)
            if len(aliases) > 1:
                raise InvalidJob(
                    f"enqueue_many() is all or none, so it cannot span databases: {sorted(aliases)}."
                )
        if wrapped:
            with middleware.around("enqueue", prepared := _for_middleware(prepared)):
                _store_meta(prepared)
        if prepared.run.merge:
            yield prepared, 1 / CHUNK_JOBS_WITH_KEYS + len(prepared.arguments) / CHUNK_BYTES_WITH_KEYS
        else:
            yield prepared, 1 / CHUNK_JOBS + len(prepared.arguments) / CHUNK_BYTES


def _insert(connection: BaseDatabaseWrapper, chunk: Sequence[Prepared]) -> list[int]:
    with migration_advice(), connection.cursor() as cursor:
        run, arguments = chunk[0].run, chunk[0].arguments
        if run.queue == UNROUTED:
            return [store.insert_unrouted(cursor, run.name, arguments, run.meta)]
        if len(chunk) == 1 and run.is_plain:
            return [store.insert_plain(cursor, run, arguments)]
        return store.insert(cursor, _runs(cursor, chunk, connection.alias))


def _runs(cursor: Cursor, chunk: Sequence[Prepared], alias: str) -> list[Run]:
    runs = []
    # By identity, since many jobs may share one long list.
    parents: dict[int, Sequence[Handle[Any]]] = {}
    for run, alike in itertools.groupby(chunk, operator.attrgetter("run")):
        group = list(alike)
        if given := group[0].overrides.get("depends_on"):
            parents[id(given)] = given
        lines = [prepared.arguments for prepared in group]
        runs.append(msgspec.structs.replace(run, arguments="\n".join(lines)))
    if parents:
        _check_parents(cursor, set().union(*parents.values()), alias)
    return runs


def _check_parents(cursor: Cursor, parents: set[Handle[Any]], alias: str) -> None:
    for parent in parents:
        if parent.database != alias:
            raise InvalidJob(f"A job in the database {alias!r} cannot depend on one in {parent.database!r}.")
    if unknown := lookup.missing(cursor, [parent.id for parent in parents if not parent.is_traceless]):
        raise JobNotFound(f"depends_on names job {unknown[0]}, which was never committed or is long gone.")


def _handles(connection: BaseDatabaseWrapper, chunk: Sequence[Prepared], ids: list[int]) -> list[Handle[Any]]:
    """A negative id is that of an earlier job, which this one merged into."""
    alias = connection.alias
    return [
        Handle(i, prepared.run.name, alias) if i > 0 else MergedHandle(-i, prepared.run.name, connection)
        for i, prepared in zip(ids, chunk, strict=True)
    ]


def _announce(handles: Sequence[Handle[Any]]) -> None:
    if job_enqueued.receivers:
        for handle in handles:
            if not isinstance(handle, MergedHandle):
                job_enqueued.send(registry.by_name.get(handle.name), handle=handle)
