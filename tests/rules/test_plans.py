"""Plans that were made for empty tables must still read only a few rows when the tables are large."""

import pytest

from django_pgjobs import Concurrency, Debounce, Ordered, Rate, Unique, enqueue_many, job
from tests.app.jobs import noop
from tests.rules.support import scalar
from tests.support import connect

pytestmark = pytest.mark.django_db(transaction=True)

# Index entries count even when their rows are dead.
ROWS_READ = """
    SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class
    WHERE relname ~ '^pgjobs_(job|rule|ticket|dependency)'
"""


@job(rules=[Concurrency(1)])
def limited(n):
    pass


@job(rules=[Ordered()])
def ordered(n):
    pass


@job(rules=[Concurrency(1), Rate(1_000_000, per=0.001), Unique(), Ordered(group="g")])
def combined(n):
    pass


@job(rules=[Concurrency(1), Debounce(1e-6)])
def debounced(n):
    pass


def prepare_child(n):
    return limited.using(depends_on=[noop.enqueue()] if n % 100 == 0 else []).prepare(n)


@pytest.mark.parametrize("analyzed", [False, True])
@pytest.mark.parametrize(
    "prepare",
    [limited.prepare, ordered.prepare, combined.prepare, debounced.prepare, prepare_child],
    ids=["Concurrency", "Ordered", "combined", "Debounce", "depends_on"],
)
def test_a_turn_reads_few_rows_behind_a_long_line_and_many_dead_rows(hand, prepare, analyzed):
    def turn(n):
        enqueue_many([prepare(n)])
        for job_id in hand.claim():
            hand.succeed(job_id)

    def rows_read():
        return dict(hand.cursor.execute(ROWS_READ).fetchall())

    if analyzed:
        hand.cursor.execute("VACUUM ANALYZE pgjobs_job, pgjobs_rule_key, pgjobs_rule_state, pgjobs_ticket")
        hand.cursor.execute("VACUUM ANALYZE pgjobs_dependency")
    turn(0)
    with connect() as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        enqueue_many([prepare(n) for n in range(1, 1000)])
        for n in range(1000, 1100):
            turn(n)
        with hand.connection.transaction():
            before = rows_read()
            turn(2000)
            read = {name: count - before[name] for name, count in rows_read().items()}
    assert 0 < max(read.values()) < 150, max(read, key=read.get)
    assert scalar("SELECT count(*) FROM pgjobs_job WHERE status = 'waiting'") > 900
