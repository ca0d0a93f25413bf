"""Running subscribers on the caller's own connection, for tests."""

import functools
from collections.abc import Collection

from django.db import transaction

from django_pgjobs.models import Queue
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.records import Cursor
from django_pgjobs.store.topics import consume
from django_pgjobs.topics.delivery import Delivery
from django_pgjobs.topics.subscribers import Subscriber, all_subscribers


def run_subscribers(database: str | None = None, queues: Collection[str] | None = None) -> int:
    """Run handlers and fan-outs until nothing is unread, and return how many events they took.

    A handler's error is raised, and its batch stays unread. Relays are left alone.
    """
    chosen = [s for s in all_subscribers() if s.kind != "relay" and (queues is None or s.queue in queues)]
    if not chosen:
        return 0
    connection = connection_for(database)
    alias, total = connection.alias, 0
    paused = set(Queue.objects.using(alias).values_list("name", flat=True))
    with connection.cursor() as cursor:
        by_id = {known.register(cursor): known for known in chosen if known.queue not in paused}
        while handled := sum(
            _run_batch(cursor, by_id[subscription], subscription, shard, alias)
            for subscription, shard in consume.shards_with_news(cursor, by_id)
        ):
            total += handled
    return total


def _run_batch(cursor: Cursor, subscriber: Subscriber, subscription: int, shard: int, alias: str) -> int:
    deliver = functools.partial(subscriber.deliver, database=alias)
    with transaction.atomic(alias):
        (delivery := Delivery(subscriber, subscription, shard, alias)).run(deliver)
        if delivery.batch is not None:
            return delivery.batch[1].size
        if (page := consume.take_own(cursor, subscription, shard, subscriber.batch_size)) is None:
            return 0
        deliver(page)
        return page.size
