import asyncio
import datetime as dt
import tracemalloc

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.db.transaction import TransactionManagementError
from django.utils import timezone

from django_pgjobs import (
    InvalidJob,
    UnsupportedValue,
    aenqueue_many,
    aget_job,
    enqueue_by_name,
    enqueue_many,
    job,
    job_enqueued,
)
from django_pgjobs.jobs import enqueue
from django_pgjobs.models import Job
from tests.app.jobs import echo, noop
from tests.app.models import Note

pytestmark = pytest.mark.django_db


@job(name="custom name", aliases=["former name"], queue="named")
def any_signature(a, /, b, c=3, *rest, d, self=None, **extra):
    return [a, b, c, rest, d, self, extra]


@job
def place_order(order_id, note=""):
    pass


def test_arguments_are_stored_by_name_and_can_be_searched():
    handle = place_order.enqueue(7)
    place_order.enqueue(order_id=8, note="gift")
    assert Job.objects.get(kwargs__order_id=7).id == handle.id
    assert Job.objects.get(kwargs__note__icontains="GIF").kwargs == {"order_id": 8, "note": "gift"}
    assert Job.objects.filter(kwargs__order_id__gt=6, kwargs__has_key="note").count() == 1
    assert list(Job.objects.order_by("id").values_list("kwargs__order_id", flat=True)) == [7, 8]


def test_every_kind_of_parameter_reaches_the_worker(burst):
    handles = [
        any_signature.enqueue(1, 2, 30, 4, 5, d=6, self=7, e=8),
        any_signature.enqueue(1, d=6, b=2),
        enqueue_by_name(" former name ", a=1, b=2, d=0),
    ]
    burst()
    assert [handle.result for handle in handles] == [
        [1, 2, 30, [4, 5], 6, 7, {"e": 8}],
        [1, 2, 3, [], 6, None, {}],
        [1, 2, 3, [], 0, None, {}],
    ]


@pytest.mark.parametrize("overrides", [{}, {"run_after": 5, "meta": {"a": 1}}])
def test_an_enqueue_is_one_statement(django_assert_num_queries, overrides):
    with django_assert_num_queries(1):
        noop.using(**overrides).enqueue()


def test_using_changes_one_enqueue_and_not_the_job():
    due = timezone.now() + dt.timedelta(days=1)
    noop.using(queue=" mail ", priority=-7).using(
        run_after=due, expires=60, meta={"day": due.date()}
    ).enqueue()
    noop.enqueue()
    changed, plain = Job.objects.order_by("id")
    assert (changed.queue, changed.priority, changed.run_at) == ("mail", -7, due)
    assert (changed.expires_at, changed.meta) == (due + dt.timedelta(minutes=1), {"day": due.date()})
    assert (plain.queue, plain.priority, plain.meta, plain.status) == ("default", 0, None, "pending")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: place_order.enqueue(), TypeError, "missing a required argument: 'order_id'"),
        (lambda: place_order.enqueue(1, order_id=1), TypeError, "multiple values"),
        (lambda: place_order.enqueue(1, 2, 3), TypeError, "too many"),
        (lambda: place_order.enqueue(1, notes=""), TypeError, "unexpected keyword argument 'notes'"),
        (lambda: enqueue_by_name(place_order.name, order=1), TypeError, "order_id"),
        (lambda: place_order.enqueue(Note()), UnsupportedValue, "order_id.*pass its pk"),
        (lambda: noop.using(delay=5), InvalidJob, "'delay' is not an option"),
        (lambda: noop.using(run_after=dt.datetime(2030, 1, 1)), InvalidJob, "time zone"),  # noqa: DTZ001
        (lambda: noop.using(run_after="tomorrow"), InvalidJob, "must be a datetime"),
        (lambda: noop.using(queue="a\0"), InvalidJob, "printable"),
        (lambda: noop.using(meta={"user": Note()}), InvalidJob, "pass its pk"),
        (lambda: noop.using(database="defualt"), InvalidJob, "Did you mean 'default'"),
        (lambda: enqueue_many([noop.prepare(), noop]), TypeError, r"job.prepare\(\)"),
        (lambda: enqueue_many([noop.prepare(), noop.using(database="other").prepare()]), InvalidJob, "span"),
    ],
)
def test_bad_input_is_refused_before_any_sql(call, error, message, django_assert_num_queries):
    with django_assert_num_queries(0), pytest.raises(error, match=message):
        call()
    assert not connection.needs_rollback


def test_enqueue_many_keeps_the_order_of_any_mix(monkeypatch):
    monkeypatch.setattr(enqueue, "CHUNK_JOBS", 7)
    kinds = [echo, echo, echo.using(priority=4), noop]
    handles = enqueue_many(kinds[n % 4].prepare(n) for n in range(40))
    rows = list(Job.objects.order_by("id"))
    assert [handle.id for handle in handles] == [row.id for row in rows]
    assert [(row.name, row.priority, *row.kwargs.values()) for row in rows] == [
        (kinds[n % 4].name, 4 * (n % 4 == 2), n) for n in range(40)
    ]
    assert enqueue_many([]) == []


@pytest.mark.parametrize("bad", [3, 30])
def test_enqueue_many_is_all_or_none(monkeypatch, bad):
    monkeypatch.setattr(enqueue, "CHUNK_JOBS", 7)
    with pytest.raises(UnsupportedValue):
        enqueue_many(echo.prepare(object() if n == bad else n) for n in range(40))
    assert not Job.objects.exists()


def test_enqueue_many_does_not_hold_the_arguments_of_a_generator(monkeypatch):
    monkeypatch.setattr(enqueue, "CHUNK_BYTES", 200_000)
    tracemalloc.start()
    enqueue_many(echo.prepare(str(n) * 20_000) for n in range(100, 500))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4_000_000


def test_a_generator_may_use_the_database_as_it_goes(monkeypatch):
    monkeypatch.setattr(enqueue, "CHUNK_JOBS", 3)
    Note.objects.bulk_create(Note(text=str(n)) for n in range(20))
    assert len(enqueue_many(echo.prepare(note.text) for note in Note.objects.iterator(chunk_size=2))) == 20


def test_aenqueue():
    async def view():
        handles = await asyncio.gather(echo.aenqueue(1), echo.using(queue="x").aenqueue(2))
        return [(handle.status, (await handle.arefresh()).state.queue) for handle in handles]

    assert async_to_sync(view)() == [("pending", "default"), ("pending", "x")]


def test_async_code_can_enqueue_many_and_control_them():
    async def view():
        first, second = await aenqueue_many(echo.using(run_after=60).prepare(n) for n in range(2))
        assert first.status == "pending"
        assert await first.acancel()
        assert await second.aretry()
        assert not await second.aretry()
        return [(await aget_job(handle.id)).status for handle in (first, second)]

    assert async_to_sync(view)() == ["cancelled", "pending"]


def test_job_enqueued_is_sent_for_each_job():
    seen = []

    def receiver(sender, handle, **kwargs):
        seen.append((sender, handle))

    job_enqueued.connect(receiver)
    handles = [noop.using(priority=1).enqueue(), *enqueue_many([echo.prepare(1)])]
    assert seen == list(zip([noop, echo], handles, strict=True))


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_transaction_on_another_database_is_not_silently_escaped():
    with transaction.atomic("other"):
        with pytest.raises(TransactionManagementError, match="database='other'"):
            noop.enqueue()
        there = noop.using(database="other").enqueue()
        noop.using(database="default").enqueue()
    assert (there.database, there.status) == ("other", "pending")
    assert (Job.objects.count(), Job.objects.using("other").count()) == (1, 1)
