import datetime as dt
from decimal import Decimal
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.core import checks
from django.db import transaction
from django.utils import timezone

from django_pgjobs import InvalidJob, Topic, UnsupportedValue, job
from django_pgjobs.models import Declaration, Job, StoredEvent
from django_pgjobs.topics import topic as topic_module
from django_pgjobs.topics.inline import run_subscribers
from django_pgjobs.topics.subscribers import all_subscribers
from tests.app.jobs import echo
from tests.app.models import Note
from tests.topics.jobs import receipt
from tests.topics.support import sql

topic = Topic("t")


def test_an_event_arrives_as_it_was_published(db, record):
    batches = record("a")
    payloads = [{"z": 1, "a": [1e22, Decimal("1.10"), b"\0"]}, "\0\ud800\n'%s", None, {"$pgjobs": 1}, uuid4()]
    ids = [topic.publish(payload, type=' cre"ated ', key="it's\n,") for payload in payloads]
    run_subscribers()
    assert repr(batches.payloads) == repr(payloads)
    assert [(e.id, e.type, e.key) for e in batches.events] == [(id, 'cre"ated', "it's\n,") for id in ids]
    assert abs(batches.events[0].published_at - timezone.now()) < dt.timedelta(minutes=5)


def test_keys_may_be_numbers_or_come_from_the_payload(db):
    async_to_sync(topic.apublish)(0, key=7)
    topic.publish_many([1, 2], key="same")
    topic.publish_many([3, None], key=lambda payload: payload)
    assert [event.key for event in StoredEvent.objects.order_by("id")] == ["7", "same", "same", "3", None]


def test_publish_many_is_all_or_none_across_statements(transactional_db, monkeypatch):
    monkeypatch.setattr(topic_module, "CHUNK_EVENTS", 2)
    with pytest.raises(UnsupportedValue):
        topic.publish_many([*range(9), object()])
    assert topic.publish_many([]) == []
    ids = topic.publish_many(iter(range(5)))
    assert list(StoredEvent.objects.order_by("id").values_list("id", "payload")) == list(
        zip(ids, range(5), strict=True)
    )


def test_ids_are_right_when_others_draw_some_meanwhile(db):
    sql("""
        CREATE FUNCTION draw() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM nextval(''pgjobs_event_id_seq'') WHERE NEW.id % 3 = 0; RETURN NEW; END';
        CREATE TRIGGER draw BEFORE INSERT ON pgjobs_event FOR EACH ROW EXECUTE FUNCTION draw()
    """)
    ids = topic.publish_many(range(10)) + topic.publish_many(range(10))
    assert ids == list(StoredEvent.objects.order_by("id").values_list("id", flat=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: topic.publish({"note": Note()}), r"payload for t: \['note'\] is a model instance"),
        (lambda: topic.publish("x" * 17_000_000), "past the limit"),
        (lambda: topic.publish(1, key="\0"), "key must be"),
        (lambda: topic.publish(1, key=[]), "key must be"),
        (lambda: topic.publish(1, type="a\nb"), "type must be"),
        (lambda: topic.publish_many({"a": 1}), "use publish"),
        (lambda: Topic(""), "name must be"),
        (lambda: topic.subscribe(print), "needs a name"),
    ],
)
def test_bad_input_is_refused_before_any_sql(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


async def coroutine(events): ...


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (len, {"batchsize": 1}, "Did you mean 'batch_size'"),
        (len, {"batch_size": 0}, "batch_size must be"),
        (len, {"shards": "2"}, "shards must be"),
        (len, {"start": "now"}, "start must be"),
        (len, {"types": []}, "at least one type"),
        (coroutine, {}, "plain def"),
        (lambda: None, {}, "one argument"),
        (echo, {}, "use fan_out"),
    ],
)
def test_a_bad_subscription_is_refused(function, options, message):
    with pytest.raises(InvalidJob, match=message):
        topic.subscribe("a", **options)(function)


def test_two_handlers_cannot_share_a_name():
    topic.subscribe("a")(len)
    with pytest.raises(InvalidJob, match="both have the subscription t/a"):
        topic.subscribe("a")(repr)


def test_a_publish_is_one_query_however_many_subscribe(db, record, django_assert_num_queries):
    for number in range(20):
        record(f"s{number}")
    topic.publish(0)
    with django_assert_num_queries(1):
        topic.publish(1)


def test_a_new_subscription_starts_where_its_code_first_published(transactional_db, record):
    topic.publish("older")
    new, earliest = record("new"), record("earliest", start=" Earliest")
    with transaction.atomic():
        topic.publish("rolled back, with its declaration")
        transaction.set_rollback(True)
    topic.publish("newer")
    run_subscribers()
    assert (new.payloads, earliest.payloads) == (["newer"], ["older", "newer"])


def test_fan_out_makes_a_job_for_each_event_of_its_types(db):
    topic.fan_out(receipt, types="created")
    topic.publish_many([{"n": 1}, {"n": 2}], type="created")
    topic.publish("of no interest", type="deleted")
    run_subscribers()
    run_subscribers()
    assert [job.kwargs for job in Job.objects.order_by("id")] == [{"n": 1}, {"n": 2}]


def test_large_payloads_make_smaller_batches(transactional_db, record):
    batches = record("a")
    topic.publish_many([1, *["x" * 6_000_000] * 3, 2])
    run_subscribers()
    assert [len(batch) for batch in batches] == [3, 2]


def test_a_subscription_may_be_declared_by_a_call_outside_any_import(record):
    record("a")
    assert checks.run_checks() == []
    assert all_subscribers()[0].job.run.name == "topic:t/a"


@job(aliases=["shop.jobs.former"])
def moved(n): ...


def test_a_fan_out_does_not_lose_its_position_when_its_job_moves():
    with pytest.raises(InvalidJob, match="Pass name="):
        topic.fan_out(moved)
    topic.fan_out(moved, name="shop.jobs.former")
    assert [str(subscriber) for subscriber in all_subscribers()] == ["t/shop.jobs.former"]


def test_a_bulk_publish_declares_its_subscriptions_once(transactional_db, record, monkeypatch):
    monkeypatch.setattr(topic_module, "CHUNK_EVENTS", 2)
    batches = record("a")
    ids = topic.publish_many(range(5)) + topic.publish_many(range(4))
    assert Declaration.objects.count() == 1
    run_subscribers()
    assert [event.id for event in batches.events] == ids
