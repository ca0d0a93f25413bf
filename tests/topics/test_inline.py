"""Subscribers on the test's own connection, inside a transaction that never commits."""

import pytest
from django.db import transaction

from django_pgjobs import Topic, pause
from django_pgjobs.topics.inline import run_subscribers
from tests.app.models import Note


def test_uncommitted_events_are_handled_once_in_batches(db, record):
    batches = record("a", batch_size=2)
    ids = Topic("t").publish_many(range(5))
    assert run_subscribers() == 5
    assert [[event.id for event in batch] for batch in batches] == [ids[:2], ids[2:4], ids[4:]]
    assert run_subscribers() == 0
    Topic("t").publish(5)
    assert run_subscribers() == 1


def test_an_error_is_raised_and_leaves_the_batch_unread(db):
    broken = [True]

    @Topic("t").subscribe("a")
    def handler(events):
        Note.objects.create(text="written")
        if broken:
            raise ZeroDivisionError

    Topic("t").publish(1)
    with pytest.raises(ZeroDivisionError):
        run_subscribers()
    assert not Note.objects.exists()
    broken.clear()
    assert run_subscribers() == 1
    assert Note.objects.count() == 1


def test_what_a_handler_publishes_is_handled_too(db, record):
    Topic("first").subscribe("a")(lambda events: Topic("t").publish("second"))
    batches = record("a", shards=3)
    Topic("first").publish(1)
    assert run_subscribers() == 2
    assert batches.payloads == ["second"]


def test_events_handled_before_their_commit_are_not_handled_after_it(transactional_db, record):
    batches = record("a")
    Topic("t").publish(1)
    with transaction.atomic():
        Topic("t").publish(2)
        run_subscribers()
        Topic("t").publish(3)
    run_subscribers()
    assert batches.payloads == [1, 2, 3]


def test_queues_choose_and_pause_subscribers(db, record):
    chosen, other, paused = (record(name, queue=name) for name in "abc")
    pause("c")
    Topic("t").publish(1)
    run_subscribers(queues=["a", "c"])
    assert (chosen.payloads, other.payloads, paused.payloads) == ([1], [], [])
