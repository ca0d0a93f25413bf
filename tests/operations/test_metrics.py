from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from django_pgjobs import enqueue_many
from django_pgjobs.metrics import JobsCollector, metrics_view
from tests.app.jobs import fail, noop
from tests.operations.jobs import parcels
from tests.operations.rows import queued, sql
from tests.operations.test_command import pgjobs


def test_one_scrape_covers_every_process_that_has_run(burst, rf):
    for _ in range(2):
        enqueue_many([*(noop.prepare(n) for n in range(100)), fail.prepare()])
        burst("--processes", 2)
    queued(queue='a"b\\')
    sql("SELECT pgjobs_subscribe(%s, 'labels')", parcels.name)
    parcels.publish({})

    for text in (metrics_view(rf.get("/")).content.decode(), pgjobs("metrics")):
        families = text_string_to_metric_families(text)
        samples = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
        assert samples["pgjobs_attempts_total", "default", "succeeded", noop.name] == 200
        assert samples["pgjobs_attempts_total", "dead", "default", fail.name] == 2
        assert samples["pgjobs_wait_seconds_count", "default"] >= 202
        assert samples["pgjobs_jobs", "dead", "default"] == 2
        assert samples["pgjobs_jobs", 'a"b\\', "due"] == 1
        assert samples["pgjobs_subscription_unread", parcels.name, "labels"] == 1


def test_registering_the_collector_needs_no_database():
    registry = CollectorRegistry(auto_describe=True)
    registry.register(collector := JobsCollector())
    assert collector.describe() == []
