from datetime import timedelta

from django.db import connection

from django_pgjobs import enqueue_many, maintenance
from django_pgjobs.models import Job, Schedule, Service
from django_pgjobs.store.records import one
from tests.app.jobs import noop, note
from tests.app.models import Note
from tests.support import until
from tests.workers.test_pgbouncer import pgbouncer  # noqa: F401


def test_every_service_works_through_pgbouncer(pgbouncer, start_worker, cursor):  # noqa: F811
    def statistic(name):
        return one(cursor, f"SELECT pg_stat_get_{name}('pgjobs_job'::regclass)")[0]

    enqueue_many(noop.prepare(n) for n in range(5000))
    Job.objects.all().delete()
    # A session hands in its statistics when it ends.
    connection.close()
    until(lambda: statistic("dead_tuples") >= 5000 or statistic("autovacuum_count"))
    vacuums = statistic("vacuum_count")
    expiring = noop.using(queue="unserved", expires=0.01).enqueue()
    Schedule.objects.create(name="a", job=note.name, kwargs={"text": "a"}, every=timedelta(seconds=0.1))

    worker = start_worker("--queues", "default", url=pgbouncer.url)
    until(lambda: Note.objects.count() >= 3 and expiring.refresh().status == "expired")
    until(lambda: statistic("vacuum_count") > vacuums or statistic("dead_tuples") < 5000)
    assert worker.stop() == 0
    assert dict(Service.objects.values_list("name", "error")) == {s.name: "" for s in maintenance.services()}
    assert "WARNING" not in worker.output
