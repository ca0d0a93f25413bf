"""Starting, stopping and recycling."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
from django.core.management import CommandError, call_command
from django.db import connections

from django_pgjobs import enqueue_many, job
from django_pgjobs.models import ArchivedJob, Claim, Job, Worker
from django_pgjobs.worker import supervisor
from tests.app.jobs import async_echo, echo, gated, noop
from tests.app.models import Note
from tests.support import until
from tests.workers.support import QUICK_HEARTBEAT, is_gone, pgjobs, settings_with, sql

METHODS = pytest.mark.parametrize("method", ["fork", "spawn"])


@job
def whereabouts():
    return [os.getpid(), threading.current_thread() is threading.main_thread()]


hoard = []


@job
def grow():
    hoard.append(b"x" * 300 * 2**20)
    return os.getpid()


@job
def leave_a_thread():
    threading.Thread(target=time.sleep, args=[600], daemon=False).start()


def backend_pid():
    (pid,) = sql("SELECT pg_backend_pid()")[0]
    connections.close_all()
    return pid


@job(atomic=True, max_attempts=1)
def use_processes():
    Note.objects.create(text="kept")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(abs, -1).result() == 1
    # Leaving this block sends SIGTERM to the pool.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(backend_pid) != sql("SELECT pg_backend_pid()")[0][0]


def on_start(tmp_path, expression):
    """The environment for a worker whose children evaluate this first, and have 2 s for it."""
    return settings_with(
        tmp_path,
        "import os, time\nfrom django_pgjobs import worker_started\n"
        "from django_pgjobs.worker import processes\n"
        f"worker_started.connect(lambda **kwargs: {expression}, weak=False)\nprocesses.START_SECONDS = 2",
    )


@METHODS
@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C"])
def test_a_stop_finishes_running_jobs_and_starts_no_others(start_worker, gate, how, method):
    running = gated.enqueue(gate.path)
    worker = start_worker("--threads", "1", "--start-method", method)
    gate.wait_for()
    later = echo.enqueue(1)
    family = worker.descendants()
    worker.signal(signal.SIGTERM) if how == "SIGTERM" else worker.signal_all(signal.SIGINT)
    until(lambda: "Stopping" in worker.output)
    gate.open()
    assert worker.wait() == 0
    assert (running.refresh().status, later.refresh().status) == ("succeeded", "pending")
    assert not Worker.objects.exists()
    assert "Traceback" not in worker.output
    until(lambda: all(is_gone(process.pid) for process in family))


def test_a_stop_in_mid_flow_hands_back_what_was_prefetched(start_worker):
    enqueue_many(noop.prepare(n) for n in range(30_000))
    worker = start_worker("--verbosity", "0")
    until(lambda: ArchivedJob.objects.count() > 1000)
    assert worker.stop() == 0
    assert Job.objects.filter(status="pending", attempts=0).count() + ArchivedJob.objects.count() == 30_000
    assert not Claim.objects.exists()


@pytest.mark.parametrize(("timeout", "signals", "code"), [(0.2, 1, 0), (600, 2, 1)])
def test_jobs_that_are_cut_short_go_back_without_spending_an_attempt(
    start_worker, gate, timeout, signals, code
):
    handle = gated.enqueue(gate.path)
    worker = start_worker("--shutdown-timeout", timeout)
    gate.wait_for()
    for _ in range(signals):
        worker.signal(signal.SIGTERM)
        until(lambda: "Stopping" in worker.output)
        time.sleep(supervisor.ECHO_SECONDS)
    assert worker.wait() == code
    assert (handle.refresh().status, handle.attempts, handle.errors) == ("pending", 0, [])


def test_a_draining_worker_is_not_taken_for_dead(start_worker, gate):
    handle = gated.enqueue(gate.path)
    draining = start_worker(settings=QUICK_HEARTBEAT)
    gate.wait_for()
    row = Worker.objects.get()
    draining.signal(signal.SIGTERM)
    start_worker(settings=QUICK_HEARTBEAT)
    until(lambda: (Worker.objects.get(id=row.id).heartbeat_at - row.heartbeat_at).total_seconds() > 4)
    gate.open()
    assert draining.wait() == 0
    assert [handle.wait(30)] == gate.arrivals()


def test_a_stop_is_honoured_while_a_child_hangs_in_start_up(start_worker, tmp_path):
    worker = start_worker("--shutdown-timeout", "600", env=on_start(tmp_path, "time.sleep(600)"))
    until(Worker.objects.exists)
    assert worker.stop() == 0


def test_a_child_that_is_not_ready_in_time_is_replaced(start_worker, tmp_path):
    once = str(tmp_path / "once")
    hang_once = f"os.path.exists({once!r}) or os.mkdir({once!r}) or time.sleep(600)"
    worker = start_worker(env=on_start(tmp_path, hang_once))
    assert echo.enqueue(1).wait(30) == 1
    assert "before it was ready" in worker.output


def test_a_worker_whose_children_cannot_start_fails(start_worker, tmp_path):
    worker = start_worker("--processes", "2", env=on_start(tmp_path, "os._exit(7)"))
    assert worker.wait() == 1
    assert "exited with code 7 before it was ready" in worker.output


def test_max_jobs_replaces_a_process_after_exactly_that_many(burst):
    handles = [whereabouts.enqueue() for _ in range(9)]
    burst("--max-jobs", "3", "--threads", "1")
    pids = [handle.result[0] for handle in handles]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 3, 3]
    assert all(handle.result[1] for handle in handles), "--threads 1 runs jobs on the main thread"


def test_max_jobs_holds_when_a_claim_comes_out_of_parked_jobs(burst):
    noop.using(depends_on=noop.using(run_after=600).enqueue()).enqueue()
    handles = [whereabouts.enqueue() for _ in range(3)]
    burst("--max-jobs", "1", "--threads", "1")
    assert len({handle.result[0] for handle in handles}) == 3


def test_async_jobs_behind_many_quick_ones_do_not_overfill_the_event_loop(burst):
    enqueue_many(noop.prepare() for _ in range(2000))
    handles = enqueue_many(async_echo.prepare(n) for n in range(20))
    burst(settings=pgjobs(ASYNC_JOBS=2))
    assert [(handle.result, handle.errors) for handle in handles] == [(n, []) for n in range(20)]


def test_max_memory_replaces_a_process_that_has_grown(start_worker):
    start_worker("--max-memory", "250")
    small = [whereabouts.enqueue().wait(30)[0] for _ in range(2)]
    assert small == [grow.enqueue().wait(30)] * 2
    until(lambda: is_gone(small[0]))
    assert whereabouts.enqueue().wait(30)[0] != small[0]


def test_a_long_job_in_a_process_that_is_being_recycled_holds_up_no_other(start_worker, gate):
    slow = gated.enqueue(gate.path)
    worker = start_worker("--max-jobs", "1", "--threads", "2")
    (retiring,) = gate.wait_for()
    assert whereabouts.enqueue().wait(30)[0] != retiring
    gate.open()
    assert slow.wait(30) == retiring
    assert "at most 13 connections" in worker.output


def test_a_thread_that_a_job_left_behind_does_not_stop_recycling(start_worker):
    start_worker("--max-jobs", "1")
    leave_a_thread.enqueue().wait(30)
    assert echo.enqueue(1).wait(30) == 1


@METHODS
def test_a_job_may_start_processes_and_they_get_their_own_connections(burst, method):
    handle = use_processes.enqueue()
    burst("--start-method", method)
    assert handle.result is True
    assert Note.objects.get().text == "kept"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--threads", "0"], "--threads must be from 1"),
        (["--max-jobs", "-1"], "--max-jobs must be from 1"),
        (["--shutdown-timeout", "nan"], "--shutdown-timeout"),
        (["--queues", " , "], "no queue to serve"),
        (["--queues", "a", "--exclude-queues", "a"], "no queue to serve"),
        (["--database", "defualt"], "Did you mean 'default'"),
        (["--reload", "--burst"], "--reload cannot be used with --burst"),
        (["--health-file", f"{os.devnull}/health"], "--health-file cannot be written"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(CommandError, match=message):
        call_command("runworker", *arguments)
