"""Inserting any number of rows, all or none, while holding only a few statements' worth in memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_pgjobs.store.databases import migration_advice
from django_pgjobs.store.overlap import overlapped
from django_pgjobs.store.records import Cursor

Row = TypeVar("Row")
Argument = TypeVar("Argument")
Result = TypeVar("Result")


class Chunk(list[Row]):
    """The rows of one statement. Only a full one can have another after it."""

    is_full = False


def chunked(rows: Iterable[tuple[Row, float]]) -> Iterator[Chunk[Row]]:
    """Each row comes with the part of one statement that it fills."""
    chunk: Chunk[Row] = Chunk()
    filled = 0.0
    for row, part in rows:
        chunk.append(row)
        if (filled := filled + part) >= 1:
            chunk.is_full = True
            yield chunk
            chunk, filled = Chunk(), 0
    if chunk:
        yield chunk


def insert_all(
    connection: BaseDatabaseWrapper,
    first: Chunk[Row],
    rest: Iterator[Chunk[Row]],
    *,
    insert_alone: Callable[[list[Row]], list[int]],
    prepare: Callable[[Cursor, list[Row]], Argument],
    insert: Callable[[Cursor, Argument], list[int]],
    results: Callable[[list[Row], list[int]], list[Result]],
) -> list[Result]:
    """Join the `results` of each chunk and its ids. A lone chunk needs no transaction of its own.

    Otherwise `insert` sends one query for each, from another thread, while this one prepares the next.
    """
    if not first.is_full:
        return results(first, insert_alone(first))
    joined: list[Result] = []
    with transaction.atomic(connection.alias), migration_advice(), connection.cursor() as cursor:
        calls = ((chunk, prepare(cursor, chunk)) for chunk in itertools.chain([first], rest))
        with closing(overlapped(connection, insert, calls)) as inserted:
            for chunk, ids in inserted:
                joined += results(chunk, ids)
    return joined
