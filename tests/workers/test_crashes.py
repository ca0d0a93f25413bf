"""Children, supervisors and whole hosts that die or freeze."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from contextlib import closing
from multiprocessing import resource_tracker

import pytest

from django_pgjobs import enqueue_many, job
from django_pgjobs.models import ArchivedJob, Claim, DeadJob, Job, Worker
from django_pgjobs.store import outcomes
from django_pgjobs.store.records import hand_back
from django_pgjobs.worker import processes
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.keeper import Keeper
from tests.app.jobs import echo, gated, noop, pass_gate
from tests.app.models import Note
from tests.support import connect, until, until_status
from tests.workers.support import QUICK_HEARTBEAT, backends, error_types, is_gone, pgjobs, settings_with, sql

# With this, only a rescue that waits for no heartbeat can pass a test.
SLOW_HEARTBEAT = pgjobs(HEARTBEAT_TIMEOUT=600)


@job
def mourn(job_id):
    Note.objects.create(text=f"mourned {job_id}")


@job(max_attempts=1, on_failure=mourn)
def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@job(max_attempts=2, backoff=0, on_failure=mourn)
async def async_exit():
    os._exit(0)


@job(max_attempts=1, on_failure=mourn)
def kill_the_host():
    os.killpg(0, signal.SIGKILL)


@job(max_attempts=1, timeout=0.2, on_failure=mourn)
def hang():
    time.sleep(600)


@job(max_attempts=1, on_failure=mourn)
def raise_system_exit():
    raise SystemExit(3)


@job(atomic=True)
def pay(gate):
    Note.objects.create(text=str(os.getpid()))
    pass_gate(gate)


@job
def run_program(pid_file, hold_the_gil=False):
    program = subprocess.Popen(["sleep", "600"])
    with open(pid_file, "a") as file:
        print(os.getpid(), program.pid, file=file)
    ctypes.PyDLL(None).sleep(600) if hold_the_gil else program.wait()


@job
def run_fork(pid_file):
    fork = multiprocessing.get_context("fork").Process(target=ctypes.PyDLL(None).sleep, args=[600])
    fork.start()
    with open(pid_file, "a") as file:
        print(os.getpid(), fork.pid, file=file)
    fork.join()


@job
def long_query():
    sql("SELECT pg_sleep(600)")


def first_pids(pid_file):
    until(lambda: pid_file.exists() and pid_file.read_text())
    return [int(pid) for pid in pid_file.read_text().split()[:2]]


def test_a_dead_childs_jobs_are_back_at_once_and_spend_no_attempt(start_worker, gate):
    handle = pay.using(max_attempts=1).enqueue(gate.path)
    start_worker(settings=SLOW_HEARTBEAT)
    os.kill(gate.wait_for()[0], signal.SIGKILL)
    second = gate.wait_for(2)[1]
    gate.open()
    handle.wait(30)
    assert (handle.attempts, error_types(handle)) == (1, ["WorkerLost"])
    assert "SIGKILL" in handle.errors[0].message
    assert Note.objects.get().text == str(second)


def test_a_dead_childs_job_comes_back_however_long_its_row_was_locked(start_worker, gate):
    handle = gated.enqueue(gate.path)
    start_worker(settings=QUICK_HEARTBEAT)
    (child,) = gate.wait_for()
    with connect() as other:
        other.execute("SELECT FROM pgjobs_job FOR UPDATE")
        os.kill(child, signal.SIGKILL)
        killed_at = Worker.objects.get().heartbeat_at
        until(lambda: (Worker.objects.get().heartbeat_at - killed_at).total_seconds() > 4)
    gate.open()
    assert handle.wait(30) != child


def test_a_dead_childs_programs_and_queries_end_with_it(start_worker, tmp_path):
    run_program.enqueue(str(tmp_path / "pids"))
    long_query.enqueue()
    start_worker()
    child, program = first_pids(tmp_path / "pids")
    queries = until(lambda: backends("job", "strpos(query, 'pg_sleep') > 0"))
    os.kill(child, signal.SIGKILL)
    until(lambda: is_gone(program) and not queries & backends())


@pytest.mark.parametrize(("method", "lost"), [("fork", 0), ("spawn", 0), ("fork", 2)])
def test_a_dead_childs_forks_end_before_its_job_runs_again(start_worker, tmp_path, method, lost):
    pids = tmp_path / "pids"
    run_fork.enqueue(str(pids))
    Job.objects.update(options={"lost": lost})
    worker = start_worker("--start-method", method, "--processes", "2")
    child, fork = first_pids(pids)
    others = [process for process in worker.descendants() if process.pid not in (child, fork)]
    os.kill(child, signal.SIGKILL)
    until(lambda: len(pids.read_text().split()) > 2 or Job.objects.filter(status="retrying"))
    assert is_gone(fork)
    assert not any(is_gone(process.pid) for process in others)


# As in gVisor, where the mode of a link in /proc says nothing about how its file was opened.
SANDBOX = """
import os, pathlib
def lstat(path):
    mode, *rest = os.lstat(path)
    return os.stat_result([mode | 0o777, *rest])
pathlib.Path.lstat = lstat
"""


def test_only_a_writer_of_a_dead_childs_pipe_is_taken_for_its_fork(start_worker, tmp_path):
    pids = tmp_path / "pids"
    run_fork.enqueue(str(pids))
    worker = start_worker("--processes", "2", env=settings_with(tmp_path, SANDBOX))
    child, fork = first_pids(pids)
    others = [process for process in worker.descendants() if process.pid not in (child, fork)]
    os.kill(child, signal.SIGKILL)
    until(lambda: len(pids.read_text().split()) > 2)
    assert is_gone(fork)
    assert not any(is_gone(process.pid) for process in others)


def test_what_a_neighbour_forked_while_an_isolated_job_started_outlives_its_crash(monkeypatch):
    def spawn_beside_a_fork(path, args, files):
        # Like a fork, it inherits the pipes that are open at this moment.
        neighbours.append(subprocess.Popen(["sleep", "600"], pass_fds=files))
        return spawn(path, args, files)

    resource_tracker.ensure_running()
    neighbours, spawn = [], multiprocessing.util.spawnv_passfds
    monkeypatch.setattr(multiprocessing.util, "spawnv_passfds", spawn_beside_a_fork)
    isolated = multiprocessing.get_context("spawn").Process(target=os._exit, args=[1])
    isolated.start()
    isolated.join()
    processes.kill_leftovers(isolated)
    [neighbour] = neighbours
    neighbour.terminate()
    assert neighbour.wait() == -signal.SIGTERM


def test_a_rescue_of_many_workers_breaks_off_for_the_next_heartbeat(transactional_db):
    for number, handle in enumerate(enqueue_many(noop.prepare(n) for n in range(3)), 1):
        Job.objects.filter(id=handle.id).update(claim=number, attempts=1)
        Claim.objects.create(id=number, worker_id=number, process=1, job_ids=[handle.id])
    keeper = Keeper(Config("default"))
    with closing(keeper._link):
        keeper.rescue(is_wanted=lambda: True)
        assert Claim.objects.count() == 2
        keeper.rescue(is_wanted=lambda: False)
    assert Job.objects.filter(status="pending").count() == 3


def test_jobs_that_kill_their_process_end_dead_and_their_neighbours_do_not(burst):
    def some():
        return enqueue_many(noop.using(max_attempts=1).prepare(n) for n in range(200))

    neighbours, poison = some(), [crash.enqueue(), async_exit.enqueue()]
    neighbours += some()
    burst("--verbosity", "0")
    assert [(error_types(h)[-1], h.status, h.attempts) for h in poison] == [
        ("WorkerLost", "dead", 1),
        ("WorkerLost", "dead", 2),
    ]
    assert set(ArchivedJob.objects.filter(name=noop.name, attempts=1).values_list("id", flat=True)) == {
        handle.id for handle in neighbours
    }
    assert sorted(note.text for note in Note.objects.all()) == sorted(f"mourned {h.id}" for h in poison)


def test_an_isolated_job_is_not_blamed_for_a_crash_next_door(start_worker, gate):
    handle = gated.using(max_attempts=1).enqueue(gate.path)
    Job.objects.update(options={"max_attempts": 1, "lost": 2})
    start_worker()
    (isolated,) = gate.wait_for()
    until_status(crash.enqueue(), "dead")
    gate.open()
    assert handle.wait(30) != isolated
    assert handle.attempts == 1


def test_a_job_that_takes_its_whole_host_down_ends_dead(start_worker):
    handle = kill_the_host.enqueue()
    Job.objects.update(options=Job.objects.get().options | {"lost": 2})
    assert start_worker(settings=pgjobs(HEARTBEAT_TIMEOUT=2)).wait() == -signal.SIGKILL
    start_worker()
    assert error_types(until_status(handle, "dead")) == ["WorkerLost"]
    assert until(Note.objects.first).text == f"mourned {handle.id}"


def test_none_of_several_isolated_jobs_is_blamed_for_their_hosts_death(start_worker, gate):
    handles = [gated.enqueue(gate.path) for _ in range(2)]
    Job.objects.update(options={"max_attempts": 1, "lost": 2})
    host = start_worker(settings=QUICK_HEARTBEAT)
    gate.wait_for(2)
    host.kill()
    gate.open()
    start_worker(settings=QUICK_HEARTBEAT)
    assert all(handle.wait(30) for handle in handles)


def test_a_verdict_survives_being_handed_back(burst):
    handle = noop.using(max_attempts=1).enqueue()
    Job.objects.update(claim=1, attempts=1, options={"max_attempts": 1, "verdict": "timeout"})
    with connect(autocommit=True) as own:
        outcomes.record(own.cursor(), [hand_back(handle.id, 1)])
    burst()
    assert (error_types(handle), handle.status) == (["JobTimeout"], "dead")


def test_on_failure_follows_an_exit_and_a_hard_timeout(burst):
    handles = [raise_system_exit.enqueue(), hang.enqueue()]
    burst(settings=pgjobs(TIMEOUT_GRACE=0.5))
    assert [error_types(handle) for handle in handles] == [["SystemExit"], ["JobTimeout"]]
    assert {note.text for note in Note.objects.all()} == {
        f"mourned {job.id}" for job in DeadJob.objects.all()
    }


def test_a_dead_hosts_jobs_are_rescued_by_a_worker_that_could_not_run_them(start_worker, gate):
    handle = gated.enqueue(gate.path)
    host = start_worker(settings=QUICK_HEARTBEAT)
    gate.wait_for()
    dead = Worker.objects.get()
    host.kill()
    Job.objects.update(name="code.that.is.gone")
    start_worker("--queues", "other", settings=QUICK_HEARTBEAT)
    assert until_status(handle, "pending").attempts == 0
    assert Worker.objects.get().id != dead.id
    until(lambda: not Claim.objects.exists())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_killed_supervisor_leaves_no_process_and_no_running_job(start_worker, tmp_path, method):
    handle = run_program.enqueue(str(tmp_path / "pids"), hold_the_gil=True)
    worker = start_worker("--start-method", method, settings=SLOW_HEARTBEAT)
    first_pids(tmp_path / "pids")
    family = worker.descendants()
    worker.signal(signal.SIGKILL)
    until(lambda: all(is_gone(process.pid) for process in family))
    assert (handle.refresh().status, handle.attempts) == ("pending", 0)
    assert not Worker.objects.exists()


def test_a_killed_keeper_is_replaced_without_disturbing_jobs(start_worker, gate):
    handle = gated.enqueue(gate.path)
    worker = start_worker()
    (child,) = gate.wait_for()
    (keeper,) = [process for process in worker.descendants() if process.pid != child]
    before = Worker.objects.get().heartbeat_at
    keeper.kill()
    until(lambda: "keeper process ended" in worker.output and Worker.objects.get().heartbeat_at > before)
    gate.open()
    assert handle.wait(30) == child


def test_a_child_that_is_suspended_alone_is_replaced(start_worker, gate):
    handle = gated.enqueue(gate.path)
    start_worker(settings=QUICK_HEARTBEAT)
    (frozen,) = gate.wait_for()
    os.kill(frozen, signal.SIGSTOP)
    gate.open()
    assert handle.wait(30) != frozen
    assert is_gone(frozen)


def test_a_host_that_thaws_changes_nothing_and_works_again(start_worker, gate):
    handle = pay.enqueue(gate.path)
    frozen = start_worker(settings=QUICK_HEARTBEAT)
    (first,) = gate.wait_for()
    frozen.signal_all(signal.SIGSTOP)
    rescuer = start_worker(settings=QUICK_HEARTBEAT)
    second = gate.wait_for(2)[1]
    gate.open()
    handle.wait(30)
    frozen.signal_all(signal.SIGCONT)
    until(lambda: is_gone(first))
    assert rescuer.stop() == 0
    assert echo.enqueue("thawed").wait(30) == "thawed"
    assert Note.objects.get().text == str(second)
    assert ArchivedJob.objects.filter(id=handle.id).count() == 1
