"""Workers behind a real PgBouncer in transaction mode."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from django_pgjobs import enqueue_many
from django_pgjobs.models import ArchivedJob, Job
from scripts.postgres import free_port
from tests.app.jobs import async_echo, echo, note
from tests.app.models import Note
from tests.support import database_url, until, until_status
from tests.workers.support import backends, error_types, settings_with, sql
from tests.workers.test_crashes import pay
from tests.workers.test_timeouts import query_then_clean_up, watch_for_cancel

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = pytest.mark.skipif(PROGRAM is None, reason="PgBouncer is not installed.")


class PgBouncer:
    """With fewer server connections than a worker has threads, so that they really are shared."""

    def __init__(self, folder):
        self._port = free_port()
        self.url = make_conninfo(database_url(), host="127.0.0.1", port=self._port)
        target = conninfo_to_dict(database_url())
        server = " ".join(
            f"{key}={target[key]}" for key in ("host", "port", "user", "password") if key in target
        )
        self._file = folder / "pgbouncer.ini"
        self._file.write_text(
            f"[databases]\n* = {server}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
            "server_round_robin = 1\n"
        )

    def start(self):
        # It refuses to stay root.
        user = ["--user", "nobody"] if os.geteuid() == 0 else []
        self._process = subprocess.Popen([PROGRAM, "--quiet", *user, self._file])
        until(self._is_listening)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self._port)):
            return True
        return False


@pytest.fixture
def pgbouncer(transactional_db, tmp_path):
    pooler = PgBouncer(tmp_path)
    pooler.start()
    yield pooler
    pooler.kill()


def test_jobs_run_with_no_configuration_and_leave_no_session_state(pgbouncer, start_worker):
    worker = start_worker("--processes", "2", "--verbosity", "0", url=pgbouncer.url)
    assert [async_echo.enqueue(n).wait(30) for n in range(3)] == [0, 1, 2]
    enqueue_many(note.prepare(str(n)) for n in range(500))
    until(lambda: not Job.objects.exists())
    assert sorted(int(each.text) for each in Note.objects.all()) == list(range(500))
    assert ArchivedJob.objects.filter(attempts=1).count() == 503
    assert worker.stop() == 0
    assert "WARNING" not in worker.output
    assert "ERROR" not in worker.output
    with psycopg.connect(pgbouncer.url, autocommit=True, prepare_threshold=None) as application:
        for _ in range(6):
            left = application.execute(
                "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN"
                " ('application_name', 'TimeZone', 'DateStyle', 'client_encoding', 'transaction_isolation')"
                " UNION ALL SELECT pg_listening_channels() UNION ALL SELECT name FROM pg_prepared_statements"
            )
            assert left.fetchall() == []
    assert not sql(
        "SELECT FROM pg_locks JOIN unnest(%s::int[]) pid USING (pid) WHERE locktype = 'advisory'",
        list(backends()),
    )


def test_timeouts_and_cancels_get_through(pgbouncer, start_worker):
    slow, watching = query_then_clean_up.enqueue(), watch_for_cancel.enqueue()
    start_worker(url=pgbouncer.url)
    assert error_types(until_status(slow, "dead")) == ["JobTimeout"]
    assert Note.objects.get().text == "cleaned up"
    watching.cancel()
    until_status(watching, "cancelled")


def test_a_restart_of_the_pooler_spends_no_attempt(pgbouncer, start_worker, gate):
    handle = pay.using(max_attempts=1).enqueue(gate.path)
    start_worker(url=pgbouncer.url)
    gate.wait_for()
    pgbouncer.kill()
    gate.open()
    pgbouncer.start()
    handle.wait(30)
    assert (handle.attempts, Note.objects.count()) == (1, 1)


def test_a_direct_alias_carries_the_workers_own_connections(pgbouncer, start_worker, tmp_path):
    port = conninfo_to_dict(database_url()).get("port", "")
    host = conninfo_to_dict(database_url())["host"]
    code = (
        f"DATABASES['direct'] = DATABASES['default'] | {{'HOST': {host!r}, 'PORT': {port!r}}}\n"
        "PGJOBS = {'DIRECT_DATABASES': {'default': 'direct'}}"
    )
    start_worker(url=pgbouncer.url, env=settings_with(tmp_path, code))
    note.enqueue("through the pooler").wait(30)
    pgbouncer.kill()
    assert echo.enqueue(1).wait(30) == 1
