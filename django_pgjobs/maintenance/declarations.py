"""Keeps the schedule table in step with the code, while different code may run on different workers.

A row remembers the versions that it has had. Code that brings a new version takes the row at once. Code with
an earlier version, or none, only casts doubt on it, which any worker with the current version lifts. If the
doubt stands, the earlier version comes back (a rollback) or the row is deleted (the code dropped it).
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial

from django.db import transaction

from django_pgjobs.jobs import registry
from django_pgjobs.jobs.schedules import Declaration
from django_pgjobs.models.schedules import DOUBT_STANDS_AFTER
from django_pgjobs.store import schedules as store
from django_pgjobs.store.records import Cursor
from django_pgjobs.store.schedules import Row

# How long a row that was confirmed is left in peace.
TRUSTED_FOR = timedelta(seconds=20)
# Long enough that a schedule outlives an outage of the only workers that declare it.
DELETED_AFTER = timedelta(days=7)
VERSIONS_KEPT = 20

Write = Callable[[Cursor], None]


def synchronise(cursor: Cursor, database: str, declarations: Sequence[Declaration]) -> bool:
    """Writes nothing while all workers agree. False if another worker was in the way."""
    names = [declaration.name for declaration in declarations if declaration.name]
    if not any(_writes(declarations, store.declared(cursor, names))):
        return True
    with transaction.atomic(database):
        if not store.lock_declarations(cursor):
            return False
        for write in _writes(declarations, store.declared(cursor, names)):
            write(cursor)
    return True


def _writes(declarations: Sequence[Declaration], rows: Sequence[Row]) -> Iterator[Write]:
    matches = match(declarations, rows)
    for declaration in declarations:
        row = matches.get(declaration.version)
        if row is None or declaration.version not in row.versions:
            yield partial(_take, declaration, row)
        elif declaration.version == row.versions[0]:
            if row.doubted_at is not None or _columns(row) != declaration.columns:
                yield partial(_take, declaration, row)
        elif _doubted_for(row) > DOUBT_STANDS_AFTER:
            yield partial(_take, declaration, row)
        else:
            yield from _doubt(row)
    matched = {row.id for row in matches.values()}
    for row in rows:
        if row.id not in matched and row.versions:
            yield from _doubt(row)
            # One that an operator disabled must still be so if it comes back.
            if row.enabled and _doubted_for(row) > DELETED_AFTER:
                yield partial(store.delete, row=row)


def _doubted_for(row: Row) -> timedelta:
    return row.now - (row.doubted_at or row.now)


def _doubt(row: Row) -> Iterator[Write]:
    if row.doubted_at is None and (row.declared_at is None or row.declared_at < row.now - TRUSTED_FOR):
        yield partial(store.update, row=row, changes={"doubted_at": row.now})


def _take(declaration: Declaration, row: Row | None, cursor: Cursor) -> None:
    job = declaration.job.name
    name = declaration.name or (row.name if row and row.job == job else store.free_name(cursor, job))
    row = row or store.create(cursor, name)
    earlier = [version for version in row.versions if version != declaration.version]
    changes = {
        **declaration.columns,
        "name": name,
        "versions": [declaration.version, *earlier][:VERSIONS_KEPT],
        "declared_at": row.now,
        "doubted_at": None,
    }
    # An occurrence that fell due during the deploy is still owed.
    is_owed = row.next_run_at is not None and row.next_run_at <= row.now
    if _timing(_columns(row)) != _timing(declaration.columns) and not is_owed:
        changes |= {"next_run_at": None, "changed_at": row.now}
    store.update(cursor, row, changes)


def _columns(row: Row) -> dict[str, object]:
    every = None if row.every is None else timedelta(seconds=row.every)
    return {
        "job": row.job,
        "kwargs": row.kwargs,
        "cron": row.cron,
        "every": every,
        "tz": row.tz,
        "overlap": row.overlap,
    }


def _timing(columns: dict[str, object]) -> Hashable:
    return columns["cron"], columns["every"], columns["tz"]


def match(declarations: Sequence[Declaration], rows: Sequence[Row]) -> dict[str, Row]:
    """The row of each declaration that has one, by its version.

    A schedule without a name is recognised by what has stayed the same, so that an edit keeps its row.
    """
    matches: dict[str, Row] = {}
    free = {row.id: row for row in rows}

    def pair(
        of_declaration: Callable[[Declaration], Hashable], of_row: Callable[[Row], Iterable[Hashable]]
    ) -> None:
        candidates: dict[Hashable, list[Row]] = {}
        for row in free.values():
            for key in of_row(row):
                candidates.setdefault(key, []).append(row)
        for declaration in declarations:
            if declaration.version not in matches:
                found = (row for row in candidates.get(of_declaration(declaration), ()) if row.id in free)
                if (first := next(found, None)) is not None:
                    matches[declaration.version] = free.pop(first.id)

    def pair_alike(key: Callable[[dict[str, object]], Hashable], even_named: bool = False) -> None:
        pair(
            lambda d: (d.job.name, key(d.columns)) if even_named or not d.name else None,
            lambda row: [(_current_name(row.job), key(_columns(row)))] if _was_unnamed(row) else [],
        )

    pair(lambda declaration: declaration.name, lambda row: [row.name])
    pair(lambda declaration: declaration.version, lambda row: row.versions[:1])
    pair(lambda declaration: declaration.version, lambda row: row.versions)
    pair_alike(lambda columns: (columns["kwargs"], _timing(columns)), even_named=True)
    pair_alike(lambda columns: columns["kwargs"])
    pair_alike(_timing)
    pair_alike(lambda columns: None)
    return matches


def _was_unnamed(row: Row) -> bool:
    return bool(row.versions) and re.sub(r" #\d+$", "", row.name) == row.job


def _current_name(job: str) -> str:
    return registry.by_name[job].name if job in registry.by_name else job
