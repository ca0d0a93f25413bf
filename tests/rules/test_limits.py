"""Concurrency, Rate and Ordered."""

import datetime as dt

import pytest
from django.db import transaction

from django_pgjobs import Concurrency, Debounce, Ordered, Rate, enqueue_many, job, pause
from django_pgjobs.jobs.rules import describe_wait
from django_pgjobs.models import Job, RuleState
from django_pgjobs.store import outcomes
from django_pgjobs.store.records import Outcome
from tests.app.jobs import noop
from tests.rules.support import (
    bookkeeping,
    elsewhere,
    forget_keys,
    ids,
    in_thread,
    scalar,
    status,
    sweep,
    until_blocked,
    waiting_for,
)
from tests.support import until

pytestmark = pytest.mark.django_db(transaction=True)


@job(rules=[Concurrency(1, key="{key}")])
def single(key=0):
    pass


@job(rules=[Concurrency(2)])
def double():
    pass


@job(rules=[Concurrency(1, key="{a}", group="locks"), Concurrency(1, key="{b}", group="locks")])
def pair(a, b):
    pass


@job(rules=[Concurrency(1, key=lambda name: name, group="locks")], sensitive=["name"])
def secret_lock(name):
    pass


@job(rules=[Concurrency(1, key="{a}", group="locks"), Debounce(0.001, key="{a}")])
def debounced_lock(a):
    pass


@job(rules=[Rate(2, per=3600, key="{key}")])
def hourly(key=0):
    pass


@job(rules=[Rate(1, per=10**9, key="{key}"), Debounce(0.001, key="{name}")])
def debounced_rate(name, key):
    pass


@job(rules=[Rate(3, per=0.2)])
def paced():
    pass


@job(rules=[Ordered(key="{key}")])
def ordered(key=0):
    pass


@job(rules=[Ordered(strict=True)])
def strictly_ordered():
    pass


@job(rules=[Ordered(key="{source}"), Ordered(key="{target}")])
def transfer(source, target):
    pass


def enqueue(function, count, *args):
    return enqueue_many(function.prepare(*args) for _ in range(count))


def test_a_limit_holds_across_workers_and_is_reached(new_hand):
    one, other = new_hand(), new_hand()
    a, b, c, d = enqueue(double, 4)
    assert (one.claim(1), other.claim(), one.claim()) == (ids(a), ids(b), [])
    assert (status(c), c.attempts, c.state.started_at) == ("waiting", 0, None)
    one.succeed(a.id)
    assert other.claim() == ids(c)
    assert status(d) == "waiting"


@pytest.mark.parametrize("way_out", ["succeed", "retry", "snooze", "die", "cancel"])
def test_a_slot_is_freed_on_every_way_out(hand, way_out):
    first, second = enqueue(single, 2)
    assert hand.claim() == ids(first)
    getattr(hand, way_out)(first.id)
    assert hand.claim() == ids(second)


def test_a_stale_attempt_frees_nothing(new_hand):
    lost, rescuer = new_hand(), new_hand()
    first, *_ = enqueue(single, 3)
    lost.claim()
    lost.crash(first.id)
    assert len(rescuer.claim()) == 1
    lost.succeed(first.id)
    assert rescuer.claim() == []
    assert status(first) != "succeeded"


def test_a_running_job_keeps_its_slot_until_it_has_obeyed_a_cancel(hand):
    first, _ = enqueue(single, 2)
    hand.claim()
    first.cancel()
    assert hand.claim() == []


def test_waiting_jobs_go_by_priority_and_newcomers_do_not_overtake(hand):
    first, low = enqueue(single, 2)
    hand.claim()
    high = single.using(priority=5).enqueue()
    hand.claim()
    hand.succeed(first.id)
    assert hand.claim() == ids(high)
    hand.succeed(high.id)
    single.using(run_after=dt.datetime(2000, 1, 1, tzinfo=dt.UTC)).enqueue()
    assert hand.claim() == ids(low)


def test_a_saturated_key_at_the_head_holds_up_no_other(hand):
    first, *_ = enqueue(single, 3000)
    others = [single.enqueue(1), noop.enqueue()]
    assert hand.claim(3) == ids(first, *others)
    assert Job.objects.filter(status="waiting").count() == 2999


def test_a_claim_takes_no_more_than_it_asked_for(hand):
    enqueue_many(single.prepare(key) for key in range(50))
    assert len(hand.claim(7)) == Job.objects.filter(status="running").count() == 7


def test_a_slot_freed_while_a_job_is_being_parked_wakes_it(new_hand):
    finisher, parker = new_hand(), new_hand()
    first, second = enqueue(single, 2)
    finisher.claim(1)
    with parker.connection.transaction():
        parker.claimer.look(parker.cursor)
        assert not list(parker.claimer.claim(parker.cursor, 1))
        finishing = in_thread(finisher.succeed, first.id)
        until_blocked()
    finishing.result(30)
    assert finisher.claim() == ids(second)


def test_two_claims_at_once_do_not_share_a_slot(new_hand):
    one, other = new_hand(), new_hand()
    enqueue(single, 2)
    with one.connection.transaction():
        assert len(one.claim(1)) == 1
        claiming = in_thread(other.claim)
        until_blocked()
    assert claiming.result(30) == []


@pytest.mark.parametrize("limited", [single, hourly, ordered], ids=lambda j: j.__name__)
def test_an_open_transaction_holds_up_nobody(hand, limited):
    with transaction.atomic():
        limited.enqueue()
        later = elsewhere(limited.enqueue)
        assert hand.claim() == ids(later)


def test_a_job_takes_all_of_its_keys_or_none(hand):
    first, both, last = pair.enqueue("a", "a"), pair.enqueue("b", "a"), pair.enqueue("b", "c")
    assert hand.claim() == ids(first, last)
    hand.succeed(first.id)
    assert hand.claim() == []
    hand.succeed(last.id)
    assert hand.claim() == ids(both)


def test_a_woken_job_that_parks_on_another_key_passes_the_wake_up_on(hand):
    a, _, _, next_of_a = (pair.enqueue(*keys) for keys in ["aa", "bb", "ab", "aa"])
    hand.claim()
    hand.succeed(a.id)
    assert until(hand.claim) == ids(next_of_a)


@pytest.mark.parametrize("limited", [single, ordered], ids=lambda j: j.__name__)
@pytest.mark.parametrize("fate", ["cancelled", "expired"])
def test_a_woken_job_that_ends_passes_the_wake_up_on(hand, limited, fate):
    first, second, third = enqueue(limited, 3)
    hand.claim()
    hand.succeed(first.id)
    if fate == "cancelled":
        second.cancel()
    else:
        Job.objects.filter(id=second.id).update(expires_at=dt.datetime(2000, 1, 1, tzinfo=dt.UTC))
    assert hand.claim() == ids(third)
    assert status(second) == fate


def test_a_woken_job_that_is_debounced_again_passes_the_wake_up_on(hand):
    first = pair.enqueue("a", "a")
    debounced_lock.enqueue("a")
    until(lambda: hand.claim() is not None and Job.objects.filter(status="waiting").exists())
    third = pair.enqueue("a", "a")
    hand.claim()
    state = RuleState.objects.filter(key__startswith="debounce")
    state.update(state=state.get().state | {"arguments": '{"a": "a"}', "until": 4 * 10**15})
    hand.succeed(first.id)
    assert hand.claim() == ids(third)


@pytest.mark.parametrize("limited", [single, ordered], ids=lambda j: j.__name__)
@pytest.mark.parametrize("accident", ["died before waking", "deleted by hand", "state lost"])
def test_the_sweep_makes_up_for_a_lost_wake_up(hand, limited, accident):
    first, second = enqueue(limited, 2)
    hand.claim()
    sweep()
    assert status(second) == "waiting"
    if accident == "deleted by hand":
        Job.objects.filter(id=first.id).delete()
    else:
        hand.succeed(first.id, wake=False)
    if accident == "state lost":
        RuleState.objects.all().delete()
    assert hand.claim() == []
    sweep()
    assert hand.claim() == ids(second)
    hand.succeed(second.id)
    forget_keys()
    assert bookkeeping() == []


def test_jobs_of_a_paused_queue_do_not_keep_a_key_from_others(hand):
    first, *_ = enqueue(single.using(queue="paused"), 500)
    behind = single.enqueue()
    Job.objects.exclude(id=behind.id).update(priority=1)
    assert hand.claim() == ids(first)
    pause("paused")
    hand.succeed(first.id)
    assert until(lambda: sweep() or hand.claim(), timeout=20) == ids(behind)


def test_a_group_is_one_limit_and_shows_its_key_unless_that_is_sensitive(hand):
    pair.enqueue("hunter2", "hunter2")
    shown, hidden = pair.enqueue("hunter2", "hunter2"), secret_lock.enqueue("hunter2")
    assert len(hand.claim()) == 1
    assert waiting_for(shown) == waiting_for(hidden)
    shown, hidden = Job.objects.filter(status="waiting").order_by("id").values_list("waiting_for", "rules")
    assert describe_wait(*shown) == "Concurrency(1) of the group 'locks' for the key 'hunter2'"
    assert describe_wait(*hidden).startswith("Concurrency(1) of the group 'locks' for the key '~")
    assert "hunter2" not in str(hidden)


def test_a_rate_counts_starts_and_puts_the_next_job_at_its_opening(hand):
    first, second, third, fourth, fifth = enqueue(hourly, 5)
    other = hourly.enqueue(1)
    assert hand.claim() == ids(first, second, other)
    hand.succeed(first.id)
    hand.retry(second.id, delay=0)
    forget_keys()
    assert hand.claim() == []
    opening = first.refresh().state.started_at + dt.timedelta(hours=1)
    assert opening <= third.state.run_at == fourth.state.run_at <= opening + dt.timedelta(seconds=40)
    assert describe_wait(waiting_for(fifth), Job.objects.get(id=fifth.id).rules) == (
        f"Rate(2, per=3600) of {hourly.name} for the key '0'"
    )


def test_a_rate_wakes_its_own_line_window_after_window(hand):
    handles = enqueue(paced, 10)
    until(lambda: hand.claim() is not None and len(hand.tokens) == 10)
    assert list(hand.tokens) == ids(*handles)
    starts = [handle.state.started_at for handle in handles]
    # A claim's own time is read a moment before it looks at the window.
    assert all(
        later - start > dt.timedelta(seconds=0.1) for start, later in zip(starts, starts[3:], strict=False)
    )


def test_cancelling_the_jobs_that_a_rate_woke_wakes_the_next(hand):
    *_, third, fourth, fifth = enqueue(hourly, 5)
    hand.claim()
    third.cancel()
    fourth.cancel()
    assert status(fifth) == "pending"


def test_a_job_that_is_handed_back_unstarted_has_not_used_its_rate(hand):
    first, *_ = enqueue(hourly, 5)
    hand.claim()
    for _ in range(3):
        hand.hand_back(first.id, options={"unused_start": hand.counted_at[first.id]})
        assert hand.claim() == ids(first)
    hand.retry(first.id, delay=0)
    assert hand.claim() == []


def test_an_unused_start_is_not_given_back_to_another_key(hand):
    debounced_rate.enqueue("a", "spent")
    hand.succeed(*until(hand.claim))
    moved = debounced_rate.enqueue("b", "free")
    until(hand.claim)
    hand.hand_back(moved.id, options={"unused_start": hand.counted_at[moved.id]})
    assert debounced_rate.enqueue("b", "spent") == moved
    until(lambda: scalar("SELECT run_at < clock_timestamp() FROM pgjobs_job"))
    assert hand.claim() == []


@pytest.mark.parametrize("setback", ["retry", "snooze", "crash"])
def test_an_ordered_job_keeps_its_place(hand, setback):
    first, second = enqueue(ordered, 2)
    hand.claim()
    getattr(hand, setback)(first.id)
    if setback != "crash":
        assert hand.claim() == []
        first.retry()
    assert hand.claim() == ids(first)
    hand.succeed(first.id)
    assert hand.claim() == ids(second)


def test_order_comes_before_priority_and_queue(hand):
    first = ordered.using(priority=-5, queue="slow").enqueue()
    ordered.using(priority=5).enqueue()
    assert hand.claim() == ids(first)


def test_a_dead_job_lets_the_next_go_and_is_first_again_when_retried(hand):
    first, second, third = enqueue(ordered, 3)
    hand.claim()
    hand.die(first.id)
    assert hand.claim() == ids(second)
    first.retry()
    assert hand.claim() == []
    hand.succeed(second.id)
    assert hand.claim() == ids(first)
    hand.succeed(first.id)
    assert hand.claim() == ids(third)


@pytest.mark.parametrize("remedy", ["retry", "cancel"])
def test_a_dead_job_holds_a_strict_line(hand, remedy):
    first, second = enqueue(strictly_ordered, 2)
    hand.claim()
    hand.die(first.id)
    sweep()
    forget_keys()
    assert hand.claim() == []
    getattr(first, remedy)()
    assert hand.claim() == ids(first if remedy == "retry" else second)


def test_a_lower_id_that_commits_late_goes_next(hand):
    with transaction.atomic():
        late = ordered.enqueue()
        first, second = elsewhere(enqueue, ordered, 2)
        assert hand.claim() == ids(first)
        hand.succeed(first.id)
    assert hand.claim() == ids(late)
    hand.succeed(late.id)
    assert hand.claim() == ids(second)


def test_a_job_can_stand_in_two_lines(hand):
    ab, bc, ca, de = (transfer.enqueue(*keys) for keys in ["ab", "bc", "ca", "de"])
    assert hand.claim() == ids(ab, de)
    hand.succeed(ab.id)
    assert hand.claim() == ids(bc)
    hand.succeed(bc.id)
    assert hand.claim() == ids(ca)


def test_a_job_enqueued_through_sql_holds_its_place_before_it_is_routed(hand):
    through_sql = scalar("SELECT pgjobs_enqueue(%s, '{\"key\": 0}')", ordered.name)
    later = ordered.enqueue(0)
    assert hand.claim() == [through_sql]
    route = ordered.prepare(0).run
    outcomes.record(
        hand.cursor, [Outcome(through_sql, hand.tokens[through_sql], "pending", False, False, route=route)]
    )
    assert hand.claim() == [through_sql]
    hand.succeed(through_sql)
    assert until(hand.claim) == ids(later)
