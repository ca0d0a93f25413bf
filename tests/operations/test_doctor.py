import json
import struct

import psycopg

from django_pgjobs import enqueue_by_name, pause, stats
from django_pgjobs.models import Schedule
from django_pgjobs.operations import doctor
from django_pgjobs.topics.control import subscriptions
from scripts.postgres import Cluster
from tests.operations.jobs import parcels
from tests.operations.rows import ago, queued, sql, worker
from tests.support import connect, until


def findings(*codes):
    return [f for f in doctor.examine(stats(), subscriptions()) if f.code in codes]


def test_queues_that_do_not_move(db):
    worker(exclude_queues=["orphan"])
    worker(heartbeat_at=ago(minutes=5))
    queued(queue="fine")
    queued(queue="orphan")
    queued(queue="slow", run_at=ago(hours=1))
    queued(queue="held")
    pause("held")
    assert [(f.level, f.message) for f in findings("no-worker", "paused", "backlog", "silent-worker")] == [
        ("error", "The queue 'orphan' has no worker, and 1 job due."),
        ("warning", "The queue 'held' is paused, with 1 job due."),
        ("warning", "The queue 'slow' is 1 h behind, with 1 job due."),
        ("warning", "The worker web-1:7 has been silent for 5 min, and holds 0 jobs."),
    ]


def test_unknown_names(burst):
    enqueue_by_name("gone.away")
    assert [f.level for f in findings("unknown-job")] == ["note"]
    burst()
    [finding] = findings("unknown-job")
    assert (finding.level, "'gone.away'" in finding.message) == ("error", True)


def test_the_session_that_holds_vacuum_back(db, monkeypatch):
    monkeypatch.setattr(doctor, "OLD_SECONDS", 0)
    with connect(application_name="nightly report") as report:
        report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        report.execute("SELECT 1")
        [finding] = [f for f in findings("old-session") if "nightly report" in f.message]
        assert finding.level == "warning"
        assert f"pg_terminate_backend({report.info.backend_pid})" in finding.remedy


def test_bloat(db, monkeypatch):
    monkeypatch.setattr(doctor, "BLOAT_BYTES", 500_000)
    sql("INSERT INTO pgjobs_job (name, kwargs) SELECT 'a', '{}' FROM generate_series(1, 5000)")
    assert findings("bloat") == []
    sql("DELETE FROM pgjobs_job")
    assert "for 0 jobs" in findings("bloat")[0].message


def test_schedules_and_subscriptions(transactional_db, monkeypatch):
    monkeypatch.setattr(doctor, "LONG_WAIT_SECONDS", 0)
    Schedule.objects.create(name="nightly", job="gone", cron="@daily", last_error="No job is named 'gone'.")
    sql("SELECT pgjobs_subscribe(%s, 'labels')", parcels.name)
    parcels.publish({})
    schedule, subscription = findings("schedule", "subscription-lag")
    assert "'nightly' cannot run" in schedule.message
    assert "pgjobs unsubscribe admin-parcels labels" in subscription.remedy


def leave_a_slot_behind(url, db):
    """Does what a standby with `hot_standby_feedback` does before it goes away."""
    db.execute("SELECT pg_create_physical_replication_slot('standby_1', true)")
    position, xid = db.execute("SELECT pg_current_wal_flush_lsn()::text, txid_current()").fetchone()
    standby = psycopg.pq.PGconn.connect(f"{url}?replication=true".encode())
    standby.exec_(f"START_REPLICATION SLOT standby_1 PHYSICAL {position}".encode())
    standby.put_copy_data(b"h" + struct.pack("!qIIII", 0, xid, 0, 0, 0))
    standby.flush()
    until(lambda: db.execute("SELECT xmin IS NOT NULL FROM pg_replication_slots").fetchone()[0])
    standby.finish()
    until(lambda: db.execute("SELECT NOT active FROM pg_replication_slots").fetchone()[0])


def test_what_only_a_server_of_our_own_can_show(start_command):
    cluster = Cluster()
    cluster.settings |= {"max_prepared_transactions": 1, "max_connections": 12, "fsync": "off"}

    def run(*args):
        command = start_command(*args, url=cluster.url)
        return command.wait(), command.output

    with cluster, psycopg.connect(cluster.url, autocommit=True) as db:
        assert run("pgjobs", "doctor")[0] == 3
        run("migrate", "django_pgjobs")
        assert run("pgjobs", "doctor") == (0, "No problems found.\n")

        leave_a_slot_behind(cluster.url, db)
        db.execute("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'it''s'")
        crowd = [psycopg.connect(cluster.url) for _ in range(6)]
        code, output = run("pgjobs", "doctor", "--json")
        for connection in crowd:
            connection.close()
    found = {finding["code"]: finding for finding in json.loads(output.splitlines()[0])["findings"]}
    assert code == 1
    assert "pg_drop_replication_slot('standby_1')" in found["old-slot"]["remedy"]
    assert "ROLLBACK PREPARED 'it''s';" in found["prepared-transaction"]["remedy"]
    assert "of the 9 connections that max_connections allows" in found["connections"]["message"]
