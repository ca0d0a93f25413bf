"""Jobs that a worker merges, when it routes or claims them."""

import datetime as dt

import pytest
from django.db import transaction
from django.db.models import F

from django_pgjobs import Debounce, Ordered, Throttle, Unique, enqueue_many, job
from django_pgjobs.jobs import control
from django_pgjobs.models import ArchivedJob, Job, RuleState
from tests.app.jobs import noop
from tests.rules.support import elsewhere, fixed_snapshot, ids, route, scalar, status, through_sql
from tests.support import until

pytestmark = pytest.mark.django_db(transaction=True)


def work(key, value):
    pass


def _job(name, *rules, **options):
    return job(work, name=f"{__name__}.{name}", rules=rules, **options)


unique = _job("unique", Unique(key="{key}"), expires=60)
in_line = _job("in_line", Unique(key="{key}"), Ordered())
throttled = _job("throttled", Throttle(3600, key="{key}"))
debounced = _job("debounced", Debounce(0.001, key="{key}"), sensitive=["value"])
patient = _job("patient", Debounce(3600, key="{key}"), expires=60)
traceless = _job("traceless", Throttle(3600, key="{key}"), archive=False)
moving = _job("moving", Debounce(3600, key="{key}"), Ordered(key="{value}", group="moving"), expires=60)
behind = _job("behind", Ordered(key="{value}", group="moving"))

# Has each statement that may wait for a key send a notice.
ANNOUNCE_WAITS = """
    ALTER FUNCTION pgjobs_try_keys RENAME TO quietly_try_keys;
    CREATE FUNCTION pgjobs_try_keys(names text[], patience text) RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN
        RAISE WARNING 'may wait';
        RETURN quietly_try_keys(names, patience);
    END $$
"""


def until_all_are_due():
    until(lambda: scalar("SELECT max(run_at) < clock_timestamp() FROM pgjobs_job"))


def routed(hand, function, *calls):
    handles = through_sql(function, *calls)
    hand.claim()
    for handle in handles:
        route(hand, function, handle)
    return handles


def test_a_job_gets_the_arguments_of_the_last_twin_in_its_claim(hand):
    with fixed_snapshot():
        elsewhere(lambda: debounced.enqueue(1, "cancelled").cancel())
        first, *_ = [debounced.enqueue(1, f"hunter{n}") for n in range(110)]
    until_all_are_due()
    assert hand.claim(200) == ids(first)
    assert hand.arguments[first.id]["value"] == "hunter109"
    assert "hunter" not in str(list(RuleState.objects.values()))


@pytest.mark.parametrize("function", [unique, debounced], ids=["Unique", "Debounce"])
@pytest.mark.parametrize("setback", ["retry", "snooze"])
def test_a_twin_does_not_merge_into_a_job_that_has_started_before(hand, function, setback):
    with fixed_snapshot():
        first = elsewhere(function.enqueue, 1, "old")
        assert until(hand.claim) == ids(first)
        getattr(hand, setback)(first.id, 0)
        twin = function.enqueue(1, "new")
    until_all_are_due()
    assert hand.claim() == ids(first, twin)
    assert hand.arguments[first.id]["value"] == "old"


def test_a_twin_that_merges_wakes_the_line_that_it_leaves(hand):
    with transaction.atomic():
        in_line.enqueue(1, 0)
        (twin,) = elsewhere(routed, hand, in_line, (1, 0))
        transaction.set_rollback(True)
    Job.objects.update(run_at=F("run_at") + dt.timedelta(hours=1))
    holder = in_line.enqueue(1, 0)
    assert hand.claim() == []
    assert status(holder) == "waiting"
    scalar("SELECT pgjobs_run_now(%s::bigint[])", ids(twin))
    assert hand.claim() == ids(holder)


def test_a_twin_does_not_wait_for_a_job_that_stands_in_line_behind_its_child(hand):
    (twin,) = through_sql(in_line, (1, 0))
    hand.claim()
    child = in_line.using(depends_on=[twin]).enqueue(2, 0)
    later = in_line.enqueue(1, 0)
    route(hand, in_line, twin)
    for handle in (twin, child, later):
        assert hand.claim() == ids(handle)
        hand.succeed(handle.id)


def test_a_twin_that_runs_beside_a_later_job_leaves_it_the_key(hand):
    (twin,) = through_sql(patient, (1, "oldest"))
    hand.claim()
    with transaction.atomic():
        later, *_ = [patient.using(depends_on=[twin]).enqueue(1, n) for n in range(110)]
    route(hand, patient, twin)
    scalar("SELECT pgjobs_run_now(%s::bigint[])", ids(later))
    assert Job.objects.get(id=later.id).kwargs["value"] == 109


def test_a_twin_without_children_merges_into_a_later_job_that_has_parents(hand):
    parent = noop.using(run_after=3600).enqueue()
    (twin,) = through_sql(throttled, (1, 0))
    hand.claim()
    throttled.using(depends_on=[parent]).enqueue(1, 0)
    route(hand, throttled, twin)
    assert hand.claim() == []


@pytest.mark.parametrize("through", ["Python", "SQL"])
def test_an_enqueue_does_not_merge_into_a_job_that_is_past_its_expiry(new_hand, through):
    hand = new_hand(["default"])
    stale = unique.using(queue="unserved").enqueue(1, 0)
    Job.objects.update(expires_at=F("created_at"))
    (fresh,) = [unique.enqueue(1, 0)] if through == "Python" else routed(hand, unique, (1, 0))
    assert hand.claim() == ids(fresh) != ids(stale)


def test_a_debounced_job_whose_key_was_busy_at_routing_merges_before_the_other_is_due(hand):
    with transaction.atomic():
        first = patient.enqueue(1, "old")
        (twin,) = elsewhere(routed, hand, patient, (1, "new"))
    assert hand.claim() == []
    assert Job.objects.get(id=first.id).kwargs["value"] == "new"
    assert status(twin) == "waiting"


def test_a_debounced_job_whose_key_was_busy_at_routing_keeps_its_quiet_period(hand):
    with transaction.atomic():
        patient.enqueue(1, "rolled back")
        (twin,) = elsewhere(routed, hand, patient, (1, "new"))
        transaction.set_rollback(True)
    assert hand.claim() == []
    row = Job.objects.get(id=twin.id)
    assert row.created_at + dt.timedelta(hours=1) < row.run_at < row.expires_at
    assert row.expires_at < row.run_at + dt.timedelta(seconds=61)


def test_a_job_that_is_cancelled_while_it_is_routed_merges_into_nothing(hand):
    first = patient.enqueue(1, "wanted")
    (cancelled,) = through_sql(patient, (1, "unwanted"))
    hand.claim()
    cancelled.cancel()
    route(hand, patient, cancelled)
    assert status(cancelled) == "cancelled"
    assert Job.objects.get(id=first.id).kwargs["value"] == "wanted"


def test_many_twins_with_a_large_result_do_not_fail_their_claim(hand):
    first, *twins = routed(hand, unique, *[(1, 0)] * 29)
    assert hand.claim() == ids(first)
    hand.succeed(first.id, result := "x" * 10_000_000)
    assert hand.claim() == []
    assert not Job.objects.exists()
    assert len(twins[-1].wait(0)) == len(result)


def test_a_debounced_twin_merges_before_the_other_job_is_due(hand):
    with fixed_snapshot():
        first = elsewhere(patient.enqueue, 1, "old")
        twin = patient.enqueue(1, "new")
    assert hand.claim() == []
    assert Job.objects.get(id=first.id).kwargs["value"] == "new"
    assert status(twin) == "waiting"


def twins_of(function, keys):
    """For keys that another transaction holds."""
    with transaction.atomic():
        scalar("SELECT set_config('lock_timeout', '1ms', true)")
        return enqueue_many(function.prepare(key, 0) for key in keys)


@pytest.mark.parametrize("keys_were_used", [False, True])
def test_a_claim_waits_for_few_of_the_keys_that_an_open_transaction_holds(hand, keys_were_used):
    keys, waits = range(300), []
    if keys_were_used:
        control.cancel(ids(*enqueue_many(unique.prepare(key, 0) for key in keys)))
    hand.connection.add_notice_handler(waits.append)
    with transaction.atomic():
        enqueue_many(unique.prepare(key, 0) for key in keys)
        elsewhere(twins_of, unique, keys)
        unrelated = elsewhere(noop.enqueue)
        hand.claimer.look(hand.cursor)
        with hand.connection.transaction(force_rollback=True):
            hand.cursor.execute(ANNOUNCE_WAITS)
            batch = next(hand.claimer.claim(hand.cursor, 1000))
    assert [job.id for job in batch.jobs] == ids(unrelated)
    assert len(waits) <= (0 if keys_were_used else 30)


def test_a_twin_whose_key_comes_free_runs_while_others_are_still_busy(hand):
    with transaction.atomic():
        enqueue_many(unique.prepare(key, 0) for key in range(20))
        with transaction.atomic():
            unique.enqueue(20, 0)
            *_, freed = elsewhere(twins_of, unique, range(21))
            assert hand.claim() == []
            transaction.set_rollback(True)
        assert until(hand.claim) == ids(freed)


@pytest.mark.parametrize("ended_before", [False, True])
def test_a_follower_of_a_job_that_is_not_archived_is_not_archived(hand, ended_before):
    first, kept = traceless.enqueue(1, 0), throttled.enqueue(1, 0)
    hand.claim()
    if ended_before:
        hand.succeed(first.id, keep=False)
    (follower,), (kept_follower,) = routed(hand, traceless, (1, 0)), routed(hand, throttled, (1, 0))
    if not ended_before:
        hand.succeed(first.id, keep=False)
    hand.succeed(kept.id)
    assert hand.claim() == []
    assert status(follower) == "succeeded"
    assert sorted(ArchivedJob.objects.values_list("id", flat=True)) == ids(kept, kept_follower)


@pytest.mark.parametrize("how", ["enqueue", "open transaction", "many", "routing", "twin", "then cancel"])
def test_a_debounced_job_wakes_the_line_that_it_moves_out_of(hand, how):
    first = moving.using(run_after=7200).enqueue(1, "old")
    due, expiry = Job.objects.values_list("run_at", "expires_at").get()
    second = behind.enqueue(2, "old")
    if how != "open transaction":
        assert hand.claim() == []
    if how == "routing":
        routed(hand, moving, (1, "new"))
    elif how == "twin":
        with fixed_snapshot():
            elsewhere(moving.enqueue, 1, "old")
            assert moving.enqueue(1, "new") != first
    else:
        with transaction.atomic():
            for value in [*range(150), "new", "new"] if how == "many" else ["new"]:
                moving.enqueue(1, value)
            assert hand.claim() == []
    if how == "then cancel":
        first.cancel()
    assert hand.claim() == ids(second)
    if how != "then cancel":
        row = Job.objects.get(id=first.id)
        assert (row.run_at, row.expires_at, row.kwargs["value"]) == (due, expiry, "new")
        assert [rule["kind"] for rule in row.rules] == ["debounce", "ordered"]
