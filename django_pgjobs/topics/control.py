"""What operators see of topics, and do to subscriptions."""

import dataclasses
import datetime as dt
from collections import Counter

from django.utils import timezone

from django_pgjobs import conf
from django_pgjobs.models import StoredEvent
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.records import Cursor
from django_pgjobs.store.topics import control as store
from django_pgjobs.topics.subscribers import all_subscribers

# Counting a shard's unread events stops here.
MOST_UNREAD = 1_000_000


class UnknownSubscription(LookupError):
    """The database has no subscription of that name to that topic."""


@dataclasses.dataclass(frozen=True)
class TopicState:
    name: str
    last_published_at: dt.datetime | None
    subscriptions: int


@dataclasses.dataclass(frozen=True)
class SubscriptionState:
    # None, and `kind` and `queue` empty, while only publishers have seen it.
    id: int | None
    topic: str
    name: str
    kind: str
    queue: str
    shards: int
    types: list[str] | None
    unread: int
    oldest_unread_at: dt.datetime | None
    lag_seconds: float
    moved_at: dt.datetime
    # Why its next batch last failed.
    error: str
    # Whether this process's code has it.
    declared: bool


def topics(database: str | None = None) -> list[TopicState]:
    with connection_for(database).cursor() as cursor:
        published = store.last_published(cursor)
        readers = Counter(topic for topic, _ in store.names(cursor))
    return [TopicState(name, published.get(name), readers[name]) for name in sorted({*published, *readers})]


def subscriptions(database: str | None = None, most: int = MOST_UNREAD) -> list[SubscriptionState]:
    with connection_for(database).cursor() as cursor:
        return _states(cursor, most)


def _states(cursor: Cursor, most: int, only: int | None = None) -> list[SubscriptionState]:
    declared = {(known.topic, known.name) for known in all_subscribers()}
    return [
        SubscriptionState(**row, declared=(row["topic"], row["name"]) in declared)
        for row in store.lag(cursor, most, only)
    ]


def recent_events(
    topic: str | None = None, limit: int = 50, database: str | None = None
) -> list[StoredEvent]:
    """Newest first, with their payloads deferred."""
    connection = connection_for(database)
    events = StoredEvent.objects.using(connection.alias).defer("payload").order_by("-id")
    if topic is not None:
        with connection.cursor() as cursor:
            events = events.filter(id__in=store.recent_ids(cursor, topic, limit))
    return list(events[:limit])


def rewind(topic: str, name: str, to: dt.datetime, database: str | None = None) -> int:
    """Deliver again what was published at `to` or later, and return how many events are now unread."""
    if not isinstance(to, dt.datetime):
        raise TypeError(f"A subscription is rewound to a datetime, not {to!r}.")
    with connection_for(database).cursor() as cursor:
        found = _find(cursor, topic, name)
        if (subscription := store.names(cursor)[found]) is None:
            known = next((s for s in all_subscribers() if (s.topic, s.name) == found), None)
            if known is None:
                raise UnknownSubscription(f"No worker has run {'/'.join(found)} yet, and this code lacks it.")
            subscription = known.register(cursor)
        store.rewind(cursor, subscription, timezone.make_aware(to) if timezone.is_naive(to) else to)
        return sum(state.unread for state in _states(cursor, MOST_UNREAD, subscription))


def remove(topic: str, name: str, database: str | None = None) -> None:
    """Forget a subscription's position. Code that still declares it makes it anew."""
    with connection_for(database).cursor() as cursor:
        store.remove(cursor, *_find(cursor, topic, name))


def _find(cursor: Cursor, topic: str, name: str) -> tuple[str, str]:
    known, asked = store.names(cursor), (topic.strip(), name.strip())
    if asked in known:
        return asked
    label = "/".join(asked)
    alike = [pair for pair in known if "/".join(pair).casefold() == label.casefold()]
    if len(alike) == 1:
        return alike[0]
    hint = conf.suggest(label, map("/".join, known)) if known else "There are none."
    raise UnknownSubscription(f"There is no subscription {label!r}. {hint}")
