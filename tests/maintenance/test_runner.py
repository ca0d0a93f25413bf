"""The runner, with services made for the purpose."""

import itertools
import threading
import time
from datetime import timedelta

import pytest

from django_pgjobs import maintenance, models
from django_pgjobs.maintenance import runner, session
from django_pgjobs.maintenance.service import Service
from django_pgjobs.store.maintenance import Report, take_turns
from django_pgjobs.store.records import one
from django_pgjobs.worker.config import KEEPER_CONNECTIONS
from tests.app.jobs import noop
from tests.support import until

OWN = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgjobs housekeeping'"


@pytest.fixture
def start_runner(transactional_db, monkeypatch):
    monkeypatch.setattr(runner, "RENEW", 0.05)
    stop, threads = threading.Event(), []

    def start(*services):
        threads.append(threading.Thread(target=runner.Runner("default", services, stop).run))
        threads[-1].start()

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def counting(turns):
    return Service("counting", lambda turn: turns.append(turn.has_time), every=0.02, share=1)


def keep_coming(turns):
    wanted = len(turns) + 5
    return until(lambda: len(turns) >= wanted)


def test_workers_take_turns_and_hand_on_the_state(start_runner):
    seen = []

    def count(turn):
        seen.append(turn.state.get("n", 0))
        turn.state, turn.again_in = {"n": seen[-1] + 1}, 0

    for _ in range(3):
        start_runner(Service("count", count, every=60, share=1))
    until(lambda: len(seen) >= 50)
    assert seen[:50] == list(range(50))
    assert models.Service.objects.count() == 1


def test_a_turn_lapses_and_its_late_report_changes_nothing(cursor):
    assert take_turns(cursor, 1, {"a": 0.05}, {}).taken
    until(lambda: take_turns(cursor, 2, {"a": 60}, {}).taken)
    turns = take_turns(cursor, 1, {"a": 60}, {"a": Report(0, {"stale": True})})
    assert turns.wait > 30
    assert models.Service.objects.get().state == {}


def test_a_failing_service_is_logged_once_and_stops_no_other(start_runner, caplog):
    turns, failures, mended = [], [], threading.Event()

    def broken(turn):
        if not mended.is_set():
            failures.append(1)
            turn.cursor.execute("SELECT 1 / 0")

    start_runner(Service("broken", broken, every=0.02, share=1), counting(turns))
    keep_coming(failures)
    keep_coming(turns)
    assert "division by zero" in models.Service.objects.get(name="broken").error
    assert caplog.text.count("division by zero") == 1
    mended.set()
    until(lambda: not models.Service.objects.get(name="broken").error)


def test_a_slow_service_moves_aside_and_stays_with_one_worker(start_runner, cursor, monkeypatch):
    monkeypatch.setattr(session, "QUICK", 0.3)
    turns, arrivals, release = [], [], threading.Event()

    def slow(turn):
        if not turn.has_time:
            turn.cursor.execute("SELECT pg_sleep(60)")
        arrivals.append(1)
        turn.again_in = 60
        release.wait(30)

    services = Service("slow", slow, every=2), counting(turns)
    start_runner(*services)
    until(lambda: arrivals)
    keep_coming(turns)
    start_runner(*services)
    generations = models.Service.objects.filter(name="slow").values_list("generation", flat=True)
    until(lambda: generations.get() > 45)
    assert len(arrivals) == 1
    assert one(cursor, f"SELECT count(*) {OWN}") == (3,)
    release.set()
    until(lambda: one(cursor, f"SELECT count(*) {OWN}") == (2,))


def long(name, arrivals, release):
    def run(turn):
        turn.take_time()
        arrivals.append(name)
        turn.again_in = 60
        release.wait(60)

    return Service(name, run, every=60)


def test_a_service_that_is_slow_by_many_small_steps_moves_aside_too(start_runner):
    turns = []
    start_runner(Service("slow", lambda turn: (time.sleep(0.3), turns.append(turn.has_time)), 0.02, share=1))
    until(lambda: len(turns) >= 3)
    assert turns[:3] == [False, True, True]


def test_a_long_turn_holds_up_no_other_slow_one(start_runner):
    turns, arrivals, release = [], [], threading.Event()
    other = Service("other", lambda turn: turns.append(turn.take_time()), every=0.02, share=1)
    start_runner(long("long", arrivals, release), other)
    until(lambda: arrivals)
    keep_coming(turns)
    release.set()


def test_slow_turns_stay_within_the_stated_connections_and_go_to_a_worker_with_room(start_runner, cursor):
    turns, arrivals, release = [], [], threading.Event()
    services = [*(long(name, arrivals, release) for name in "abc"), counting(turns)]
    start_runner(*services)
    until(lambda: len(arrivals) == 2)
    keep_coming(turns)
    # The other two are for heartbeats and the scheduler.
    assert one(cursor, f"SELECT count(*) {OWN}") == (KEEPER_CONNECTIONS - 2,)
    start_runner(*services)
    until(lambda: sorted(arrivals) == ["a", "b", "c"])
    release.set()


def test_a_service_that_is_stuck_holds_up_no_schedule(transactional_db, monkeypatch):
    stop, arrived = threading.Event(), threading.Event()
    stuck = Service("stuck", lambda turn: (arrived.set(), stop.wait(60)), every=60)
    monkeypatch.setattr(maintenance, "services", lambda: [stuck])
    models.Schedule.objects.create(
        name="a", job=noop.name, kwargs={"n": 1}, every=timedelta(seconds=0.1), overlap=True
    )
    (thread := threading.Thread(target=maintenance.run, args=["default", stop])).start()
    try:
        assert arrived.wait(30)
        before = models.Job.objects.count()
        until(lambda: models.Job.objects.count() >= before + 3)
    finally:
        stop.set()
        thread.join()


def test_a_slow_turn_can_have_the_other_connection_act_meanwhile(start_runner):
    own, others, done = [], [], threading.Event()

    def slow(turn):
        turn.take_time()
        own.append(turn.cursor)
        turn.meanwhile = others.append
        done.wait(30)

    start_runner(Service("slow", slow, every=60))
    keep_coming(others)
    done.set()
    assert own[0] not in others


def test_a_slow_turn_puts_off_the_next(start_runner):
    starts = []

    def slow(turn):
        starts.append(time.monotonic())
        time.sleep(0.02)

    start_runner(Service("slow", slow, every=0.01, share=0.1))
    until(lambda: len(starts) >= 3)
    assert min(later - earlier for earlier, later in itertools.pairwise(starts)) >= 0.19


def test_it_carries_on_after_losing_its_connection(start_runner, cursor):
    start_runner(counting(turns := []))
    for _ in range(3):
        keep_coming(turns)
        assert one(cursor, f"SELECT pg_terminate_backend(pid) {OWN}") == (True,)
    keep_coming(turns)


def test_its_limits_end_with_each_statement(cursor):
    assert one(cursor, "SELECT current_setting('lock_timeout')") == ("250ms",)
    changed = "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val"
    assert cursor.connection.execute(changed).fetchall() == []
