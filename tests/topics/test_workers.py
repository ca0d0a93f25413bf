"""Subscriptions in real workers."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection, transaction
from django.utils import timezone
from psycopg import IsolationLevel

from django_pgjobs import Snooze, Topic, get_job, pause, resume
from django_pgjobs.models import DeadJob, Subscription, Worker
from django_pgjobs.store.topics import consume
from django_pgjobs.topics import control
from django_pgjobs.topics.delivery import Delivery
from django_pgjobs.topics.subscribers import all_subscribers
from tests.app.jobs import echo
from tests.app.models import Note
from tests.support import connect, until
from tests.topics.support import declaring, noted, sql, state

topic = Topic("t")
EARLIEST = {"start": "earliest", "backoff": 0}
LIMITS = "SELECT current_setting('statement_timeout'), current_setting('lock_timeout')"


def test_each_subscription_gets_its_events_once_with_order_kept_per_key(burst):
    ids = topic.publish_many(range(600), key=lambda n: n % 7, type="x")
    other = topic.publish(0, type="y")
    subscriptions = {
        "all": EARLIEST,
        "typed": {**EARLIEST, "types": ["y"]},
        "sharded": {**EARLIEST, "shards": 4, "batch_size": 20},
        "late": {},
    }
    burst("--processes", "2", **declaring(subscriptions))
    assert (noted("all"), noted("typed"), noted("late")) == ([*ids, other], [other], [])
    sharded = noted("sharded")
    assert sorted(sharded) == [*ids, other]
    for key in range(7):
        assert [id for id in sharded if id in ids[key::7]] == ids[key::7]


def test_a_bad_event_becomes_a_dead_job_that_a_retry_runs(burst):
    ids = topic.publish_many([0] * 30 + ["raise"] + [0] * 30, key="k")
    output = burst(**declaring({"a": EARLIEST}))
    dead = DeadJob.objects.get()
    assert noted("a") == ids[:30] + ids[31:]
    assert (dead.name, dead.kwargs["payload"], dead.error_message) == ("topic:t/a", "raise", "a bad event")
    assert f"became the dead job #{dead.id}" in output
    assert "Traceback" in output
    assert (state("a").unread, state("a").error) == (0, "")

    get_job(dead.id).retry()
    burst(**declaring({"a": EARLIEST}, env={"TEST_FIXED": "1"}))
    assert get_job(dead.id).status == "succeeded"
    assert Note.objects.latest("id").data == [ids[30], "k"]


def test_every_kind_of_failure_ends_dead_but_a_snooze(burst):
    first = topic.publish("snooze")
    topic.publish_many(["abort", "spin", "break the commit"])
    for text in ['{"$pgjobs": "nonsense"}', '{"$pgjobs": "date", "value": 7}', "1e999"]:
        sql("SELECT pgjobs_publish('t', %s)", text)
    last = topic.publish(0)
    burst(**declaring({"a": {**EARLIEST, "timeout": 0.3, "max_attempts": 1}}))
    assert noted("a") == [first, last]
    errors = [job.error_type.rpartition(".")[2] for job in DeadJob.objects.order_by("id")]
    assert errors == ["Abort", "JobTimeout", "IntegrityError", "Abort", "Abort", "Abort"]


@pytest.mark.parametrize("order", ["crash", "hang"])
def test_an_event_that_takes_its_process_down_ends_dead_and_spares_the_rest(burst, order):
    ids = topic.publish_many([order, 0])
    subscriptions = {"a": {**EARLIEST, "timeout": 0.5}, "innocent": {**EARLIEST, "innocent": True}}
    burst(**declaring(subscriptions, TIMEOUT_GRACE=0.2))
    dead = DeadJob.objects.get()
    assert (dead.name, dead.kwargs["id"]) == ("topic:t/a", ids[0])
    assert dead.error_type.endswith("WorkerLost")
    assert (noted("a"), noted("innocent")) == (ids[1:], ids)


def test_fan_out_runs_each_job_once_with_its_rules(burst):
    topic.publish_many([*({"n": n} for n in range(20)), {"wrong": 1}, "not a dict", {"n": 20}])
    burst("--processes", "2", **declaring({"receipt": EARLIEST}))
    assert noted("receipt") == list(range(21))
    assert [job.kwargs["payload"] for job in DeadJob.objects.order_by("id")] == [{"wrong": 1}, "not a dict"]


def test_a_frozen_worker_is_replaced_and_cannot_commit(start_worker, gate):
    code = declaring({"a": EARLIEST}, HEARTBEAT_TIMEOUT=2)
    id = topic.publish({"gate": gate.path})
    frozen = start_worker(**code)
    gate.wait_for()
    frozen.signal_all(signal.SIGSTOP)
    start_worker(**code)
    gate.wait_for(2)
    gate.open()
    frozen.signal_all(signal.SIGCONT)
    until(lambda: noted("a"))
    frozen.stop()
    assert noted("a") == [id]
    assert not DeadJob.objects.exists()


def test_a_slow_batch_is_left_to_its_worker_and_finishes_before_a_stop(start_worker, gate):
    id = topic.publish({"gate": gate.path})
    worker = start_worker("--processes", "2", **declaring({"a": EARLIEST}))
    gate.wait_for()
    until(lambda: sql("SELECT max(held_until) + '1.2 s' < now() FROM pgjobs_position")[0][0])
    worker.signal(signal.SIGTERM)
    gate.open()
    assert worker.wait() == 0
    assert (len(gate.arrivals()), noted("a")) == (1, [id])


def test_a_rewind_takes_the_batch_from_a_running_handler(start_worker, gate):
    began, id = timezone.now(), topic.publish({"gate": gate.path})
    start_worker(**declaring({"a": EARLIEST}))
    gate.wait_for()
    assert control.rewind("t", "a", began) == 1
    gate.open()
    until(lambda: noted("a"))
    assert (len(gate.arrivals()), noted("a")) == (2, [id])


def test_one_thread_is_shared_between_jobs_and_a_long_backlog(start_worker):
    topic.publish_many(range(5000))
    start_worker("--threads", "1", **declaring({"a": {**EARLIEST, "batch_size": 1, "innocent": True}}))
    until(lambda: noted("a"))
    assert echo.enqueue(1).wait(30) == 1


@pytest.mark.parametrize("table", ["pgjobs_position", "pgjobs_event"], ids=["claim", "read"])
def test_the_projects_timeouts_are_for_the_handler_alone(transactional_db, table):
    def deliver():
        Delivery(subscriber, subscription, 0, "default").run(lambda page: seen.extend(sql(LIMITS)), worker=1)

    def unblock():
        waiting = """
            SELECT FROM pg_locks WHERE relation = %s::regclass AND waitstart + '0.6 s' < clock_timestamp()
        """
        try:
            until(lambda: blocker.execute(waiting, [table]).fetchall(), timeout=5)
        finally:
            blocker.rollback()

    topic.subscribe("a", batch_size=1)(len)
    topic.publish_many([1, 2])
    [subscriber], seen = all_subscribers(), []
    subscription = subscriber.register(connection.cursor())
    deliver()
    with connect() as blocker, ThreadPoolExecutor() as pool, closing(connection):
        blocker.execute(f"LOCK {table}")
        sql("SET statement_timeout = 400; SET lock_timeout = 300")
        unblocked = pool.submit(unblock)
        deliver()
        unblocked.result()
        assert seen[1:] == sql(LIMITS) == [("400ms", "300ms")]
    assert state("a").unread == 0


def test_conflicts_between_serializable_batches_kill_no_event(burst):
    ids = topic.publish_many(range(400), key=lambda n: n)
    code = declaring({name: {**EARLIEST, "shards": 4, "batch_size": 5, "max_attempts": 1} for name in "ab"})
    burst("--processes", "2", options={"isolation_level": IsolationLevel.SERIALIZABLE}, **code)
    assert sorted(noted("a")) == sorted(noted("b")) == ids


@pytest.mark.parametrize("level", [None, IsolationLevel.REPEATABLE_READ])
def test_the_projects_isolation_level_holds_for_the_handler(transactional_db, record, level):
    record("a")
    topic.publish(0)
    [subscriber], seen = all_subscribers(), []
    delivery = Delivery(subscriber, subscriber.register(connection.cursor()), 0, "default")
    with closing(connection):
        sql("SET default_transaction_isolation = serializable")
        connection.connection.isolation_level = level
        delivery.run(lambda page: seen.extend(sql("SHOW transaction_isolation")), worker=1)
    assert seen == [("repeatable read" if level else "serializable",)]


def test_a_slow_batch_that_has_just_rolled_back_is_not_taken_for_a_crash(
    transactional_db, record, monkeypatch
):
    def snooze(page):
        raise Snooze(0)

    monkeypatch.setattr(consume, "CLAIM_SECONDS", 0)
    record("a")
    topic.publish(0)
    Worker.objects.create(id=1, pid=1, processes=2, threads=1, max_connections=1, heartbeat_timeout=45)
    [subscriber], pages = all_subscribers(), []
    slow, rival = (Delivery(subscriber, subscriber.register(connection.cursor()), 0, "default") for _ in "ab")
    with pytest.raises(Snooze) as raised:
        slow.run(snooze, worker=1)
    rival.run(pages.append, worker=1)
    assert pages == []
    slow.fail(raised.value, dropped=False)
    rival.run(pages.append, worker=1)
    assert [page.size for page in pages] == [1]


def test_frequent_bad_events_pause_their_shard_only_once(burst):
    ids = topic.publish_many("raise" if n % 10 == 5 else 0 for n in range(60))
    output = burst(**declaring({"a": {**EARLIEST, "batch_size": 10}}))
    assert noted("a") == [id for n, id in enumerate(ids) if n % 10 != 5]
    assert DeadJob.objects.count() == 6
    assert output.count("failed, again in") == 2


def test_an_outage_does_not_turn_a_whole_batch_into_dead_jobs(start_worker):
    topic.publish_many(["raise"] * 50)
    worker = start_worker(**declaring({"a": {"start": "earliest", "backoff": 600}}))
    hurry = "UPDATE pgjobs_position SET held_until = now() WHERE held_until > now() + '9 s' RETURNING deaths"
    assert [until(lambda: sql(hurry)) for _ in range(3)] == [[(0,)], [(0,)], [(2,)]]
    assert worker.stop() == 0
    assert (DeadJob.objects.count(), state("a").unread) == (2, 48)


def test_an_event_is_work_only_for_its_own_shard_until_many_have_passed(transactional_db, record):
    record("a", shards=16)
    subscription = all_subscribers()[0].register(cursor := connection.cursor())
    # Stamped ahead, so that a slow machine cannot make it old.
    with transaction.atomic():
        topic.publish(0, key="k")
        sql("UPDATE pgjobs_event SET published_at = now() + '1 hour'")
    assert len(consume.ready(cursor, [subscription])) == 1
    topic.publish_many(range(50), key="k")
    assert len(consume.ready(cursor, [subscription])) == 16


def test_a_subscription_follows_its_queue(burst):
    id = topic.publish(0)
    code = declaring({"a": {**EARLIEST, "queue": "slow"}})
    burst("--exclude-queues", "slow", **code)
    pause("slow")
    burst(**code)
    assert noted("a") == []
    resume("slow")
    burst("--queues", "slow", **code)
    assert noted("a") == [id]


def test_a_running_worker_makes_a_removed_subscription_anew(start_worker):
    start_worker(**declaring({"a": {}}))
    until(Subscription.objects.exists)
    control.remove("t", "a")
    until(Subscription.objects.exists)
    id = topic.publish(0)
    assert until(lambda: noted("a")) == [id]
