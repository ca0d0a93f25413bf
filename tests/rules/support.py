"""A worker's statements, one at a time, so that a test can put them in any order."""

import json
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

from django.db import connection, connections, transaction

from django_pgjobs import codec, get_job
from django_pgjobs.models import Dependency, Job, RuleKey, RuleState, Ticket
from django_pgjobs.store import outcomes, workers
from django_pgjobs.store.claims import Claimer
from django_pgjobs.store.records import Error, Outcome, hand_back
from tests.support import connect, until


class Hand:
    """Claims and records as a worker does, on a connection of its own, but runs no code."""

    def __init__(self, queues=None):
        self.connection = connect(autocommit=True)
        self.cursor = self.connection.cursor()
        self.claimer = Claimer(1, 1, queues)
        self.tokens = {}
        self.arguments = {}
        self.counted_at = {}

    def claim(self, most=100):
        """The ids that it gets."""
        ids, deadline = [], time.monotonic() + 30
        while len(ids) < most:
            assert time.monotonic() < deadline, "Jobs are parked and woken without end."
            self.claimer.look(self.cursor)
            for batch in self.claimer.claim(self.cursor, most - len(ids)):
                for job in batch.jobs:
                    self.tokens[job.id], self.arguments[job.id] = batch.token, codec.decode(job.arguments)
                    self.counted_at[job.id] = batch.counted_at
                    ids.append(job.id)
            if self.claimer.exhausted:
                break
        return ids

    def record(self, outcome, wake=True):
        busy, keys = outcomes.record(self.cursor, [outcome])
        assert not busy
        if wake:
            outcomes.wake(self.cursor, keys)

    def succeed(self, job_id, result=None, wake=True, keep=True):
        token = self.tokens[job_id]
        self.record(Outcome(job_id, token, "succeeded", result=codec.encode(result), keep=keep), wake)

    def retry(self, job_id, delay=3600):
        self.record(Outcome(job_id, self.tokens[job_id], "pending", delay=delay, error=Error("E", "")))

    def snooze(self, job_id, delay=3600):
        self.record(Outcome(job_id, self.tokens[job_id], "pending", spent=False, delay=delay))

    def die(self, job_id):
        self.record(Outcome(job_id, self.tokens[job_id], "dead", error=Error("E", "")))

    def cancel(self, job_id):
        self.record(Outcome(job_id, self.tokens[job_id], "cancelled"))

    def hand_back(self, job_id, **changes):
        self.record(hand_back(job_id, self.tokens[job_id], **changes))

    def crash(self, job_id):
        workers.release(self.cursor, [self.tokens[job_id]], "The process died.")


def ids(*handles):
    return [handle.id for handle in handles]


def status(handle):
    return handle.refresh().status


def scalar(sql, *params):
    with connection.cursor() as cursor:
        return cursor.execute(sql, params).fetchone()[0]


def through_sql(function, *calls):
    """All in one statement, and so at one moment."""
    sql = "SELECT array_agg(pgjobs_enqueue(%s, call)) FROM jsonb_array_elements(%s::jsonb) call"
    arguments = json.dumps([{"key": key, "value": value} for key, value in calls])
    return [get_job(job_id) for job_id in scalar(sql, function.name, arguments)]


def route(hand, function, handle):
    run = function.prepare(**hand.arguments[handle.id]).run
    hand.record(hand_back(handle.id, hand.tokens[handle.id], route=run))


def sweep():
    assert scalar("SELECT pgjobs_sweep('', 10000)") is None
    assert scalar("SELECT pgjobs_sweep_dependencies(0, 10000)") is None


def forget_keys():
    assert scalar("SELECT pgjobs_forget_keys('', 10000, '0')") is None


def bookkeeping():
    """The rows that rules keep, but for the one that remembers the nameless queue."""
    tables = [RuleKey.objects, RuleState.objects.exclude(key=""), Ticket.objects, Dependency.objects]
    return [row for table in tables for row in table.values()]


def waiting_for(handle):
    return Job.objects.get(id=handle.id).waiting_for


def in_thread(function, *args):
    """Call it on another thread, and so on another connection."""
    future = Future()

    def call():
        try:
            try:
                result = function(*args)
            finally:
                connections.close_all()
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def elsewhere(function, *args):
    return in_thread(function, *args).result(30)


def until_blocked():
    """Wait until a statement on this database waits for a lock."""
    sql = """
        SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
    """
    with connect(autocommit=True) as watcher:
        until(lambda: watcher.execute(sql).fetchone()[0])


@contextmanager
def fixed_snapshot(level="REPEATABLE READ"):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        cursor.execute("SELECT 1")
        yield
