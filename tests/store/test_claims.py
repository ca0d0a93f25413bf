"""The bookmark claim against a real server."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import psycopg
import pytest
from django.utils import timezone

from django_pgjobs import codec, enqueue_many
from django_pgjobs.store import claims, outcomes, workers
from django_pgjobs.store.claims import Claimer
from django_pgjobs.store.outcomes import Successes
from django_pgjobs.store.records import Outcome, hand_back
from tests.app.jobs import echo, noop
from tests.support import connect, until

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def open_connection():
    with ExitStack() as stack:

        def open_(**kwargs):
            connection = connect(**kwargs)
            stack.callback(connection.close)
            return connection

        yield open_


@pytest.fixture
def cursor(open_connection, monkeypatch):
    monkeypatch.setattr(claims, "LONGEST_CLAIM", 60)
    return open_connection(autocommit=True).cursor()


def take(claimer, cursor, wanted):
    claimer.look(cursor)
    return [(job.id, batch.token) for batch in claimer.claim(cursor, wanted) for job in batch.jobs]


def finish(cursor, taken):
    groups = {token: Successes(token, True) for _, token in taken}
    for job_id, token in taken:
        groups[token].ids.append(job_id)
    outcomes.succeed(cursor, groups.values(), [])


class LosesReplies:
    """A cursor whose claims commit, and then fail."""

    def __init__(self, cursor):
        self.cursor, self.fetchone = cursor, cursor.fetchone

    def execute(self, sql, params):
        self.cursor.execute(sql, params)
        if "pgjobs_claim(" in sql:
            raise psycopg.OperationalError("the reply was lost")


class World:
    """Applications, people in psql and workers, acting in a random order."""

    QUEUES = ("a", "b", "c")
    ANY_ROW = (
        "(SELECT id FROM pgjobs_job WHERE claim IS NULL ORDER BY random() LIMIT 1 FOR UPDATE SKIP LOCKED)"
    )

    def __init__(self, seed, cursor, writers):
        self.rng, self.cursor, self.writers = random.Random(seed), cursor, writers
        self.served = [None, ["a"], ["b", "c"]]
        self.claimers = [Claimer(1, number, queues) for number, queues in enumerate(self.served)]
        self.held = [[] for _ in self.claimers]
        self.short_claims = 0

    def place(self):
        offset = self.rng.choice([0, 0, 0, -0.001, -5, -self.rng.uniform(0, 1e6), 0.01, 1e6])
        return self.rng.choice(self.QUEUES), self.rng.choice([0, 0, 5, -5]), timedelta(seconds=offset)

    def insert(self, writer):
        writer.execute(
            "INSERT INTO pgjobs_job (queue, priority, run_at, name, kwargs)"
            " SELECT %s, %s, now() + %s, 'x', '{}' FROM generate_series(1, %s)",
            [*self.place(), self.rng.choice([1, 1, 3, 20])],
        )

    def insert_under_savepoint(self, writer):
        writer.execute("SAVEPOINT s")
        self.insert(writer)
        writer.execute(self.rng.choice(["RELEASE s", "ROLLBACK TO s"]))

    def copy_row(self, writer):
        columns = "queue, priority, run_at, name, kwargs, txid"
        writer.execute(f"INSERT INTO pgjobs_job ({columns}) SELECT {columns} FROM pgjobs_job LIMIT 1")

    def edit(self, writer):
        sql = (
            f"UPDATE pgjobs_job SET queue = %s, priority = %s, run_at = now() + %s WHERE id = {self.ANY_ROW}"
        )
        writer.execute(sql, self.place())

    def lock(self, writer):
        writer.execute(f"SELECT {self.ANY_ROW}")

    def delete(self, writer):
        writer.execute(f"DELETE FROM pgjobs_job WHERE id = {self.ANY_ROW}")

    def claim(self, number):
        (before,) = self.cursor.execute("SELECT clock_timestamp()").fetchone()
        wanted = self.rng.choice([1, 2, 10, 200])
        taken = take(self.claimers[number], self.cursor, wanted)
        assert len(taken) <= wanted
        assert {job for job, _ in taken}.isdisjoint(job for held in self.held for job, _ in held)
        self.held[number] += taken

        (lowest,) = self.cursor.execute(
            "SELECT min(priority) FROM pgjobs_job WHERE id = ANY (%s)", [[job for job, _ in taken]]
        ).fetchone()
        self.short_claims += len(taken) < wanted
        left = self.cursor.execute(
            "SELECT id FROM pgjobs_job WHERE claim IS NULL AND run_at <= %s AND queue = ANY (%s)"
            " AND priority > %s FOR UPDATE SKIP LOCKED",
            [before, self.served[number] or list(self.QUEUES), -999 if len(taken) < wanted else lowest],
        )
        assert left.fetchall() == []

    def lose_reply(self, number):
        claimer = self.claimers[number]
        claimer.look(self.cursor)
        try:
            list(claimer.claim(LosesReplies(self.cursor), 5))
        except psycopg.OperationalError:
            owned = set(workers.claims_of(self.cursor, 1, number))
            workers.release(self.cursor, owned - {token for _, token in self.held[number]})

    def settle(self, number):
        held, self.held[number] = self.held[number], []
        self.rng.shuffle(held)
        finish(self.cursor, held[3:])
        busy, _ = outcomes.record(self.cursor, [hand_back(*pair) for pair in held[:3]])
        assert busy == []

    def step(self):
        rng = self.rng
        if rng.random() < 0.4:
            rng.choice([self.claim] * 5 + [self.settle] * 2 + [self.lose_reply])(rng.randrange(3))
        else:
            endings = [psycopg.Connection.commit] * 3 + [psycopg.Connection.rollback]
            changes = [self.insert] * 3 + [self.insert_under_savepoint, self.copy_row, self.edit, self.delete]
            rng.choice([*endings, *changes, self.lock])(rng.choice(self.writers))


@pytest.mark.parametrize("seed", range(8))
def test_a_short_claim_leaves_no_committed_due_unlocked_job(seed, cursor, open_connection):
    world = World(seed, cursor, [open_connection() for _ in range(6)])
    for _ in range(500):
        world.step()
    assert world.short_claims > 10


def test_jobs_are_claimed_by_priority_then_oldest_due_first(cursor):
    now = timezone.now()
    low = noop.using(priority=-1, run_after=now - timedelta(days=9)).enqueue()
    newer = noop.enqueue()
    older = noop.using(run_after=now - timedelta(days=1)).enqueue()
    high = noop.using(priority=1, queue="other").enqueue()
    noop.using(priority=100, run_after=60).enqueue()
    claimer = Claimer(1, 1)
    order = [job for _ in range(5) for job, _ in take(claimer, cursor, 1)]
    assert order == [high.id, older.id, newer.id, low.id]


def test_queues_of_equal_priority_share(cursor):
    deep = enqueue_many(noop.using(queue="deep").prepare() for _ in range(100))
    enqueue_many(noop.using(queue="late").prepare() for _ in range(100))
    taken = {job for job, _ in take(Claimer(1, 1), cursor, 10)}
    assert len(taken & {handle.id for handle in deep}) == 5


def test_only_the_current_claim_can_record_an_outcome(cursor):
    handle, claimer = noop.enqueue(), Claimer(1, 1)
    [stale] = take(claimer, cursor, 1)
    workers.release(cursor, [stale[1]])
    [current] = take(claimer, cursor, 1)

    finish(cursor, [stale])
    assert outcomes.record(cursor, [Outcome(*stale, "dead")]) == ([], [])
    assert outcomes.commit(cursor, Outcome(*stale, "succeeded")) is None
    assert (handle.refresh().status, handle.attempts) == ("running", 1)

    finish(cursor, [current])
    assert handle.refresh().status == "succeeded"


def test_an_atomic_commit_that_is_never_sent_cannot_lock_its_row_for_good(cursor, open_connection):
    noop.enqueue()
    [taken], connection = take(Claimer(1, 1), cursor, 1), open_connection()
    assert outcomes.commit(connection.cursor(), Outcome(*taken, "succeeded")) == []
    assert connection.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("30s",)
    connection.commit()
    assert connection.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("0",)


def test_a_restored_row_is_found_whatever_its_transaction_id(cursor):
    claimer = Claimer(1, 1)
    assert take(claimer, cursor, 1) == []
    cursor.execute("ALTER TABLE pgjobs_job DISABLE TRIGGER stamp_copy")
    try:
        cursor.execute(
            "INSERT INTO pgjobs_job (name, kwargs, txid) VALUES ('x', '{}', '3'), ('x', '{}', '99999999999')"
        )
    finally:
        cursor.execute("ALTER TABLE pgjobs_job ENABLE ALWAYS TRIGGER stamp_copy")
    cursor.execute("REINDEX INDEX CONCURRENTLY pgjobs_job_txid")
    assert len(take(claimer, cursor, 5)) == 2


def test_large_arguments_are_read_within_a_budget(cursor, monkeypatch):
    monkeypatch.setattr(claims, "ARGUMENT_BUDGET", 250_000)
    enqueue_many(echo.prepare("x" * 100_000) for _ in range(5))
    claimer = Claimer(1, 1)
    claimer.look(cursor)
    [batch] = claimer.claim(cursor, 5)
    assert [bool(job.arguments) for job in batch.jobs] == [True, True, True, False, False]


def test_each_job_of_a_claim_over_many_lanes_gets_its_own_arguments(cursor):
    rng = random.Random(1)
    values = [rng.choice(["", "\x1e", '"],', "é" * 5000]) + str(n) for n in range(200)]
    handles = enqueue_many(echo.using(priority=rng.randrange(9)).prepare(value) for value in values)
    claimer = Claimer(1, 1)
    claimer.look(cursor)
    taken = {job.id: codec.decode(job.arguments) for b in claimer.claim(cursor, 500) for job in b.jobs}
    assert taken == {handle.id: {"value": value} for handle, value in zip(handles, values, strict=True)}


def test_a_large_claim_that_never_ends_holds_up_no_other(cursor, open_connection):
    ids = [handle.id for handle in enqueue_many(noop.prepare() for _ in range(600))]
    frozen, claimer = open_connection(), Claimer(1, 2)
    assert [job for job, _ in take(Claimer(1, 1), frozen.cursor(), 300)] == ids[:300]
    assert [job for job, _ in take(claimer, cursor, 400)] == ids[300:]
    frozen.rollback()
    assert [job for job, _ in take(claimer, cursor, 400)] == ids[:300]


def test_a_large_claim_under_a_poolers_stricter_isolation_does_not_fail(cursor, open_connection):
    enqueue_many(noop.prepare() for _ in range(600))
    first, strict = open_connection(), open_connection(autocommit=True)
    strict.execute("SET default_transaction_isolation = 'repeatable read'")
    take(Claimer(1, 1), first.cursor(), 300)
    waiting = "SELECT FROM pg_locks WHERE pid = %s AND NOT granted"
    with ThreadPoolExecutor(1) as thread:
        taken = thread.submit(take, Claimer(1, 2), strict.cursor(), 300)
        until(lambda: taken.done() or cursor.execute(waiting, [strict.info.backend_pid]).fetchall())
        first.commit()
        assert len(taken.result()) == 300


def test_claims_of_every_size_at_once_take_each_job_once(cursor, open_connection):
    ids = [handle.id for handle in enqueue_many(noop.prepare() for _ in range(8000))]

    def drain(size, own):
        claimer, taken = Claimer(1, size), []
        while (some := take(claimer, own, size)) or claimer.met_locks:
            taken += [job for job, _ in some]
        return taken

    sizes = [3, 50, 150, 199, 400, 1000]
    with ThreadPoolExecutor(len(sizes)) as threads:
        shares = threads.map(drain, sizes, [open_connection(autocommit=True).cursor() for _ in sizes])
    assert sorted(job for share in shares for job in share) == ids


def entries_read(cursor):
    sql = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE oid = 'pgjobs_job'::regclass
           OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'pgjobs_job'::regclass)
    """
    return cursor.execute(sql).fetchone()[0]


@pytest.mark.parametrize("statistics", ["of an empty table", "of a full table"])
@pytest.mark.parametrize("hazard", ["none", "locked row", "past due", "uncommitted bulk"])
def test_a_claim_does_not_read_dead_rows_twice(hazard, statistics, cursor, open_connection):
    old = open_connection()
    old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    cursor.execute("ANALYZE pgjobs_job")
    first = enqueue_many(noop.prepare() for _ in range(4000))[0]
    if statistics == "of a full table":
        cursor.execute("ANALYZE pgjobs_job")
    if hazard == "locked row":
        open_connection().execute("SELECT FROM pgjobs_job WHERE id = %s FOR UPDATE", [first.id])
    if hazard == "uncommitted bulk":
        open_connection().execute(
            "INSERT INTO pgjobs_job (name, kwargs) SELECT 'x', '{}' FROM generate_series(1, 4000)"
        )
    claimer = Claimer(1, 1)
    while taken := take(claimer, cursor, 1000):
        finish(cursor, taken)

    noop.using(run_after=-3600 if hazard == "past due" else 0).enqueue()
    noop.enqueue()
    with cursor.connection.transaction():
        before = entries_read(cursor)
        taken = take(claimer, cursor, 10)
        finish(cursor, taken)
        assert len(taken) == 2
        assert entries_read(cursor) - before < 50
