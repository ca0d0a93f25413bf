"""Timeouts, cancelling a running job, progress, and pausing."""

import asyncio
import ctypes
import os
import time

import pytest
from asgiref.sync import sync_to_async

from django_pgjobs import JobTimeout, job, pause, resume
from django_pgjobs.models import Worker
from tests.app.jobs import echo, gated, pass_gate
from tests.app.models import Note
from tests.support import until, until_status
from tests.workers.support import QUICK_HEARTBEAT, backends, error_types, pgjobs, sql

SHORT = {"timeout": 0.3, "max_attempts": 1}
SHORT_GRACE = pgjobs(TIMEOUT_GRACE=0.5)
SLEEPING = "state = 'active' AND strpos(query, 'pg_sleep(600)') > 0"


@job(timeout=0.3, max_attempts=2, backoff=0)
def spin():
    while True:
        pass


@job(timeout=0.3, max_attempts=2, backoff=0)
async def async_sleep():
    await asyncio.sleep(600)


@job(**SHORT)
def sleep():
    time.sleep(600)


@job(**SHORT)
async def block_the_loop():
    time.sleep(600)


@job(**SHORT)
async def block_the_orm_thread():
    await sync_to_async(time.sleep)(600)


@job(**SHORT)
def hold_the_gil(seconds=600):
    ctypes.PyDLL(None).sleep(seconds)


@job(**SHORT)
def ignore_the_timeout():
    while True:
        try:
            time.sleep(0.01)
        except JobTimeout:
            continue


@job(timeout=1, max_attempts=1)
def query_then_clean_up():
    try:
        sql("SELECT pg_sleep(600)")
    except JobTimeout:
        Note.objects.create(text="cleaned up")
        raise


@job(timeout=1, max_attempts=1)
async def async_query_then_clean_up():
    try:
        await sync_to_async(sql)("SELECT pg_sleep(600)")
    except JobTimeout:
        await Note.objects.acreate(text="cleaned up")
        raise


@job(timeout=1, max_attempts=1, atomic=True)
def write_then_query():
    Note.objects.create(text="rolled back")
    sql("SELECT pg_sleep(600)")


@pytest.mark.parametrize("threads", ["1", "8"])
def test_a_job_that_yields_times_out_in_place_and_is_retried(burst, threads):
    handles = [spin.enqueue(), async_sleep.enqueue()]
    output = burst("--threads", threads)
    for handle in handles:
        assert error_types(handle) == ["JobTimeout", "JobTimeout"]
        assert (handle.status, handle.attempts) == ("dead", 2)
    assert "in spin" in handles[0].errors[0].traceback
    assert "replacing" not in output


def test_the_main_thread_is_woken_from_a_sleep(burst):
    handle = sleep.enqueue()
    assert "replacing" not in burst("--threads", "1")
    assert error_types(handle) == ["JobTimeout"]


@pytest.mark.parametrize("threads", ["1", "8"])
def test_a_timeout_cancels_the_query_and_leaves_a_connection_for_cleaning_up(start_worker, threads):
    handles = [query_then_clean_up.enqueue(), async_query_then_clean_up.enqueue(), write_then_query.enqueue()]
    worker = start_worker("--threads", threads)
    for handle in handles:
        assert error_types(until_status(handle, "dead")) == ["JobTimeout"]
    assert [note.text for note in Note.objects.all()] == ["cleaned up"] * 2
    until(lambda: not backends("job", SLEEPING))
    assert "replacing" not in worker.output


@pytest.mark.parametrize(
    "stuck", [sleep, hold_the_gil, ignore_the_timeout, block_the_loop, block_the_orm_thread]
)
def test_a_job_that_does_not_yield_is_killed_and_its_neighbour_pays_nothing(start_worker, gate, stuck):
    neighbour = gated.using(max_attempts=1).enqueue(gate.path)
    start_worker(settings=SHORT_GRACE)
    gate.wait_for()
    handle = until_status(stuck.enqueue(), "dead")
    assert (error_types(handle), handle.attempts) == (["JobTimeout"], 1)
    first, second = gate.wait_for(2)
    gate.open()
    assert neighbour.wait(30) == second != first
    assert (neighbour.attempts, neighbour.errors) == (1, [])


def test_the_hard_timeout_holds_on_the_main_thread(burst):
    handle = hold_the_gil.enqueue()
    assert "did not yield" in burst("--threads", "1", settings=SHORT_GRACE)
    assert (error_types(handle), handle.status) == (["JobTimeout"], "dead")


def test_holding_the_gil_for_longer_than_a_heartbeat_is_not_death(start_worker):
    handle = hold_the_gil.using(timeout=None).enqueue(4)
    workers = [start_worker(settings=QUICK_HEARTBEAT) for _ in range(2)]
    handle.wait(30)
    assert (handle.attempts, handle.errors, Worker.objects.count()) == (1, [], 2)
    assert not any("ERROR" in worker.output for worker in workers)


@job(takes_context=True)
def watch_for_cancel(context):
    context.progress(0)
    while not context.cancelled:
        time.sleep(0.01)
    Note.objects.create(text="stopped by itself")


def test_cancel_reaches_running_jobs_of_every_kind(start_worker):
    kinds = [spin, async_sleep, write_then_query, async_query_then_clean_up, watch_for_cancel]
    handles = [kind.using(timeout=None).enqueue() for kind in kinds]
    worker = start_worker()
    until(lambda: len(backends("job", SLEEPING)) == 2 and handles[-1].refresh().progress)
    assert all(handle.cancel() for handle in handles)
    for handle in handles:
        assert until_status(handle, "cancelled").attempts == 1
    assert [note.text for note in Note.objects.all()] == ["stopped by itself"]
    until(lambda: not backends("job", SLEEPING))
    assert "replacing" not in worker.output


@job(takes_context=True, atomic=True)
def report_in_transaction(context, gate):
    Note.objects.create(text="uncommitted")
    context.progress(3, 10)
    pass_gate(gate)
    context.progress(10, 10)


@job(takes_context=True)
async def async_report(context, gate):
    context.progress(3, 10)
    await asyncio.to_thread(pass_gate, gate)
    context.progress(10, 10)


@pytest.mark.parametrize("reporter", [report_in_transaction, async_report])
def test_progress_is_visible_while_the_job_runs(start_worker, gate, reporter):
    handle = reporter.enqueue(gate.path)
    start_worker()
    until(lambda: handle.refresh().progress == (3, 10))
    assert (handle.status, Note.objects.count()) == ("running", 0)
    gate.open()
    handle.wait(30)
    assert handle.progress == (10, 10)


def test_a_paused_queue_finishes_what_runs_and_starts_nothing_until_it_is_resumed(start_worker, gate):
    running = gated.enqueue(gate.path)
    start_worker()
    gate.wait_for()
    pause("default")
    held = echo.using(priority=10).enqueue("held")
    gate.open()
    assert running.wait(30) != os.getpid()
    assert echo.using(queue="other").enqueue("free").wait(30) == "free"
    assert held.refresh().status == "pending"
    resume("default")
    assert held.wait(30) == "held"
