"""Connections that break, are refused or are scarce, and state that must not pass from job to job."""

import os
import secrets

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.utils import timezone, translation
from psycopg.conninfo import make_conninfo

from django_pgjobs import enqueue_many, job
from django_pgjobs.models import ArchivedJob, Claim, Job, Worker
from tests.app.jobs import echo, gated, note, pass_gate
from tests.app.models import Note
from tests.support import database_url, until, until_status
from tests.workers.support import (
    QUICK_HEARTBEAT,
    backends,
    error_types,
    is_gone,
    pgjobs,
    settings_with,
    sql,
    terminate,
)


@job(max_attempts=1)
def backend():
    return sql("SELECT pg_backend_pid()")[0][0]


@job(max_attempts=1)
async def async_backend():
    return await sync_to_async(backend)()


@job(max_attempts=1, atomic=True)
def pay(gate):
    Note.objects.create(text="before")
    pass_gate(gate)
    Note.objects.create(text="after")


@job(max_attempts=1)
def hold_connection(gate):
    sql("SELECT 1")
    pass_gate(gate)


@job(max_attempts=1)
def make_a_mess():
    translation.activate("fr")
    timezone.activate("Asia/Tokyo")
    sql("SELECT 1")


@job(max_attempts=1)
def leave_a_transaction():
    transaction.atomic().__enter__()
    Note.objects.create(text="never committed")


@job(max_attempts=1)
async def async_leave_a_transaction():
    await sync_to_async(leave_a_transaction)()


@job(max_attempts=1)
def surroundings():
    return [translation.get_language(), timezone.get_current_timezone_name(), len(connection.queries)]


class ReadFromReplica:
    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"


@pytest.fixture
def limited_role(transactional_db):
    """Makes a role that is no superuser and may have so many connections, and returns its address."""
    name, password = f"pgjobs_test_{os.getpid()}", secrets.token_hex()

    def make(limit):
        sql(
            f"CREATE ROLE {name} LOGIN PASSWORD '{password}' CONNECTION LIMIT {limit}"
            " IN ROLE pg_read_all_data, pg_write_all_data"
        )
        return make_conninfo(database_url(), user=name, password=password)

    make.name = name
    yield make
    sql(f"DROP ROLE IF EXISTS {name}")


@pytest.mark.parametrize("options", [{}, {"pool": True}], ids=["plain", "pool"])
def test_a_connection_is_reused_until_it_dies_and_then_costs_no_job_anything(start_worker, options):
    start_worker("--threads", "1", options=options)
    for kind in (backend, async_backend):
        first, again = kind.enqueue().wait(30), kind.enqueue().wait(30)
        assert first == again
        terminate([first])
        handle = kind.enqueue()
        assert handle.wait(30) != first
        assert handle.errors == []


def test_a_job_whose_connection_drops_runs_again_without_spending_an_attempt(start_worker, gate):
    handle = pay.enqueue(gate.path)
    start_worker()
    gate.wait_for()
    terminate(backends())
    gate.open()
    handle.wait(30)
    assert (handle.attempts, error_types(handle)) == (1, ["OperationalError"])
    assert sorted(note.text for note in Note.objects.all()) == ["after", "before"]


def test_a_claim_whose_reply_is_lost_is_released(start_worker, proxy):
    start_worker(url=proxy.url)
    proxy.lose_reply_with = b"only in the claim"
    handle = note.enqueue("only in the claim")
    handle.wait(30)
    assert proxy.lose_reply_with is None
    assert (handle.attempts, handle.errors, Note.objects.count()) == (1, [], 1)


def test_an_atomic_job_whose_commit_reply_is_lost_is_not_run_again(start_worker, proxy, gate):
    handle = pay.enqueue(gate.path)
    start_worker(url=proxy.url)
    gate.wait_for()
    proxy.lose_reply_with = b"COMMIT"
    gate.open()
    handle.wait(30)
    until(lambda: not Claim.objects.exists())
    assert (len(gate.arrivals()), Note.objects.count()) == (1, 2)


def test_a_success_that_a_failover_undoes_is_run_again(start_worker, new_gate):
    first, second = new_gate(), new_gate()
    undone, _ = gated.enqueue(first.path), gated.enqueue(second.path)
    start_worker()
    first.wait_for()
    second.wait_for()
    sql("CREATE TEMPORARY TABLE standby AS SELECT * FROM pgjobs_job WHERE id = %s", undone.id)
    first.open()
    undone.wait(30)
    with transaction.atomic():
        ArchivedJob.objects.all().delete()
        sql("INSERT INTO pgjobs_job SELECT * FROM standby; DROP TABLE standby")
    old = backends("dispatcher")
    terminate(old)
    until(lambda: backends("dispatcher") - old)
    second.open()
    first.wait_for(2)
    until(lambda: not Job.objects.exists())


def test_sockets_that_fall_silent_are_replaced(start_worker, proxy):
    start_worker(url=proxy.url, settings=pgjobs(HEARTBEAT_TIMEOUT=8))
    echo.enqueue(1).wait(30)
    before = Worker.objects.get()
    proxy.fall_silent()
    assert echo.enqueue(2).wait(30) == 2
    until(lambda: (Worker.objects.get(id=before.id).heartbeat_at - before.heartbeat_at).total_seconds() > 2)


def test_outcomes_wait_out_a_short_outage(start_worker, proxy, gate):
    handle = gated.enqueue(gate.path)
    worker = start_worker(url=proxy.url)
    gate.wait_for()
    proxy.go_down()
    gate.open()
    until(lambda: "succeeded" in worker.output and "cannot use the database" in worker.output)
    proxy.is_down = False
    assert [handle.wait(30)] == gate.arrivals()


def test_a_worker_that_is_cut_off_stops_its_jobs_before_another_takes_them(start_worker, proxy, gate):
    gated.enqueue(gate.path)
    start_worker(url=proxy.url, settings=QUICK_HEARTBEAT)
    (first,) = gate.wait_for()
    start_worker(settings=QUICK_HEARTBEAT)
    until(lambda: Worker.objects.count() == 2)
    proxy.go_down()
    gate.wait_for(2)
    assert is_gone(first)


def test_after_a_long_outage_nobody_is_judged_at_once(start_worker, proxy):
    worker = start_worker(url=proxy.url, settings=QUICK_HEARTBEAT)
    echo.enqueue(1).wait(30)
    (child, *_) = worker.descendants()
    proxy.go_down()
    until(lambda: is_gone(child.pid))
    other = Worker.objects.get()
    other.id = 1
    other.save()
    ((back_at,),) = sql("SELECT clock_timestamp()")
    proxy.is_down = False
    until(lambda: not Worker.objects.filter(id=1).exists())
    assert (sql("SELECT clock_timestamp()")[0][0] - back_at).total_seconds() >= 3
    assert echo.enqueue(2).wait(30) == 2


def test_a_worker_waits_for_its_database_and_obeys_signals_without_it(start_worker, proxy):
    proxy.go_down()
    assert start_worker("--burst", url=proxy.url).wait() == 1
    worker = start_worker("--shutdown-timeout", "600", url=proxy.url)
    until(lambda: "cannot use the database" in worker.output)
    proxy.is_down = False
    assert [echo.enqueue(n).wait(30) for n in range(2)] == [0, 1]
    until(lambda: not Claim.objects.exists())
    proxy.go_down()
    assert worker.stop() == 0


@pytest.mark.parametrize("options", [{}, {"pool": {"min_size": 20}}], ids=["plain", "pool"])
def test_the_stated_number_of_connections_is_never_exceeded(start_worker, gate, options):
    enqueue_many([async_backend.prepare(), *(hold_connection.prepare(gate.path) for _ in range(10))])
    worker = start_worker("--processes", "2", "--threads", "3", options=options)
    gate.wait_for(6)
    assert "at most 15 connections" in worker.output
    assert len(backends("job")) == 7
    assert len(backends()) <= Worker.objects.get().max_connections == 15


def test_idle_connections_are_given_back(start_worker, tmp_path):
    code = "from django_pgjobs.worker import connections\nconnections.IDLE_SECONDS = 1"
    start_worker(env=settings_with(tmp_path, code))
    used = {backend.enqueue().wait(30), async_backend.enqueue().wait(30)}
    until(lambda: not used & backends())


def test_headroom_is_left_for_the_application(limited_role, start_worker, gate):
    handles = enqueue_many(hold_connection.prepare(gate.path) for _ in range(12))
    worker = start_worker("--threads", "12", url=limited_role(10))
    until(lambda: "close to its limit" in worker.output)
    # Housekeeping may connect after the jobs have.
    assert len(gate.arrivals()) <= 10 - 1 - len(backends("keeper") | backends("dispatcher"))
    gate.open()
    assert [(handle.wait(30), handle.errors) for handle in handles] == [(None, [])] * 12


def test_jobs_wait_instead_of_failing_while_connections_are_refused(limited_role, start_worker):
    worker = start_worker(url=limited_role(20))
    echo.enqueue(1).wait(30)
    sql(f"ALTER ROLE {limited_role.name} CONNECTION LIMIT 1")
    patient = [backend.enqueue(), async_backend.enqueue()]
    hurried = [kind.using(timeout=0.2, priority=1).enqueue() for kind in (backend, async_backend)]
    until(lambda: "too many connections" in worker.output and hurried[0].refresh().errors)
    sql(f"ALTER ROLE {limited_role.name} CONNECTION LIMIT 20")
    for handle in (*patient, *hurried):
        assert until_status(handle, "succeeded", "dead").status == "succeeded"
        assert handle.attempts == 1


def test_nothing_leaks_from_one_job_to_the_next(burst):
    leaky = [leave_a_transaction.enqueue(), async_leave_a_transaction.enqueue()]
    make_a_mess.enqueue()
    after, written, async_after = surroundings.enqueue(), note.enqueue("next"), async_backend.enqueue()
    burst("--threads", "1", settings={"DEBUG": True})
    assert after.result == ["en-us", "UTC", 0]
    assert [error_types(handle) for handle in leaky] == [["TransactionManagementError"]] * 2
    assert (written.refresh().status, async_after.refresh().status) == ("succeeded", "succeeded")
    assert Note.objects.get().text == "next"


def test_connections_that_django_contrib_postgres_opens_are_not_kept(start_worker):
    start_worker(
        "--start-method",
        "spawn",
        settings={
            "INSTALLED_APPS": ["django.contrib.postgres", "django_pgjobs", "tests.app"],
            "ROOT_URLCONF": None,
        },
    )
    echo.enqueue(1).wait(30)
    until(lambda: not backends("job"))


def test_a_router_that_reads_from_a_replica_is_ignored(burst, gate):
    gate.open()
    handles = [pay.enqueue(gate.path), echo.enqueue(1)]
    output = burst(settings={"DATABASE_ROUTERS": [f"{__name__}.ReadFromReplica"]})
    assert [handle.refresh().status for handle in handles] == ["succeeded"] * 2
    assert "_other" not in output
