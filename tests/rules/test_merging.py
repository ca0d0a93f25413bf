"""Unique, Debounce and Throttle."""

import datetime as dt
import random
import threading
from decimal import Decimal

import pytest
from django.db import OperationalError, connection, transaction
from django.db.models import F

from django_pgjobs import Concurrency, Debounce, Ordered, Throttle, Unique, enqueue_many, job
from django_pgjobs.jobs import control
from django_pgjobs.models import ArchivedJob, Job, RuleState, Ticket
from tests.app.jobs import noop
from tests.app.models import Note
from tests.rules.support import (
    bookkeeping,
    elsewhere,
    fixed_snapshot,
    forget_keys,
    ids,
    in_thread,
    scalar,
    status,
    until_blocked,
)
from tests.support import until

pytestmark = pytest.mark.django_db(transaction=True)


@job(rules=[Unique()])
def unique(key, option=None):
    Note.objects.create(text=str(key))
    return key


@job(rules=[Unique(key="{key}", while_running=True)])
def exclusive(key, value=None):
    pass


@job(rules=[Unique(key="{key}"), Concurrency(1)])
def stately(key):
    pass


@job(rules=[Debounce(0.05, key="{key}")])
def debounced(key, value=None):
    return value


@job(rules=[Debounce(3600, key="{key}", max_wait=3600), Ordered(key="{line}")])
def patient(key, line=0):
    pass


@job(rules=[Debounce(0.05, key="{key}")], sensitive=["token"])
def debounced_secret(key, token):
    pass


@job(rules=[Debounce(3600, key="{key}")])
def slowly_debounced(key, token):
    pass


@job(rules=[Unique(key="{key}"), Throttle(3600, key="{value}")])
def two_keys(key, value):
    pass


@job(rules=[Throttle(3600, key="{key}")])
def throttled(key, value=None):
    pass


@job(rules=[Throttle(0.05)])
def briefly_throttled():
    pass


@job
def plain(key, value):
    pass


HOUR = dt.timedelta(hours=1)
MERGING = pytest.mark.parametrize(
    "merging", [unique, exclusive, debounced, throttled], ids=lambda j: j.__name__
)


@MERGING
def test_an_enqueue_returns_the_job_that_has_its_key(merging):
    first, other = merging.enqueue(1), merging.enqueue(2)
    assert merging.enqueue(1) == first != other
    many = enqueue_many([merging.prepare(3), noop.prepare(), merging.prepare(2), merging.prepare(3)])
    assert (many[2], many[3]) == (other, many[0])
    assert Job.objects.count() == 4


@pytest.mark.parametrize("seed", range(4))
def test_many_enqueues_at_once_have_the_effect_of_one_after_another(seed):
    def effect(enqueue):
        dice = random.Random(seed)
        with transaction.atomic():
            handles = []
            for size in (5, 60):
                functions = dice.choices([unique, slowly_debounced, throttled, two_keys, plain], k=size)
                handles += enqueue([f.prepare(dice.randrange(4), dice.randrange(4)) for f in functions])
            jobs = {row.id: (n, row.name, row.kwargs) for n, row in enumerate(Job.objects.order_by("id"))}
            transaction.set_rollback(True)
        return [(type(handle), jobs[handle.id]) for handle in handles], list(jobs.values())

    assert effect(enqueue_many) == effect(lambda calls: [enqueue_many([call])[0] for call in calls])


def test_equal_arguments_are_one_key_however_they_are_spelled():
    noon = dt.datetime(2030, 1, 1, 12, tzinfo=dt.UTC)
    in_paris = noon.astimezone(dt.timezone(dt.timedelta(hours=1)))
    first = unique.enqueue({"a": Decimal("1.50"), "b": (noon,)})
    assert unique.enqueue(option=None, key={"b": [in_paris], "a": Decimal("1.5")}) == first
    assert unique.enqueue({1: 0, "1": 0, None: 0}) == unique.enqueue({None: 0, "1": 0, 1: 0})
    assert len({unique.enqueue(value) for value in (1, "1", True, [1], None, "\0", "x" * 10_000)}) == 7


@pytest.mark.parametrize("way_back", ["retry", "snooze", "crash", "die"])
def test_a_job_that_has_started_comes_back_beside_the_next_of_its_key(hand, way_back):
    first = unique.enqueue(1)
    assert hand.claim() == ids(first)
    second = unique.using(run_after=3600).enqueue(1)
    getattr(hand, way_back)(first.id)
    first.retry()
    assert unique.enqueue(1) == second != first
    assert hand.claim() == ids(first)


def test_a_job_that_is_parked_or_handed_back_has_not_started(hand):
    running, parked = stately.enqueue(1), stately.enqueue(2)
    assert hand.claim() == ids(running)
    hand.hand_back(running.id, delay=3600)
    assert [stately.enqueue(1), stately.enqueue(2)] == [running, parked]


def test_a_job_that_snoozed_stays_started_when_it_is_parked(hand):
    snoozed = stately.enqueue(1)
    hand.claim()
    hand.snooze(snoozed.id)
    stately.enqueue(2)
    hand.claim()
    snoozed.retry()
    assert hand.claim() == []
    assert status(snoozed) == "waiting"
    assert stately.enqueue(1) != snoozed


@pytest.mark.parametrize("ending", ["succeed", "die", "cancel"])
def test_while_running_keeps_the_key_until_the_job_ends(hand, ending):
    first = exclusive.enqueue(1)
    hand.claim()
    assert exclusive.enqueue(1) == first
    hand.retry(first.id, delay=0)
    assert exclusive.enqueue(1) == first
    hand.claim()
    getattr(hand, ending)(first.id)
    assert exclusive.enqueue(1) != first


def test_a_retried_dead_job_does_not_run_beside_the_job_that_has_its_key(hand):
    dead = exclusive.enqueue(1)
    hand.claim()
    hand.die(dead.id)
    second = exclusive.enqueue(1)
    assert hand.claim() == ids(second)
    dead.retry()
    assert hand.claim() == []
    hand.succeed(second.id)
    assert hand.claim() == ids(dead)


def test_cancelling_frees_the_key():
    first = unique.enqueue(1)
    first.cancel()
    assert unique.enqueue(1) != first


@MERGING
def test_a_job_does_not_start_before_a_merge_into_it_commits(hand, merging):
    first = merging.enqueue(1)
    with transaction.atomic():
        assert merging.enqueue(1) == first
        until(lambda: scalar("SELECT run_at < clock_timestamp() FROM pgjobs_job"))
        other = elsewhere(noop.enqueue)
        assert hand.claim() == ids(other)
    assert hand.claim() == ids(first)


def test_a_wake_up_passes_a_merge_that_is_still_open(hand):
    running, parked = stately.enqueue(1), stately.enqueue(2)
    hand.claim()
    with transaction.atomic():
        assert stately.enqueue(2) == parked
        hand.succeed(running.id)
        assert hand.claim() == []
    assert hand.claim() == ids(parked)


@pytest.mark.parametrize("claim_parks_it", [False, True])
def test_a_merge_that_meets_a_claim_goes_by_its_outcome(hand, claim_parks_it):
    if claim_parks_it:
        stately.enqueue(0)
        hand.claim()
    first = stately.enqueue(1)
    with hand.connection.transaction():
        hand.claimer.look(hand.cursor)
        list(hand.claimer.claim(hand.cursor, 1))
        second = in_thread(stately.enqueue, 1)
        until_blocked()
    assert (second.result(30) == first) == claim_parks_it


@MERGING
@pytest.mark.parametrize("commits", [True, False])
def test_an_enqueue_that_waited_for_its_key_gets_a_job_that_exists(merging, commits):
    with transaction.atomic():
        first = merging.enqueue(1)
        elsewhere(merging.enqueue, 2)
        second = in_thread(merging.enqueue, 1)
        until_blocked()
        transaction.set_rollback(not commits)
    assert (second.result(30) == first) == commits
    assert status(second.result()) == "pending"
    assert Job.objects.count() == 2


def test_many_callers_make_one_job_for_each_key():
    keys = list(range(40))
    calls = [in_thread(enqueue_many, [unique.prepare(k) for k in order]) for order in [keys, keys[::-1]] * 3]
    assert len({handle for call in calls for handle in call.result(30)}) == Job.objects.count() == 40


def cross(merging):
    """Two transactions that enqueue two keys in opposite orders. Returns the handles of each key."""
    both_hold_one = threading.Barrier(2)

    def enqueue(first, second):
        with transaction.atomic():
            handles = {first: merging.enqueue(first)}
            both_hold_one.wait(30)
            return handles | {second: merging.enqueue(second)}

    calls = [in_thread(enqueue, "a", "b"), in_thread(enqueue, "b", "a")]
    return {key: {call.result(30)[key] for call in calls} for key in "ab"}


@MERGING
def test_keys_taken_in_opposite_orders_neither_deadlock_nor_run_twice(hand, merging):
    handles = cross(merging)

    def run_all():
        for job_id in hand.claim():
            hand.succeed(job_id, hand.arguments[job_id]["key"])
        return not Job.objects.exists()

    until(run_all)
    assert len(hand.tokens) == 2
    assert {key: {handle.wait(0) for handle in handles[key]} for key in "ab"} == {"a": {"a"}, "b": {"b"}}


def test_a_key_does_not_deadlock_with_the_applications_own_row():
    note = Note.objects.create(text="")
    has_row = threading.Event()

    def row_then_key():
        with transaction.atomic():
            Note.objects.filter(id=note.id).update(text="second")
            has_row.set()
            return unique.enqueue(1)

    with transaction.atomic():
        unique.enqueue(1)
        second = in_thread(row_then_key)
        has_row.wait(30)
        until_blocked()
        Note.objects.filter(id=note.id).update(text="first")
    assert status(second.result(30)) == "pending"


def test_a_merge_does_not_deadlock_with_a_cancel():
    first, second = unique.enqueue(1), unique.enqueue(2)
    with transaction.atomic():
        assert unique.enqueue(2) == second
        cancelling = in_thread(control.cancel, ids(first, second))
        until_blocked()
        third = unique.enqueue(1)
    assert cancelling.result(30) == ids(first, second)
    assert status(third) == "pending"


def test_a_merge_that_waited_for_a_claim_does_not_hold_up_its_outcome(hand):
    first = unique.enqueue(1)
    waited = threading.Event()
    succeeded = threading.Event()

    def enqueue_and_stay():
        with transaction.atomic():
            unique.enqueue(1)
            waited.set()
            succeeded.wait(30)

    with hand.connection.transaction():
        hand.claim(1)
        staying = in_thread(enqueue_and_stay)
        until_blocked()
    waited.wait(30)
    hand.succeed(first.id)
    succeeded.set()
    staying.result(30)
    assert status(first) == "succeeded"


def impatiently(enqueue, *args):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = '10ms'")
        handle = enqueue(*args)
        assert scalar("SHOW lock_timeout") == "10ms"
        return handle


def test_a_twin_runs_if_the_holder_of_its_key_rolls_back(hand):
    with transaction.atomic():
        unique.enqueue(1)
        twin = elsewhere(impatiently, unique.enqueue, 1)
        assert hand.claim() == []
        transaction.set_rollback(True)
    assert until(hand.claim) == ids(twin)


def test_an_old_twin_does_not_replace_newer_arguments(hand):
    with transaction.atomic():
        first = debounced.enqueue(1, "first")
        twin = elsewhere(impatiently, debounced.enqueue, 1, "second")
        debounced.enqueue(1, "third")
    until(lambda: scalar("SELECT max(run_at) < clock_timestamp() FROM pgjobs_job"))
    assert hand.claim() == ids(first)
    assert hand.arguments[first.id]["value"] == "third"
    assert status(twin) == "waiting"


@MERGING
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("key_was_used", [False, True])
def test_a_fixed_snapshot_that_misses_a_job_still_merges_into_it(hand, merging, level, key_was_used):
    if key_was_used and merging is not throttled:
        merging.enqueue(1).cancel()
    with fixed_snapshot(level):
        first = elsewhere(merging.enqueue, 1)
        second = merging.enqueue(1)
    # Under `Debounce`, the claim that merges the twin also lengthens the quiet period.
    until(lambda: scalar("SELECT max(run_at) < clock_timestamp() FROM pgjobs_job"))
    assert until(hand.claim) == ids(first)
    hand.succeed(first.id, "done")
    assert hand.claim() == []
    assert second.wait(0) == "done"


@pytest.mark.parametrize("merging", [unique, exclusive, debounced], ids=lambda j: j.__name__)
@pytest.mark.parametrize("was_running", [False, True])
def test_a_fixed_snapshot_does_not_merge_into_a_job_that_has_run(hand, merging, was_running):
    first = merging.enqueue(1)
    if was_running:
        until(hand.claim)
    with fixed_snapshot():
        if not was_running:
            until(hand.claim)
        hand.succeed(first.id)
        second = merging.enqueue(1)
    assert until(hand.claim) == ids(second) != ids(first)


@pytest.mark.parametrize("locked_by", ["a merge", "a twin"])
def test_a_fixed_snapshot_does_not_double_a_job_whose_key_was_locked_but_never_used(hand, locked_by):
    with transaction.atomic():
        two_keys.enqueue("other", "shared")
        if locked_by == "a twin":
            elsewhere(impatiently, two_keys.enqueue, "key", "shared")
    if locked_by == "a merge":
        two_keys.enqueue("key", "shared")
    control.cancel(list(Job.objects.values_list("id", flat=True)))
    with fixed_snapshot():
        first = elsewhere(two_keys.enqueue, "key", 1)
        two_keys.enqueue("key", 2)
    assert hand.claim() == ids(first)


def test_a_fixed_snapshot_merges_at_once_into_a_job_that_it_sees():
    first = unique.enqueue(1)
    with fixed_snapshot():
        assert unique.enqueue(1) == first


@pytest.mark.parametrize("count", [3, 150])
def test_a_debounced_job_runs_once_with_the_latest_arguments_after_the_quiet(burst, count):
    with transaction.atomic():
        for value in range(count):
            last_at = scalar("SELECT clock_timestamp()")
            handle = debounced.enqueue(1, value)
    until(lambda: scalar("SELECT clock_timestamp()") > last_at + dt.timedelta(seconds=0.1))
    burst()
    archived = ArchivedJob.objects.get()
    assert (archived.id, archived.result, archived.kwargs["value"]) == (handle.id, count - 1, count - 1)
    assert archived.run_at >= last_at + dt.timedelta(seconds=0.05)


def test_a_claim_waits_for_a_quiet_period_that_the_row_does_not_show(hand):
    with transaction.atomic():
        for value in range(150):
            debounced.enqueue(1, value)
    until(lambda: scalar("SELECT run_at < clock_timestamp() FROM pgjobs_job"))
    last_at = scalar("SELECT clock_timestamp()")
    handle = debounced.enqueue(1, "last")
    assert until(hand.claim) == ids(handle)
    assert Job.objects.get().started_at >= last_at + dt.timedelta(seconds=0.05)
    assert hand.arguments[handle.id]["value"] == "last"


def test_max_wait_bounds_the_postponement():
    patient.enqueue(1)
    due = Job.objects.get().run_at
    until(lambda: scalar("SELECT clock_timestamp()") > due - dt.timedelta(seconds=3599.7))
    patient.enqueue(1)
    assert Job.objects.get().run_at - due < dt.timedelta(seconds=0.25)


def test_the_other_keys_of_a_debounced_job_follow_its_arguments(hand):
    patient.enqueue(1, line="old")
    patient.enqueue(1, line="new")
    assert Ticket.objects.get().key.endswith(":new")
    assert hand.claim() == []
    assert "old" not in str(Job.objects.get().rules)


def merge_until_the_row_lags(function):
    with transaction.atomic():
        handle, *_ = [function.enqueue(1, f"hunter{n}") for n in range(110)]
    assert Job.objects.get(id=handle.id).kwargs["token"] == "hunter100"
    return handle


@pytest.mark.parametrize("fate", ["claimed", "cancelled", "expired", "orphaned"])
def test_sensitive_arguments_leave_a_keys_state_with_their_job(hand, fate):
    parents = [noop.using(run_after=3600).enqueue()] if fate == "orphaned" else []
    handle = merge_until_the_row_lags(debounced_secret.using(depends_on=parents, expires=3600))
    if fate == "claimed":
        until(hand.claim)
        assert hand.arguments[handle.id]["token"] == "hunter109"
    elif fate == "expired":
        Job.objects.update(expires_at=dt.datetime(2000, 1, 1, tzinfo=dt.UTC))
        assert scalar("SELECT ended FROM pgjobs_expire(10)") == 1
    else:
        (*parents, handle)[0].cancel()
    assert "hunter" not in str([*RuleState.objects.values(), *ArchivedJob.objects.values()])


@pytest.mark.parametrize("seen", [100, 101, 102])
def test_a_cancel_from_a_stale_snapshot_fails_rather_than_leave_arguments_with_the_key(seen):
    with transaction.atomic():
        handle, *_ = [debounced_secret.enqueue(1, "early") for _ in range(seen)]
    with fixed_snapshot():
        elsewhere(debounced_secret.enqueue, 1, "hunter")
        with pytest.raises(OperationalError, match="could not serialize"), transaction.atomic():
            handle.cancel()
    assert handle.cancel()
    assert "hunter" not in str([*RuleState.objects.values(), *ArchivedJob.objects.values()])


def test_a_debounced_job_does_not_expire_by_a_time_that_it_has_been_put_off_from():
    handle = merge_until_the_row_lags(slowly_debounced.using(expires=1))
    # As if the row's time had come while the merges went on.
    Job.objects.update(run_at=F("run_at") - 2 * HOUR, expires_at=F("expires_at") - 2 * HOUR)
    assert scalar("SELECT ended FROM pgjobs_expire(10)") == 0
    assert status(handle) == "pending"


def test_a_debounced_job_that_is_told_to_run_now_does(hand):
    handle = merge_until_the_row_lags(slowly_debounced)
    handle.retry()
    assert hand.claim() == ids(handle)
    assert hand.arguments[handle.id]["token"] == "hunter109"


def test_a_cancelled_debounced_job_is_archived_with_its_latest_arguments():
    merge_until_the_row_lags(slowly_debounced).cancel()
    assert ArchivedJob.objects.get().kwargs["token"] == "hunter109"


def test_a_throttle_returns_its_job_for_the_whole_period(hand):
    first = throttled.enqueue(1, "kept")
    hand.claim()
    hand.succeed(first.id)
    forget_keys()
    assert throttled.enqueue(1, "dropped") == first
    assert not Job.objects.exists()


def test_a_throttle_accepts_again_after_its_period():
    began = scalar("SELECT clock_timestamp()")
    first = briefly_throttled.enqueue()
    until(lambda: briefly_throttled.enqueue() != first)
    assert scalar("SELECT clock_timestamp()") - began >= dt.timedelta(seconds=0.05)


def test_keys_are_forgotten_only_once_their_jobs_are_gone(hand):
    handles = [unique.enqueue(1), exclusive.enqueue(1), debounced.enqueue(1)]
    forget_keys()
    assert [unique.enqueue(1), exclusive.enqueue(1), debounced.enqueue(1)] == handles
    until(lambda: hand.claim() is not None and len(hand.tokens) == 3)
    for handle in handles:
        hand.succeed(handle.id)
    forget_keys()
    assert bookkeeping() == []
