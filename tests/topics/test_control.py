"""Lag, rewinding, removal and retention."""

import datetime as dt

import pytest
from django.db import connection
from django.utils import timezone

from django_pgjobs import Topic
from django_pgjobs.models import Position, StoredEvent
from django_pgjobs.store.maintenance import empty_partition, used_partitions
from django_pgjobs.store.topics.retention import EVENTS, prune_positions
from django_pgjobs.topics import control, subscribers
from django_pgjobs.topics.delivery import Delivery
from django_pgjobs.topics.inline import run_subscribers
from tests.support import connect
from tests.topics.support import state

pytestmark = pytest.mark.django_db(transaction=True)
topic = Topic("t")


def test_lag_is_known_before_and_after_a_worker_has_run(record):
    record("a", shards=2, types=["x"])
    ids = topic.publish_many(range(5), type="x")
    Topic("unread").publish(0)
    assert (state("a").id, state("a").unread, state("a").declared) == (None, 5, True)
    run_subscribers()
    assert (state("a").unread, state("a").lag_seconds, state("a").types) == (0, 0, ["x"])
    ids += [topic.publish(0, type="y"), topic.publish(0, type="x")]
    assert (state("a").unread, state("a").oldest_unread_at) == (
        1,
        StoredEvent.objects.get(id=ids[-1]).published_at,
    )
    assert [(found.name, found.subscriptions) for found in control.topics()] == [("t", 1), ("unread", 0)]
    assert [event.id for event in control.recent_events("t", 3)] == ids[:-4:-1]


def test_rewind_replays_from_a_time(record):
    batches = record("a", shards=2)
    topic.publish(1)
    moment = timezone.now()
    topic.publish_many([2, 3], key="k")
    run_subscribers()
    batches.clear()
    assert control.rewind(" T", "a ", moment) == 2
    run_subscribers()
    assert batches.payloads == [2, 3]


def test_rewind_never_skips_an_unread_event(record):
    batches = record("a")
    topic.publish(1)
    with connect() as slow:
        slow.execute("SELECT pgjobs_publish('t', '2')")
        moment = timezone.now()
        topic.publish(3)
        assert control.rewind("t", "a", moment) == 2
        assert control.rewind("t", "a", moment + dt.timedelta(days=1)) == 2
    run_subscribers()
    assert batches.payloads == [1, 3, 2]


def test_an_unknown_subscription_gets_a_suggestion(record):
    record("search")
    topic.publish(1)
    with pytest.raises(control.UnknownSubscription, match="Did you mean 't/search'"):
        control.remove("t", "serach")


def expire(retention):
    with connection.cursor() as cursor:
        for partition in used_partitions(cursor, EVENTS):
            empty_partition(cursor, EVENTS, partition, retention)
    return StoredEvent.objects.count()


def test_events_are_kept_until_they_are_both_old_and_read(record):
    record("a")
    topic.publish(1)
    assert expire(0) == 1
    run_subscribers()
    assert expire(3600) == 1
    assert expire(0) == 0


def test_a_subscription_that_left_the_code_holds_events_until_it_is_removed(record):
    record("a")
    run_subscribers()
    del subscribers._declared["t/a"]
    subscribers._forget()
    topic.publish(1)
    assert (expire(0), state("a").declared) == (1, False)
    control.remove("t", "a")
    assert (expire(0), state("a"), Position.objects.count()) == (0, None, 0)


def test_a_running_handler_holds_no_lock_on_the_log():
    @topic.subscribe("a")
    def handler(events):
        with connect() as other:
            other.execute("LOCK pgjobs_event NOWAIT")

    topic.publish(1)
    [subscriber] = subscribers.all_subscribers()
    delivery = Delivery(subscriber, subscriber.register(connection.cursor()), 0, "default")
    delivery.run(lambda page: subscriber.deliver(page, "default"), worker=1)
    assert state("a").unread == 0


def test_pruning_keeps_each_shards_newest_position(record):
    batches = record("a", shards=2, batch_size=1)
    topic.publish_many(range(6))
    run_subscribers()
    assert prune_positions(connection.cursor(), 100) == 0
    assert prune_positions(connection.cursor(), 100, age=0) > 0
    assert Position.objects.count() == 2
    topic.publish(6)
    run_subscribers()
    assert sorted(batches.payloads) == list(range(7))
