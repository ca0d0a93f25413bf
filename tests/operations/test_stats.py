import random

import pytest
from django.db import connection

from django_pgjobs import pause, stats
from django_pgjobs.models import Tally
from django_pgjobs.store.reports import counts, tallies
from tests.app.jobs import gated
from tests.operations.rows import ago, dead, queued, retrying, sql, worker


@pytest.fixture(params=["read whole", "too large to read"])
def either_size(request, monkeypatch):
    if request.param == "too large to read":
        monkeypatch.setattr(counts, "SAMPLE_PAGES", 0.5)


def test_each_state_is_counted_by_queue(db, either_size):
    queued(queue="mail", run_at=ago(minutes=5))
    queued(queue="mail", priority=3)
    queued(queue="mail", run_at=ago(hours=-1))
    queued(queue="held", waiting_for="job:1")
    retrying(queue="mail")
    dead(queue="old")
    pause("idle")
    worker(queues=["mail"])
    worker(heartbeat_at=ago(hours=1))

    found = stats(exact=False)

    mail = found.queues["mail"]
    assert (mail.due, mail.scheduled, mail.retrying, mail.workers, mail.estimated) == (2, 1, 1, 1, ())
    assert 300 <= mail.oldest_due_seconds < 400
    assert (found.queues["held"].waiting, found.queues["held"].workers) == (1, 0)
    assert found.queues["idle"].paused
    assert found.totals == {"due": 2, "scheduled": 1, "waiting": 1, "running": 0, "retrying": 1, "dead": 1}
    assert sorted(w.alive for w in found.workers) == [False, True]


def test_running_jobs_are_not_due(start_worker, gate, either_size):
    gated.enqueue(gate.path)
    start_worker("--processes", 1)
    gate.wait_for()
    found = stats(exact=False)
    queue = found.queues["default"]
    assert (queue.running, queue.due, queue.oldest_due_seconds) == (1, 0, None)
    assert [w.running for w in found.workers] == [1]


def test_only_the_large_counts_of_a_large_table_are_estimates(db, monkeypatch):
    monkeypatch.setattr(counts, "SAMPLE_PAGES", 300)
    monkeypatch.setattr(counts, "EXACT_UP_TO", 500)
    sql("INSERT INTO pgjobs_job (name, kwargs) SELECT 'a', '{}' FROM generate_series(1, 20000)")
    queued(queue="small")

    queues = stats(exact=False).queues
    assert queues["default"].estimated == ("due",)
    assert 15_000 < queues["default"].due < 25_000
    assert (queues["small"].due, queues["small"].estimated) == (1, ())
    assert stats().queues["default"].due == 20_000


def test_reading_leaves_the_callers_transaction_as_it_was(db):
    before = sql("SHOW jit")
    stats()
    assert sql("SHOW jit") == before


def test_compaction_keeps_totals_and_charts_and_bounds_the_table(db):
    rng = random.Random(4)
    for _ in range(1500):
        Tally.objects.create(
            at=ago(seconds=10 ** rng.uniform(2, 7)),
            queue="default",
            name="a",
            outcome=rng.choice(["succeeded", "dead"]),
            count=rng.randrange(1, 100),
            seconds=rng.randrange(100),
        )
    with connection.cursor() as cursor:

        def read():
            week = tallies.history(cursor, tallies.TIERS[3][1], 42)
            return tallies.totals(cursor), week

        before = read()
        tallies.compact(cursor)
        assert read() == before
    assert Tally.objects.count() < 2 * 230
