"""Subscriptions behind a real PgBouncer in transaction mode, which has three server connections."""

import psycopg

from django_pgjobs import Topic
from django_pgjobs.models import DeadJob
from tests.support import until
from tests.topics.support import declaring, noted, sql
from tests.workers.test_pgbouncer import pgbouncer, pytestmark  # noqa: F401

topic = Topic("t")
EARLIEST = {"start": "earliest", "backoff": 0}


def test_events_arrive_once_and_in_order_and_leave_no_session_state(pgbouncer, start_worker):  # noqa: F811
    ids = topic.publish_many([*range(200), "raise", *range(200)], key=lambda payload: str(payload)[-1])
    subscriptions = {"plain": EARLIEST, "sharded": {**EARLIEST, "shards": 4, "batch_size": 7}}
    worker = start_worker("--processes", "2", url=pgbouncer.url, **declaring(subscriptions))
    until(lambda: DeadJob.objects.count() == 2)
    ids = [*ids[:200], *ids[201:], topic.publish(0, key="0")]
    until(lambda: noted("plain") == sorted(noted("sharded")) == ids)
    assert [id for id in noted("sharded") if id in ids[::10]] == ids[::10]
    assert worker.stop() == 0
    assert "cannot use the database" not in worker.output
    with psycopg.connect(pgbouncer.url, autocommit=True, prepare_threshold=None) as application:
        left = """
            SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout|commit|enable'
            UNION ALL SELECT mode FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'
        """
        assert [application.execute(left).fetchall() for _ in range(6)] == [[]] * 6


def test_waiting_for_the_pool_is_not_taken_for_a_crash(pgbouncer, start_worker, gate):  # noqa: F811
    ids = topic.publish_many([{"gate": gate.path}] * 12)
    worker = start_worker(
        "--processes", "2", url=pgbouncer.url, **declaring({"a": {**EARLIEST, "shards": 12}})
    )
    gate.wait_for(3)
    until(lambda: sql("SELECT max(held_until) + '0.2 s' < now() FROM pgjobs_position")[0][0])
    gate.open()
    until(lambda: sorted(noted("a")) == ids)
    assert worker.stop() == 0
    assert (len(gate.arrivals()), "ERROR" in worker.output) == (12, False)


def test_a_restart_of_the_pooler_rolls_the_batch_back(pgbouncer, start_worker, gate):  # noqa: F811
    id = topic.publish({"gate": gate.path})
    start_worker(url=pgbouncer.url, **declaring({"a": {**EARLIEST, "max_attempts": 1}}))
    gate.wait_for()
    pgbouncer.kill()
    gate.open()
    pgbouncer.start()
    assert until(lambda: noted("a")) == [id]
    assert not DeadJob.objects.exists()
