"""Vacuum and shrinking depend on every snapshot and transaction in the server, so these have their own.

The role is no superuser, and has a short statement_timeout and strict isolation by default.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from django_pgjobs.maintenance import retention, space, vacuum
from django_pgjobs.maintenance.service import Turn
from django_pgjobs.store import maintenance_tables as store
from django_pgjobs.store.maintenance import ARCHIVE, BoundedCursor
from scripts.postgres import Cluster
from tests.support import Command, until

MB = 2**20
VACUUM = vacuum.service("pgjobs_job").run
INSERT = """
    INSERT INTO pgjobs_job (name, kwargs, run_at)
    SELECT 'tests.app.jobs.noop', json_build_object('n', n), now() + interval '1 day'
    FROM generate_series(1, %s) n
"""
ARCHIVED = "INSERT INTO pgjobs_archive (id, slot, name, kwargs, finished_at) VALUES (%s, %s, 'a', '{}', %s)"
LEFT_OVER = "SELECT count(*) FROM pg_index WHERE NOT indisvalid"


class Server:
    def __init__(self, cluster):
        self.cluster = cluster

    def url(self, role="owner"):
        return f"postgresql://{role}:secret@{self.cluster.host}:{self.cluster.port}/app"

    def sql(self, statement, *params):
        """Returns the first value. The session's end hands in its statistics."""
        with psycopg.connect(self.cluster.url_for("app"), autocommit=True) as connection:
            result = connection.execute(statement, params or None)
            return result.fetchone()[0] if result.description else None

    def turn(self, run, state=None, role="owner"):
        with psycopg.connect(self.url(role), autocommit=True) as connection:
            run(turn := Turn(BoundedCursor(connection, 60), state or {}, threading.Event(), has_time=True))
        return turn.state

    @contextmanager
    def snapshot(self):
        with psycopg.connect(self.cluster.url_for("app")) as connection:
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute("SELECT 1")
            yield

    def churn(self, count):
        """Leaves one job in a thousand."""
        self.sql(INSERT, count)
        self.sql("DELETE FROM pgjobs_job WHERE id % 1000 <> 0")
        until(lambda: self.sql("SELECT pg_stat_get_dead_tuples('pgjobs_job'::regclass)") > count * 0.9)

    def size(self):
        return self.sql("SELECT pg_total_relation_size('pgjobs_job')")

    def vacuums(self):
        return self.sql("SELECT pg_stat_get_vacuum_count('pgjobs_job'::regclass)")

    def jobs(self):
        return self.sql("SELECT array_agg(to_jsonb(job) - 'txid' ORDER BY id) FROM pgjobs_job job")


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    with Cluster({"fsync": "off", "autovacuum": "off"}) as cluster:
        with psycopg.connect(cluster.url, autocommit=True) as admin:
            for role in ("owner", "guest"):
                admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
            admin.execute("CREATE DATABASE app OWNER owner")
        server = Server(cluster)
        migrate = Command(
            tmp_path_factory.mktemp("log") / "log", "migrate", "django_pgjobs", url=server.url()
        )
        assert migrate.wait() == 0, migrate.output
        server.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO guest")
        server.sql("ALTER ROLE owner SET statement_timeout = '5s'")
        server.sql("ALTER ROLE owner SET default_transaction_isolation = 'serializable'")
        yield server


@pytest.fixture
def server(migrated, monkeypatch):
    monkeypatch.setattr(space, "WAITING", 1)
    migrated.sql("TRUNCATE pgjobs_job, pgjobs_archive, pgjobs_service, pgjobs_worker")
    return migrated


def test_vacuum_waits_for_dead_rows_and_is_not_repeated_under_an_old_snapshot(server):
    before = server.vacuums()
    state = server.turn(VACUUM)
    assert server.vacuums() == before
    with server.snapshot():
        server.churn(3000)
        for _ in range(3):
            state = server.turn(VACUUM, state)
        assert server.vacuums() == before + 1
    server.turn(VACUUM, state)
    assert server.sql("SELECT pg_stat_get_dead_tuples('pgjobs_job'::regclass)") == 0


def test_space_comes_back_once_the_snapshot_ends_and_the_jobs_are_unchanged(server):
    with server.snapshot():
        server.churn(100_000)
        bloated, jobs, vacuums = server.size(), server.jobs(), server.vacuums()
        state = server.turn(space.run, server.turn(space.run))
        assert (server.size(), server.vacuums()) == (bloated, vacuums)
    assert bloated > 30 * MB
    state = server.turn(space.run, state)
    assert server.size() < 5 * MB
    assert server.jobs() == jobs
    assert server.turn(space.run, state) == {}


def test_a_backlog_is_not_mistaken_for_bloat(server):
    server.sql(INSERT, 60_000)
    until(lambda: server.sql("SELECT pg_stat_get_live_tuples('pgjobs_job'::regclass)") == 60_000)
    vacuums = server.vacuums()
    assert server.turn(space.run, server.turn(space.run))["failures"] == 0
    assert server.vacuums() == vacuums


def test_whoever_waits_for_a_job_that_is_being_moved_gets_it(server):
    server.churn(3000)
    server.sql("VACUUM (TRUNCATE OFF) pgjobs_job")
    last = server.sql("SELECT max(id) FROM pgjobs_job")
    with ThreadPoolExecutor() as pool, psycopg.connect(server.url()) as mover:
        pages = store.last_job_pages(mover.cursor(), 0, 1)
        assert store.vacate(mover.cursor(), pages) < pages[0]
        cancelled = pool.submit(server.sql, "SELECT changed FROM pgjobs_cancel(%s::bigint[])", [last])
        until(lambda: server.sql("SELECT count(*) FROM pg_locks WHERE NOT granted"))
        mover.commit()
        assert cancelled.result() == [last]


def test_a_rebuild_gives_up_behind_a_snapshot_and_what_it_leaves_is_dropped(server):
    index = store.Index("pgjobs_job_lane", 0, False)
    with server.snapshot(), pytest.raises(psycopg.errors.QueryCanceled):
        server.turn(lambda turn: store.rebuild(turn.cursor, index, patience=1))
    assert server.sql(LEFT_OVER) == 1
    server.turn(space.run, server.turn(space.run))
    assert server.sql(LEFT_OVER) == 0


def test_work_on_an_index_that_waits_holds_up_neither_retention_nor_another_vacuum(server, tmp_path):
    def again(*services):
        server.sql("UPDATE pgjobs_service SET due_at = now() WHERE name = ANY (%s)", list(services))

    waiting = "SELECT max(pid) FROM pg_stat_activity WHERE query ~ '^DROP INDEX' AND wait_event_type = 'Lock'"
    claim_vacuums = "SELECT pg_stat_get_vacuum_count('pgjobs_claim'::regclass)"
    with server.snapshot(), pytest.raises(psycopg.errors.QueryCanceled):
        server.turn(lambda turn: store.rebuild(turn.cursor, store.Index("pgjobs_job_lane", 0, False), 0.3))
    worker = Command(tmp_path / "log", "runworker", url=server.url())
    try:
        with psycopg.connect(server.url()) as report:
            # It holds a lock, but no snapshot that would make a vacuum pointless.
            report.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            report.execute("SELECT FROM pgjobs_job")
            until(
                lambda: server.sql(
                    "SELECT count(*) FROM pgjobs_service WHERE name = 'space' AND state <> '{}'"
                )
            )
            before = server.sql(claim_vacuums)
            server.sql(
                "INSERT INTO pgjobs_claim (id, worker_id, process, job_ids)"
                " SELECT n, 0, 0, '{}' FROM generate_series(1, 1000) n; DELETE FROM pgjobs_claim"
            )
            again("space")
            blocked = until(lambda: server.sql(waiting))
            server.sql(ARCHIVED, 1, 0, "2001-01-01")
            again("archive retention", "vacuum pgjobs_claim")
            until(
                lambda: (
                    server.sql(claim_vacuums) > before
                    and not server.sql("SELECT count(*) FROM pgjobs_archive")
                )
            )
            assert server.sql(waiting) == blocked
        until(lambda: server.sql(LEFT_OVER) == 0)
    finally:
        worker.kill()
        print(worker.output)


def test_a_role_that_owns_nothing_still_keeps_the_retention(server):
    server.sql(ARCHIVED, 1, 0, "2001-01-01")
    server.sql(ARCHIVED, 2, 1, "now")
    server.churn(3000)
    for run in (retention.service("archive", ARCHIVE, 3600).run, VACUUM, space.run):
        assert server.turn(run, role="guest") == {}
    assert server.sql("SELECT array_agg(id) FROM pgjobs_archive") == [2]


def test_a_worker_keeps_house_through_a_crash_of_the_server(server, tmp_path):
    server.churn(100_000)
    worker = Command(tmp_path / "log", "runworker", url=server.url())
    try:
        until(
            lambda: server.sql("SELECT count(*) FROM pgjobs_service WHERE name = 'space' AND state <> '{}'")
        )
        server.sql("CHECKPOINT")
        server.cluster.restart("immediate")
        server.sql("UPDATE pgjobs_service SET due_at = now()")
        until(lambda: "Shrank pgjobs_job" in worker.output, timeout=60)
        assert server.size() < 5 * MB
        server.sql("UPDATE pgjobs_service SET due_at = now()")
        until(lambda: server.sql("SELECT string_agg(error, '') FROM pgjobs_service") == "")
    finally:
        worker.kill()
        print(worker.output)
