"""What becomes of a job, in a real worker."""

import datetime as dt
import sys

import pytest
from django.db import connection, transaction
from django.utils import timezone

from django_pgjobs import (
    Abort,
    Cancel,
    JobFailed,
    JobNotFound,
    Snooze,
    enqueue_by_name,
    enqueue_many,
    get_job,
    job,
    job_finished,
    job_started,
)
from django_pgjobs.jobs import failures
from django_pgjobs.jobs.options import Policy
from django_pgjobs.models import ArchivedJob, DeadJob, FailedJob, Job
from tests.app.jobs import echo, fail, gated, noop, note
from tests.app.models import Note
from tests.support import connect, until, until_status

ENDINGS = {"abort": Abort, "cancel": Cancel, "key": KeyError, "exit": SystemExit, "os": OSError}


@job(takes_context=True, backoff=0)
def flaky(context, failures):
    if context.attempt <= failures:
        raise ValueError(f"attempt {context.attempt}")
    return context.meta


@job(retry_on=OSError, backoff=lambda attempt, exception: dt.timedelta(hours=attempt + len(str(exception))))
def end_with(ending):
    raise ENDINGS[ending]("why")


@job
def failing_by_default():
    raise ValueError


@job(max_attempts=1)
def snooze_once(delay):
    if Note.objects.get_or_create(text=f"snoozed {delay}")[1]:
        raise Snooze(delay)


@job(atomic=True, takes_context=True, backoff=0)
def pay(context, failures):
    Note.objects.create(text="paid")
    note.enqueue("receipt")
    if context.attempt <= failures:
        raise ValueError
    return context.attempt


@job(atomic=True)
def pay_with_failing_hook():
    Note.objects.create(text="paid")
    transaction.on_commit(lambda: 1 / 0)


@job(archive=False, max_attempts=1)
def traceless(ok):
    assert ok


@job(sensitive=["card"], max_attempts=1)
def charge(amount, card):
    if amount < 0:
        raise ValueError(f"cannot charge {card}")
    return len(card)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@job(max_attempts=1)
def misbehave(how):
    if how == "unprintable":
        raise Unprintable
    if how == "exit":
        sys.exit(3)
    return object()


@job
def signalled(ok):
    assert ok


@job(takes_context=True)
async def add_parents(context):
    return sum((await context.aparent_results()).values())


def on_signal(sender, context, status="started", **kwargs):
    Note.objects.create(text=f"{context.id} {status}")


job_started.connect(on_signal, sender=signalled)
job_finished.connect(on_signal, sender=signalled)


def test_a_job_is_retried_until_it_succeeds_or_runs_out(burst):
    recovers = flaky.using(meta={"tenant": 7}).enqueue(2)
    dies = flaky.enqueue(9)
    patient = flaky.using(max_attempts=5).enqueue(4)
    output = burst()

    assert (recovers.status, recovers.attempts, recovers.result) == ("succeeded", 3, {"tenant": 7})
    assert [(e.attempt, e.type, e.message) for e in recovers.errors] == [
        (1, "builtins.ValueError", "attempt 1"),
        (2, "builtins.ValueError", "attempt 2"),
    ]
    assert "in flaky\n" in recovers.errors[0].traceback
    assert (dies.status, dies.attempts, DeadJob.objects.get().error_message) == ("dead", 3, "attempt 3")
    assert (patient.status, patient.attempts) == ("succeeded", 5)
    assert f"flaky #{dies.id} dead" in output
    assert "Traceback" in output

    assert dies.retry()
    assert (dies.status, dies.retry()) == ("pending", False)
    burst()
    assert (dies.refresh().status, dies.attempts, len(dies.errors)) == ("dead", 6, 6)


def test_exceptions_choose_the_end(burst):
    handles = {ending: end_with.enqueue(ending) for ending in ENDINGS}
    default = failing_by_default.enqueue()
    burst()

    assert {ending: (handle.status, handle.attempts) for ending, handle in handles.items()} == {
        "abort": ("dead", 1),
        "cancel": ("cancelled", 1),
        "key": ("dead", 1),
        "exit": ("dead", 1),
        "os": ("retrying", 1),
    }
    delays = {
        row.id: get_job(row.id).state.run_at - get_job(row.id).errors[0].at for row in FailedJob.objects.all()
    }
    assert delays[handles["os"].id] == dt.timedelta(hours=4)
    assert 13 < delays[default.id].total_seconds() < 17
    with pytest.raises(JobFailed, match=r"is cancelled.*why"):
        handles["cancel"].wait()


def test_default_backoff_grows_fourfold_up_to_an_hour():
    for attempt, expected in [(1, 15), (2, 60), (3, 240), (4, 960), (5, 3450), (10**6, 3450)]:
        delays = {failures.backoff(Policy(), attempt, ValueError()) for _ in range(50)}
        assert len(delays) > 1
        assert all(0.89 * expected < delay <= min(1.11 * expected, 3600) for delay in delays)


def test_a_snooze_spends_no_attempt(burst):
    soon, later = snooze_once.enqueue(0), snooze_once.enqueue(3600)
    burst()
    assert (soon.status, soon.attempts, soon.errors) == ("succeeded", 1, [])
    assert (later.status, later.attempts) == ("pending", 0)
    assert later.state.run_at > timezone.now() + dt.timedelta(minutes=59)


def test_an_atomic_job_commits_its_writes_with_its_end(burst):
    handle = pay.enqueue(2)
    burst()
    assert (handle.status, handle.result) == ("succeeded", 3)
    assert sorted(Note.objects.values_list("text", flat=True)) == ["paid", "receipt"]


def test_an_atomic_job_that_has_committed_is_not_run_again(burst):
    handle = pay_with_failing_hook.enqueue()
    assert "ZeroDivisionError" in burst()
    assert (handle.status, Note.objects.count()) == ("succeeded", 1)


def test_without_archive_only_success_leaves_no_row(burst):
    good, bad = traceless.enqueue(True), traceless.enqueue(False)
    burst()
    assert (good.wait(0), good.status, bad.status) == (None, "succeeded", "dead")
    assert not ArchivedJob.objects.exists()
    with pytest.raises(JobNotFound):
        get_job(good.id)


def test_sensitive_arguments_are_never_archived_logged_or_kept_in_errors(burst):
    card = "4242-4242"
    paid, failed, cancelled = charge.enqueue(5, card), charge.enqueue(-5, card), charge.enqueue(6, card)
    cancelled.cancel()
    output = burst()
    assert (paid.result, failed.errors[0].message) == (9, "cannot charge ********")
    assert DeadJob.objects.get().kwargs["card"] == card
    failed.cancel()
    with connection.cursor() as cursor:
        cursor.execute("SELECT string_agg(a::text, '') FROM pgjobs_archive a")
        assert card not in cursor.fetchone()[0] + output
    assert [row.kwargs for row in ArchivedJob.objects.order_by("id")] == [{"amount": n} for n in (5, -5, 6)]


def test_an_outcome_that_a_hidden_failover_undoes_is_made_again(start_worker, gate):
    done, held = note.enqueue("ran"), gated.enqueue(gate.path)
    start_worker()
    gate.wait_for()
    until_status(done, "succeeded")
    with connect(autocommit=True) as server:
        server.execute(
            "WITH undone AS (DELETE FROM pgjobs_archive RETURNING *)"
            " INSERT INTO pgjobs_job (id, name, kwargs, attempts, status, claim)"
            " SELECT id, name, kwargs, 1, 'running', (SELECT claim FROM pgjobs_job) FROM undone"
        )
        # Like a failover, this changes the server's life and breaks no connection.
        server.execute("REINDEX INDEX CONCURRENTLY pgjobs_job_txid")
    gate.open()
    until_status(held, "succeeded")
    until_status(done, "succeeded")
    assert Note.objects.count() == 2


def test_an_async_child_reads_its_parents_results(burst):
    child = add_parents.using(depends_on=[echo.enqueue(2), echo.enqueue(3)]).enqueue()
    burst()
    assert child.result == 5


def test_a_job_that_is_cancelled_before_it_is_routed_keeps_no_arguments(db):
    enqueue_by_name("only.in.the.workers.code", card="4242-4242").cancel()
    assert ArchivedJob.objects.get().kwargs == {}


def test_a_job_that_is_not_started_in_time_expires(burst):
    late = note.using(run_after=-10, expires=5).enqueue("late")
    timely = note.using(run_after=-10, expires=3600).enqueue("timely")
    burst()
    assert (late.status, late.attempts, timely.status) == ("expired", 0, "succeeded")
    assert Note.objects.get().text == "timely"


def test_no_odd_error_result_or_row_harms_its_neighbours(burst):
    odd = [
        fail.enqueue("a\0b\ud800\n" + "x" * 100_000),
        *map(misbehave.enqueue, ["unprintable", "exit", "result"]),
    ]
    edits = [
        "kwargs = '[1]'",
        "kwargs = '\"\\ud800\"'",
        f"kwargs = '{'[' * 5000}{']' * 5000}'",
        "meta = '\"\\ud800\"'",
    ]
    with connection.cursor() as cursor:
        for edit in edits:
            odd.append(noop.enqueue())
            cursor.execute(f"UPDATE pgjobs_job SET {edit} WHERE id = {odd[-1].id}")
        fine = enqueue_many(echo.prepare(n) for n in range(20))
        cursor.execute(f'UPDATE pgjobs_job SET options = \'{{"timeout": "x"}}\' WHERE id = {fine[0].id}')
    burst()
    assert DeadJob.objects.count() == len(odd)
    assert odd[0].errors[0].message.startswith("a\\x00b\\ud800")
    assert "unsupported type object" in odd[3].errors[0].message
    assert [row.result for row in ArchivedJob.objects.order_by("id")] == list(range(20))


def test_an_outcome_that_the_database_refuses_does_not_hold_up_the_others(burst):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE pgjobs_archive ADD CONSTRAINT unlucky CHECK (result::text <> '13')")
        try:
            handles = enqueue_many(echo.prepare(n) for n in range(200))
            burst()
        finally:
            cursor.execute("ALTER TABLE pgjobs_archive DROP CONSTRAINT unlucky")
    assert (ArchivedJob.objects.count(), handles[13].status) == (199, "dead")
    assert "could not be stored" in handles[13].errors[0].message


def test_a_locked_running_row_delays_only_its_own_outcome(start_worker, gate):
    handle = gated.enqueue(gate.path)
    start_worker()
    gate.wait_for()
    with connect() as locker:
        locker.execute("SELECT FROM pgjobs_job WHERE id = %s FOR UPDATE", [handle.id])
        gate.open()
        assert [echo.enqueue(n).wait(30) for n in range(5)] == list(range(5))
        assert handle.refresh().status == "running"
    until_status(handle, "succeeded")
    assert len(gate.arrivals()) == 1


def test_a_job_that_the_code_does_not_understand_is_put_off_and_then_dead(burst, start_worker):
    unknown = enqueue_by_name("only.in.new.code", a=1)
    new_arguments = noop.enqueue()
    Job.objects.filter(id=new_arguments.id).update(kwargs={"added": 1})
    burst()
    for handle in (unknown, new_arguments):
        assert (handle.status, handle.attempts, handle.errors[0].type) == (
            "pending",
            0,
            "django_pgjobs.exceptions.UnknownJob",
        )
        handle.retry()
    burst(settings={"PGJOBS": {"UNKNOWN_JOB_GRACE": 1}})
    assert DeadJob.objects.count() == 2


def test_signals_surround_each_attempt(burst):
    good, bad = signalled.enqueue(True), signalled.enqueue(False)
    burst("--threads", "1")
    assert list(Note.objects.order_by("id").values_list("text", flat=True)) == [
        f"{good.id} started",
        f"{good.id} succeeded",
        f"{bad.id} started",
        f"{bad.id} retrying",
    ]


def test_workers_serve_the_queues_that_they_are_given(burst):
    handles = {queue: noop.using(queue=queue).enqueue() for queue in "abcd"}
    burst("--queues", " a, b ")
    assert [queue for queue, handle in handles.items() if handle.refresh().status == "succeeded"] == [
        "a",
        "b",
    ]
    burst("--exclude-queues", "c")
    assert [row.queue for row in Job.objects.all()] == ["c"]


def test_a_job_runs_when_it_falls_due(start_worker):
    start_worker()
    handle = noop.using(run_after=0.3).enqueue()
    handle.wait(30)
    assert (
        handle.state.started_at >= handle.state.run_at == handle.state.created_at + dt.timedelta(seconds=0.3)
    )


def test_a_high_priority_job_overtakes_a_backlog(start_worker, gate):
    gated.enqueue(gate.path)
    enqueue_many(note.prepare("backlog") for _ in range(200))
    start_worker("--threads", "1", "--verbosity", "0")
    gate.wait_for()
    note.using(priority=1).enqueue("urgent")
    gate.open()
    assert until(Note.objects.order_by("id").first).text == "urgent"


def test_jobs_prefetched_behind_slow_ones_go_to_another_process(start_worker, gate):
    enqueue_many([*(noop.prepare() for _ in range(10_000)), *(gated.prepare(gate.path) for _ in range(8))])
    start_worker("--processes", "2", "--threads", "4", "--verbosity", "0")
    assert len(set(gate.wait_for(8))) == 2
    assert set(Job.objects.filter(name=gated.name).values_list("status", "attempts")) == {("running", 1)}
