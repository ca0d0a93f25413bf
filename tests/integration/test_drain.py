import asyncio
import random
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db import DataError, IntegrityError, connection, transaction
from django.test import TestCase
from django.utils import translation

from django_pgjobs import (
    Cancel,
    Concurrency,
    Debounce,
    Ordered,
    Rate,
    Snooze,
    Topic,
    Unique,
    UnknownJob,
    enqueue_by_name,
    enqueue_many,
    job,
    pause,
)
from django_pgjobs.models import ArchivedJob, Claim, Job
from django_pgjobs.testing import drain, eager, running
from tests.app.jobs import async_echo, echo, fail, noop, note
from tests.app.models import Note


@pytest.fixture(
    params=[
        pytest.param("in a transaction", marks=pytest.mark.django_db),
        pytest.param("in autocommit", marks=pytest.mark.django_db(transaction=True)),
    ]
)
def _either(request):
    assert connection.in_atomic_block == (request.param == "in a transaction")


either = pytest.mark.usefixtures("_either")


def notes():
    return list(Note.objects.order_by("id").values_list("text", flat=True))


@job
def parent():
    note.enqueue("child")
    note.using(run_after=60).enqueue("later")
    Note.objects.create(text="parent")


@job
def report(job_id):
    Note.objects.create(text=f"{job_id} failed")


@job(max_attempts=2, on_failure=report)
def write_and_fail():
    Note.objects.create(text="tried")
    raise ValueError("boom")


@job(atomic=True, max_attempts=1, rules=[Ordered()])
def atomic_note(text):
    Note.objects.create(text=text)
    transaction.on_commit(lambda: Note.objects.create(text=f"{text} committed"))
    if text == "bad":
        raise ValueError(text)


@job
async def async_note(text):
    await asyncio.sleep(0)
    await Note.objects.acreate(text=text)


@job(max_attempts=1)
def break_a_query(orm):
    if orm:
        Note.objects.create(text=None)
    connection.cursor().execute("SELECT 1 / 0")


@job
def durable():
    with transaction.atomic(durable=True):
        transaction.on_commit(lambda: note.enqueue("hooked"))


@job
def with_a_failing_hook():
    def hook():
        raise ValueError("from the hook")

    with transaction.atomic():
        transaction.on_commit(hook, robust=True)
        transaction.on_commit(lambda: note("after"))


@job(takes_context=True)
def introspect(context):
    context.progress(1, 2)
    return [translation.get_language(), context.attempt, context.meta]


@job
def end_with(how):
    raise Snooze(60) if how == "snooze" else Cancel("no need")


@job(rules=[Debounce(60, key="")])
def debounced(text):
    note(text)


@job(rules=[Rate(2, per=3600)])
def rated(text):
    note(text)


@job(rules=[Unique(), Concurrency(1), Ordered(key="{key}")], takes_context=True)
def in_line(context, key, n, failures):
    if context.attempt <= failures:
        raise ValueError
    note(f"{key}{n:02}")


@job(archive=False)
def traceless():
    pass


drained = Topic("drained")
drained.fan_out(note, name="notes", types=["note"])


@drained.subscribe("echo", types=["echo"])
def repeat(events):
    for event in events:
        drained.publish({"text": event.payload["text"]}, type="note")


@job
def announce(text):
    drained.publish({"text": text}, type="echo")


@either
def test_jobs_and_subscribers_lead_to_each_other():
    announce.enqueue("a")
    drain()
    with eager():
        drained.publish({"text": "b"}, type="echo")
        assert notes() == ["a", "b"]


def test_a_subscribers_error_is_raised(db):
    drained.publish({}, type="echo")
    with pytest.raises(KeyError, match="text"):
        drain()


@either
def test_jobs_run_by_priority_and_are_archived():
    low, high = echo.enqueue((1, b"2")), async_echo.using(priority=5).enqueue(3)
    gone = traceless.enqueue()
    assert drain() == [high, low, gone]
    assert (low.result, high.result, low.attempts) == ([1, b"2"], 3, 1)
    assert ArchivedJob.objects.count() == 2
    assert not Job.objects.exists()
    assert not Claim.objects.exists()
    assert drain() == []


@either
def test_jobs_that_jobs_enqueue_run_too_and_later_ones_on_request():
    parent.enqueue()
    note.using(run_after=timedelta(days=1)).enqueue("last")
    drain()
    assert notes() == ["parent", "child"]
    drain(future=True)
    assert notes() == ["parent", "child", "later", "last"]


@either
def test_an_error_is_recorded_and_raised_and_on_failure_follows():
    handle = write_and_fail.enqueue()
    with pytest.raises(ValueError, match="boom"):
        drain()
    assert (handle.status, notes(), drain()) == ("retrying", ["tried"], [])
    drain(future=True, raise_errors=False)
    assert (handle.refresh().status, handle.attempts) == ("dead", 2)
    assert notes() == ["tried", "tried", f"{handle.id} failed"]


@either
def test_an_atomic_job_commits_or_leaves_nothing():
    handles = [atomic_note.enqueue(text) for text in ("a", "bad", "b")]
    drain(raise_errors=False)
    assert [handle.status for handle in handles] == ["succeeded", "dead", "succeeded"]
    assert notes() == ["a", "a committed", "b", "b committed"]
    with connection.cursor() as cursor:
        cursor.execute("SHOW idle_in_transaction_session_timeout")
        assert cursor.fetchone() == ("0",)


@either
def test_an_async_job_uses_the_tests_connection():
    async_note.enqueue("a")
    drain()
    assert notes() == ["a"]


@either
@pytest.mark.parametrize(("orm", "error"), [(True, IntegrityError), (False, DataError)])
def test_a_failed_query_leaves_the_connection_usable(orm, error):
    note.enqueue("before")
    handle = break_a_query.enqueue(orm)
    with pytest.raises(error):
        drain()
    assert (handle.status, notes()) == ("dead", ["before"])


@either
def test_children_follow_their_parents():
    first, doomed = note.using(run_after=60).enqueue("first"), fail.enqueue()
    note.using(depends_on=first, priority=9).enqueue("second")
    orphan = note.using(depends_on=doomed).enqueue("never")
    drain(raise_errors=False)
    assert notes() == []
    drain(future=True)
    assert (notes(), orphan.status) == (["first", "second"], "waiting")


@either
def test_debounce_and_rate_hold_jobs_until_the_future():
    for text in "abc":
        debounced.enqueue(text)
    enqueue_many(rated.prepare(text) for text in "12345")
    drain()
    assert notes() == ["1", "2"]
    drain(future=True)
    assert sorted(notes()) == [*"12345c"]


@pytest.mark.parametrize("seed", range(3))
def test_ordered_jobs_keep_their_order_through_retries(db, seed):
    rng = random.Random(seed)
    calls = [(rng.choice("abc"), n, rng.randrange(3)) for n in range(15)]
    for call in calls * 2:
        in_line.using(priority=rng.randrange(3)).enqueue(*call)
    drain(future=True, raise_errors=False)
    assert sorted(notes(), key=lambda text: text[0]) == sorted(f"{key}{n:02}" for key, n, _ in calls)


def test_a_job_has_its_context_but_not_its_callers_language(db):
    handle = introspect.using(meta={"tenant": 3}).enqueue()
    with translation.override("fr"):
        drain()
    assert (handle.result, handle.progress) == (["en-us", 1, {"tenant": 3}], (1, 2))


@either
def test_a_robust_commit_hook_may_fail(caplog):
    handle = with_a_failing_hook.enqueue()
    drain()
    assert (handle.status, notes()) == ("succeeded", ["after"])
    assert "from the hook" in caplog.text


def test_snooze_and_cancel_are_not_errors(db):
    snoozed, cancelled = end_with.enqueue("snooze"), end_with.enqueue("cancel")
    drain()
    assert (snoozed.status, snoozed.attempts, cancelled.status) == ("pending", 0, "cancelled")


def test_a_drain_that_would_never_end_is_stopped(db, monkeypatch):
    monkeypatch.setattr(running, "MOST_ROUNDS", 5)
    enqueue_many(noop.prepare(n) for n in range(20))
    assert len(drain()) == 20
    end_with.enqueue("snooze")
    with pytest.raises(RuntimeError, match=r"The last to run was .*end_with"):
        drain(future=True)


@either
def test_jobs_behind_one_that_a_rule_holds_all_run():
    enqueue_many([*(rated.prepare(text) for text in "123"), *(note.prepare(text) for text in "abcdef")])
    drain()
    assert notes() == [*"12abcdef"]
    assert not Claim.objects.exists()


@either
@pytest.mark.parametrize("seed", range(2))
def test_a_long_drain_misses_nothing_and_keeps_its_order(monkeypatch, seed):
    monkeypatch.setattr(running, "JOBS_IN_EXACT_ORDER", 4)
    rng = random.Random(seed)
    delays = rng.sample(range(100, 200), 20)
    for n, delay in enumerate(delays):
        parent.using(queue=rng.choice("ab"), priority=rng.randrange(-2, 3)).enqueue()
        in_line.enqueue("x", n, 0)
        note.using(run_after=delay).enqueue(f"t{delay}")
    rated_ones = enqueue_many(rated.prepare(f"r{n}") for n in range(12))
    drain()
    assert (notes().count("child"), notes().count("later")) == (20, 0)
    assert [text for text in notes() if text[0] == "x"] == [f"x{n:02}" for n in range(20)]
    drain(future=True)
    assert [text for text in notes() if text[0] == "t"] == [f"t{delay}" for delay in sorted(delays)]
    assert {handle.status for handle in rated_ones} == {"succeeded"}
    assert not Job.objects.exists()


def test_only_the_given_queues_run_and_never_paused_ones(db):
    for queue in ("a", "b", "paused"):
        note.using(queue=queue).enqueue(queue)
    pause("paused")
    drain(queues="b", future=True)
    assert notes() == ["b"]
    drain(future=True)
    assert notes() == ["b", "a"]


def test_a_job_enqueued_through_sql_runs_and_an_unknown_one_raises(db):
    connection.cursor().execute("""SELECT pgjobs_enqueue('tests.app.jobs.note', '{"text": "sql"}')""")
    assert len(drain()) == 1
    assert notes() == ["sql"]
    enqueue_by_name("no.such.job")
    with pytest.raises(UnknownJob, match=r"no\.such\.job"):
        drain()


@pytest.mark.django_db(databases=["default", "other"])
def test_each_database_is_drained_by_itself():
    handle = echo.using(database="other").enqueue(1)
    assert drain() == []
    assert drain(database="other") == [handle]


@either
def test_eager_runs_each_job_as_it_is_enqueued():
    with eager():
        assert echo.enqueue(1).wait(0) == 1
        assert echo.using(run_after=3600).enqueue(2).result == 2
        assert [handle.result for handle in enqueue_many(map(async_echo.prepare, "ab"))] == ["a", "b"]
        parent.enqueue()
        debounced.enqueue("now")
        assert notes() == ["parent", "child", "now"]
        with pytest.raises(ValueError, match="boom"):
            write_and_fail.enqueue()
    assert echo.enqueue(3).status == "pending"


def test_eager_can_leave_errors_in_the_job(db):
    with eager(raise_errors=False):
        handle = write_and_fail.enqueue()
    assert (handle.status, handle.attempts) == ("retrying", 1)


class InTestCase(TestCase):
    def test_durable_blocks_and_commit_hooks_work_once(self):
        with self.captureOnCommitCallbacks(execute=True):
            durable.enqueue()
            drain()
        drain()
        assert notes() == ["hooked"]

    @eager()
    def test_eager_decorates(self):
        assert echo.enqueue(1).result == 1

    async def test_async_tests(self):
        await async_note.aenqueue("drained")
        await sync_to_async(drain)()
        with eager():
            await async_note.aenqueue("eager")
        assert await sync_to_async(notes)() == ["drained", "eager"]
