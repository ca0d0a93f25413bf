"""Short runs of the chaos and restore benchmarks, and a failover, each on a server of its own."""

import json

import pytest
from django.core.management import call_command
from django.db import connection

from benchmarks import chaos, faults
from django_pgjobs.models import ArchivedJob
from scripts.postgres import Cluster
from tests.app.jobs import note
from tests.app.models import Note
from tests.support import database_url, until
from tests.workers.support import pgjobs, sql

ENV = {
    "DJANGO_SETTINGS_MODULE": "tests.settings",
    "TEST_SETTINGS": json.dumps(pgjobs(HEARTBEAT_TIMEOUT=chaos.HEARTBEAT_TIMEOUT)),
}


@pytest.fixture
def cluster(transactional_db):
    """A migrated cluster, which Django's connection leads to."""
    with Cluster({"fsync": "off"}) as cluster, pytest.MonkeyPatch.context() as patch:
        connection.close()
        address = {"NAME": "postgres", "HOST": cluster.host, "PORT": cluster.port}
        for key, value in (address | {"USER": cluster.user, "PASSWORD": cluster.password}).items():
            patch.setitem(connection.settings_dict, key, value)
        call_command("migrate", run_syncdb=True, verbosity=0)
        yield cluster
        connection.close()


@pytest.mark.timeout(300)
def test_no_fault_loses_a_job_or_doubles_an_atomic_write(cluster):
    facts, wrong = chaos.through_faults(cluster, jobs=3500, faults=len(faults.KINDS), seed=1, env=ENV)
    assert all(facts[kind] == 1 for kind in faults.KINDS)
    assert wrong == dict.fromkeys(wrong, 0)


@pytest.mark.timeout(300)
def test_a_dump_under_load_carries_on_in_a_new_cluster(cluster):
    facts, wrong = chaos.through_restore(cluster, jobs=4000, seed=1, env=ENV)
    assert facts["unfinished in the dump"] > 0
    assert wrong == dict.fromkeys(wrong, 0)


def test_a_worker_waits_for_a_standby_to_be_promoted(cluster, start_worker):
    worker = start_worker(url=cluster.url)
    note.enqueue("before").wait(30)
    connection.close()
    (cluster.data_dir / "standby.signal").touch()
    cluster.restart()
    until(lambda: "cannot use the database" in worker.output)
    cluster.tool("pg_ctl", "promote", "--wait")
    handle = note.enqueue("after")
    handle.wait(30)
    assert (handle.attempts, handle.errors, Note.objects.count()) == (1, [], 2)
    assert worker.stop() == 0


def test_the_audit_sees_each_kind_of_damage(transactional_db):
    stuck = chaos.plain.enqueue().id
    lost, twice, unpaid = stuck + 1, stuck + 2, stuck + 3
    for job_id in (twice, twice, unpaid):
        ArchivedJob.objects.create(id=job_id, status="succeeded", name="any", kwargs={}, result=twice)
    jobs = dict.fromkeys([stuck, lost], chaos.plain.name) | dict.fromkeys([twice, unpaid], chaos.atomic.name)
    sql(f"CREATE TABLE chaos_effect (job_id) AS VALUES ({twice}), ({twice})")
    try:
        assert list(chaos.audit(database_url(), jobs).values()) == [1] * 6
    finally:
        sql("DROP TABLE chaos_effect")
