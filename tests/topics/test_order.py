"""Nothing lost, doubled or out of order, however transactions overlap."""

import itertools
import random
from contextlib import ExitStack

import pytest
from django.db import connection

from django_pgjobs import Topic
from django_pgjobs.topics.delivery import Delivery
from django_pgjobs.topics.events import events_of
from django_pgjobs.topics.inline import run_subscribers
from django_pgjobs.topics.subscribers import all_subscribers
from tests.support import connect
from tests.topics.support import sql, state

PUBLISH = "SELECT pgjobs_publish('t', '0', %s, %s)"


def test_a_late_commit_is_delivered_and_holds_up_nobody(transactional_db, record):
    batches = record("a", batch_size=2)
    run_subscribers()
    with connect() as slow:
        late = [slow.execute(PUBLISH, ["", None]).fetchone()[0]]
        early = Topic("t").publish_many(range(50))
        assert run_subscribers() == 50
        late += [slow.execute(PUBLISH, ["", None]).fetchone()[0] for _ in range(2)]
    run_subscribers()
    assert [event.id for event in batches.events] == early + late


def test_first_publishers_do_not_wait_for_each_other(transactional_db, record):
    batches = record("a")
    with connect() as slow:
        slow.execute("""SELECT pgjobs_declare('t', 'digest', '{"a": false}'), pgjobs_publish('t', '1')""")
        Topic("t").publish(2)
        run_subscribers()
    run_subscribers()
    assert batches.payloads == [2, 1]


def read_one_batch(subscription, shard, into):
    [subscriber] = all_subscribers()
    Delivery(subscriber, subscription, shard, "default").run(lambda page: into.extend(events_of(page)))


@pytest.mark.parametrize("seed", range(6))
def test_random_histories_with_changing_shards(transactional_db, record, seed):
    dice, seen, clock = random.Random(seed), [], itertools.count()
    record("a", batch_size=dice.choice([1, 3, 50]), types=["in"])
    [subscriber] = all_subscribers()
    subscription = subscriber.register(connection.cursor())
    published_at, committed_at = {}, {}

    def publish(writer):
        kind = dice.choice(["in", "in", "out"])
        (id,) = writer.execute(PUBLISH, [kind, dice.choice(["x", "y", "z", None])]).fetchone()
        published_at[id] = next(clock)
        return [id] if kind == "in" else []

    with ExitStack() as stack:
        pending = {stack.enter_context(connect()): [] for _ in range(4)}
        for _ in range(300):
            writer, roll = dice.choice(list(pending)), dice.random()
            if roll < 0.4:
                writer.execute("SAVEPOINT s")
                ids, undo = publish(writer), dice.random() < 0.2
                writer.execute("ROLLBACK TO s" if undo else "RELEASE s")
                pending[writer] += [] if undo else ids
            elif roll < 0.55:
                writer.commit()
                committed_at |= dict.fromkeys(pending[writer], next(clock))
                pending[writer] = []
            elif roll < 0.58:
                writer.rollback()
                pending[writer] = []
            elif roll < 0.61:
                subscriber.shards = dice.randint(1, 4)
                subscriber.register(connection.cursor())
            else:
                read_one_batch(subscription, dice.randrange(4), seen)
        for writer in pending:
            writer.rollback()

    for _ in range(200):
        for shard in range(4):
            read_one_batch(subscription, shard, seen)
        if not (now := state("a")).unread and now.shards == subscriber.shards:
            break
    assert now.shards == subscriber.shards
    assert sorted(event.id for event in seen) == sorted(committed_at)
    for first, second in itertools.combinations(seen, 2):
        if first.key is not None and first.key == second.key:
            assert committed_at[second.id] > published_at[first.id]
            assert committed_at[second.id] != committed_at[first.id] or first.id < second.id


def test_publishing_and_consuming_only_insert(db, record):
    record("a", batch_size=3, shards=2)
    counts = """
        SELECT sum(n_tup_ins), sum(n_tup_upd + n_tup_del)
        FROM pg_stat_xact_user_tables WHERE relname ~ '^pgjobs'
    """
    [(inserts, changes)] = sql(counts)
    Topic("t").publish_many(range(20))
    run_subscribers()
    [(inserts_after, changes_after)] = sql(counts)
    assert inserts_after > inserts + 20
    assert changes_after == changes
