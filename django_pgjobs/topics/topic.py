"""`Topic`: publishing to it, and declaring who reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar, Unpack
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import Signal

from django_pgjobs import codec
from django_pgjobs.jobs.definition import JobFunction
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.store.chunks import chunked, insert_all
from django_pgjobs.store.databases import connection_for_insert, migration_advice
from django_pgjobs.store.records import Cursor
from django_pgjobs.store.topics import publish as store
from django_pgjobs.store.topics.publish import Row
from django_pgjobs.topics.brokers import Broker
from django_pgjobs.topics.events import Event
from django_pgjobs.topics.relays import Relay
from django_pgjobs.topics.subscribers import FanOut, Handler, SubscriptionOptions, audience, clean_type

F = TypeVar("F", bound=Callable[[list[Event]], object])
Key: TypeAlias = str | int | UUID | None

# One statement inserts this much at most.
CHUNK_EVENTS = 10_000
CHUNK_BYTES = 4 * 1024 * 1024

# Sent by the topic with `ids` and `database`, inside the publisher's transaction.
events_published = Signal()


def _clean_key(key: object) -> str | None:
    if key is None:
        return None
    if not isinstance(key, str | int | UUID):
        raise TypeError(f"An event's key must be a string, an int or a UUID, not {type(key).__name__}.")
    text = str.__str__(key) if isinstance(key, str) else str(key)
    if len(text) > 1000 or not codec.is_storable(text):
        raise ValueError("An event's key must be up to 1000 characters, without NUL or lone surrogates.")
    return text


class Topic:
    """A named log of events. Two objects with one name are the same topic."""

    def __init__(self, name: str) -> None:
        self.name = clean_name(name, "A topic's name", 80)
        self._what = f"The payload for {self.name}"

    def __repr__(self) -> str:
        return f"<Topic {self.name}>"

    def publish(self, payload: Any, *, type: str = "", key: Key = None, database: str | None = None) -> int:
        """Insert an event in the current transaction, and return its id."""
        row, type = (codec.encode(payload, self._what), _clean_key(key)), clean_type(type)
        connection = connection_for_insert(database)
        return self._announce(connection, self._insert(connection, type, [row]))[0]

    async def apublish(
        self, payload: Any, *, type: str = "", key: Key = None, database: str | None = None
    ) -> int:
        return await sync_to_async(self.publish)(payload, type=type, key=key, database=database)

    def publish_many(
        self,
        payloads: Iterable[Any],
        *,
        type: str = "",
        key: Key | Callable[[Any], Key] = None,
        database: str | None = None,
    ) -> list[int]:
        """Insert events in order, all or none. `key` may be a function of the payload."""
        if isinstance(payloads, str | bytes | Mapping):
            raise TypeError("publish_many() takes a list of payloads. For one payload, use publish().")
        type, chunks = clean_type(type), chunked(self._rows(payloads, key))
        if (first := next(chunks, None)) is None:
            return []
        connection = connection_for_insert(database)

        def prepare(cursor: Cursor, rows: list[Row]) -> store.Events:
            if rows is first:
                self._declare(cursor)
            return store.pack(self.name, type, rows)

        ids = insert_all(
            connection,
            first,
            chunks,
            insert_alone=lambda rows: self._insert(connection, type, rows),
            prepare=prepare,
            insert=store.insert,
            results=lambda _, ids: ids,
        )
        return self._announce(connection, ids)

    def subscribe(self, name: str, **options: Unpack[SubscriptionOptions]) -> Callable[[F], F]:
        """Decorate a function that is to get each event once, in lists. The name keeps its position."""
        if callable(name):
            raise TypeError('A subscription needs a name, as in @topic.subscribe("search").')

        def declare(function: F) -> F:
            Handler(self.name, name, function, options)
            return function

        return declare

    def fan_out(
        self,
        job: JobFunction[..., Any, Any],
        *,
        name: str | None = None,
        **options: Unpack[SubscriptionOptions],
    ) -> None:
        """Enqueue the job once for each event, with the payload as its keyword arguments."""
        FanOut(self.name, name, job, options)

    def relay(
        self,
        name: str,
        url: str,
        *,
        to: str | None = None,
        broker: Callable[[str, str], Broker] | None = None,
        **options: Unpack[SubscriptionOptions],
    ) -> None:
        """Send each event to a broker's stream, queue or topic called `to`, by default this topic's name."""
        Relay(self.name, name, url, self.name if to is None else to, broker, options)

    def _rows(self, payloads: Iterable[Any], key: Key | Callable[[Any], Key]) -> Iterator[tuple[Row, float]]:
        encode, what, least = codec.encode, self._what, 1 / CHUNK_EVENTS
        key_of, one_key = (key, None) if callable(key) else (None, _clean_key(key))
        for payload in payloads:
            line = encode(payload, what)
            own_key = one_key if key_of is None else _clean_key(key_of(payload))
            yield (line, own_key), least + len(line) / CHUNK_BYTES

    def _insert(self, connection: BaseDatabaseWrapper, type: str, rows: list[Row]) -> list[int]:
        events = store.pack(self.name, type, rows)
        with migration_advice(), connection.cursor() as cursor:
            while not (ids := store.insert(cursor, events, audience(self.name).digest)):
                self._declare(cursor)
        return ids

    def _declare(self, cursor: Cursor) -> None:
        readers = audience(self.name)
        store.declare(cursor, self.name, readers.digest, readers.wants_earliest)

    def _announce(self, connection: BaseDatabaseWrapper, ids: list[int]) -> list[int]:
        if events_published.receivers:
            events_published.send(self, ids=ids, database=connection.alias)
        return ids
