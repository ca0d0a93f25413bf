"""New code and migrations beside running workers, `--reload`, and the probes."""

import os
import signal
import subprocess
import sys
import time

from django_pgjobs import enqueue_by_name, probe
from django_pgjobs.models import Job, Worker
from tests.app.jobs import echo, gated
from tests.support import ROOT, connect, until, until_status
from tests.workers.support import QUICK_HEARTBEAT, is_gone, pgjobs, settings_with, sql


def project(folder, jobs):
    """The environment for a worker that also has the app `shop`, with this in its `jobs` module."""
    (folder / "shop").mkdir(exist_ok=True)
    (folder / "shop/jobs.py").write_text(f"from django_pgjobs import job\n{jobs}\n")
    return settings_with(folder, "INSTALLED_APPS += ['shop']") | {"PYTHONDONTWRITEBYTECODE": "1"}


def test_an_old_worker_leaves_new_jobs_and_new_arguments_to_a_new_one(start_worker, tmp_path):
    old = start_worker(env=project(tmp_path, "@job\ndef ship(order): return 'old'"))
    handles = [
        enqueue_by_name("shop.jobs.refund", order=1),
        enqueue_by_name("shop.jobs.ship", order=1, by="air"),
    ]
    until(lambda: all(handle.refresh().errors for handle in handles))
    assert old.stop() == 0
    assert [(handle.refresh().status, handle.attempts) for handle in handles] == [("pending", 0)] * 2
    start_worker(
        env=project(tmp_path, "@job\ndef ship(order, by): return by\n@job\ndef refund(order): return 0")
    )
    assert [(handle.wait(30), handle.attempts) for handle in handles] == [(0, 1), ("air", 1)]


def test_a_job_that_nobody_knows_ends_dead_after_the_grace_period(start_worker):
    start_worker(settings=pgjobs(UNKNOWN_JOB_GRACE=0.2))
    handle = until_status(enqueue_by_name("shop.jobs.removed"), "dead")
    assert "shop.jobs.removed" in handle.errors[-1].message


def test_a_migration_that_locks_the_job_table_kills_no_job(start_worker, gate):
    handle = gated.enqueue(gate.path)
    start_worker(settings=QUICK_HEARTBEAT)
    gate.wait_for()
    with connect() as migration:
        migration.execute("ALTER TABLE pgjobs_job ADD COLUMN next_release text")
        locked_at = Worker.objects.get().heartbeat_at
        gate.open()
        until(lambda: (Worker.objects.get().heartbeat_at - locked_at).total_seconds() > 3)
    try:
        assert [handle.wait(30)] == gate.arrivals()
        assert echo.enqueue(1).wait(30) == 1
    finally:
        sql("ALTER TABLE pgjobs_job DROP COLUMN next_release")


def test_reload_follows_the_code_and_survives_a_syntax_error(start_worker, tmp_path):
    worker = start_worker("--reload", env=project(tmp_path, "@job\ndef version(): return 1"))
    assert enqueue_by_name("shop.jobs.version").wait(30) == 1
    (tmp_path / "shop/jobs.py").write_text("def broken(:")
    until(lambda: "waiting for a change" in worker.output)
    assert "SyntaxError" in worker.output
    handle = enqueue_by_name("shop.jobs.version")
    project(tmp_path, "@job\ndef version(): return 2")
    assert handle.wait(30) == 2
    worker.signal_all(signal.SIGINT)
    assert worker.wait() == 0
    assert not Worker.objects.exists()


def test_nothing_outlives_a_killed_reloader(start_worker, gate):
    gated.enqueue(gate.path)
    worker = start_worker("--reload")
    gate.wait_for()
    family = worker.descendants()
    worker.signal(signal.SIGKILL)
    until(lambda: all(is_gone(process.pid) for process in family))
    assert Job.objects.get().status == "pending"


def test_liveness_outlasts_an_outage_and_readiness_follows_it(start_worker, proxy, gate, tmp_path):
    path = str(tmp_path / "health")

    def passing():
        return {name for name in ("live", "ready") if probe.problem(name, path) is None}

    assert passing() == set()
    proxy.go_down()
    worker = start_worker("--health-file", path, url=proxy.url, settings=QUICK_HEARTBEAT)
    until(lambda: "cannot use the database" in worker.output)
    assert passing() == {"live"}
    proxy.is_down = False
    until(lambda: passing() == {"live", "ready"})
    proxy.go_down()
    until(lambda: "No heartbeat" in worker.output or not worker.descendants()[1:])
    written_at = os.stat(path).st_mtime_ns
    until(lambda: os.stat(path).st_mtime_ns > written_at)
    assert passing() == {"live"}
    proxy.is_down = False
    gated.enqueue(gate.path)
    gate.wait_for()
    until(lambda: passing() == {"live", "ready"})
    worker.signal(signal.SIGTERM)
    until(lambda: passing() == {"live"})
    gate.open()
    assert worker.wait() == 0
    assert passing() == set()


def test_the_probe_command_loads_no_django_and_fails_on_a_stale_file(tmp_path):
    path = tmp_path / "health"

    def run(name):
        command = [sys.executable, "-X", "importtime", "-m", "django_pgjobs.probe", name, path]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    probe.write(str(path), ready=False)
    live = run("live")
    assert live.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in live.stderr.splitlines()}
    assert "django_pgjobs" in imported
    assert not {"django", "psycopg"} & imported
    assert run("ready").returncode == 1
    path.write_text(f"ready {time.monotonic() - 100}")
    stale = run("live")
    assert stale.returncode == 1
    assert "last reported" in stale.stderr
