"""`Topic`: publishing to it, and declaring who reads it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from typing import Any, TypeAlias, TypeVar, Unpack
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import Signal

from django_pgjobs import codec
from django_pgjobs.jobs.definition import JobFunction
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.store.databases import connection_for_insert, migration_advice
from django_pgjobs.store.overlap import overlapped
from django_pgjobs.store.records import Cursor
from django_pgjobs.store.topics import publish as store
from django_pgjobs.topics.brokers import Broker
from django_pgjobs.topics.events import Event
from django_pgjobs.topics.relays import Relay
from django_pgjobs.topics.subscribers import FanOut, Handler, SubscriptionOptions, audience, clean_type

F = TypeVar("F", bound=Callable[[list[Event]], object])
Key: TypeAlias = str | int | UUID | None
# Encoded payloads, with one key for all or one for each.
_Chunk: TypeAlias = tuple[list[str], str | list[str | None] | None]

# One statement inserts this much.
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
        chunk = [codec.encode(payload, self._what)], _clean_key(key)
        return self._publish(iter([chunk]), clean_type(type), database)[0]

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
        return self._publish(self._chunks(iter(payloads), key), clean_type(type), database)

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

    def _chunks(self, payloads: Iterator[Any], key: Key | Callable[[Any], Key]) -> Iterator[_Chunk]:
        encode, what = codec.encode, self._what
        key_of, one_key = (key, None) if callable(key) else (None, _clean_key(key))
        while True:
            lines, keys, size = [], [], 0
            for payload in itertools.islice(payloads, CHUNK_EVENTS):
                lines.append(line := encode(payload, what))
                if key_of is not None:
                    keys.append(_clean_key(key_of(payload)))
                if (size := size + len(line)) >= CHUNK_BYTES:
                    break
            if not lines:
                return
            yield lines, keys or one_key

    def _publish(self, chunks: Iterator[_Chunk], type: str, database: str | None) -> list[int]:
        if not (ahead := list(itertools.islice(chunks, 2))):
            return []
        connection = connection_for_insert(database)
        with (
            migration_advice(),
            transaction.atomic(connection.alias) if len(ahead) > 1 else nullcontext(),
            connection.cursor() as cursor,
        ):
            ids = self._insert(cursor, type, ahead[0])
            if len(ahead) > 1:
                ids += self._insert_rest(connection, type, itertools.chain(ahead[1:], chunks))
        if events_published.receivers:
            events_published.send(self, ids=ids, database=connection.alias)
        return ids

    def _insert(self, cursor: Cursor, type: str, chunk: _Chunk) -> list[int]:
        (lines, keys), readers = chunk, audience(self.name)
        while (ids := store.insert(cursor, self.name, type, keys, lines, readers.digest)) is None:
            store.declare(cursor, self.name, readers.digest, readers.wants_earliest)
        return ids

    def _insert_rest(self, connection: BaseDatabaseWrapper, type: str, chunks: Iterator[_Chunk]) -> list[int]:
        """The first chunk has declared the subscriptions, so each of these takes one statement."""

        def insert(cursor: Cursor, chunk: _Chunk) -> list[int]:
            return store.insert(cursor, self.name, type, chunk[1], chunk[0], digest=None) or []

        with closing(overlapped(connection, insert, enumerate(chunks))) as results:
            return [event for _, ids in results for event in ids]
