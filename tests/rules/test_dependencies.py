import pytest
from django.db import transaction

from django_pgjobs import Concurrency, JobNotFound, Ordered, enqueue_many, job
from django_pgjobs.jobs import control
from django_pgjobs.jobs.rules import describe_wait
from django_pgjobs.models import ArchivedJob, Dependency, Job
from tests.app.jobs import echo, noop
from tests.rules.support import (
    bookkeeping,
    elsewhere,
    fixed_snapshot,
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


@job(takes_context=True, rules=[Concurrency(1)])
def total(context, plus=0):
    return sum(result or 0 for result in context.parent_results.values()) + plus


@job(archive=False)
def traceless():
    pass


@job(atomic=True)
def atomic_echo(value):
    return value


@job(rules=[Ordered()])
def ordered():
    pass


def after(*parents):
    return noop.using(depends_on=parents).enqueue()


def test_chains_fan_out_and_fan_in_pass_their_results_on(burst):
    with transaction.atomic():
        root = atomic_echo.enqueue(100)
        branches = enqueue_many(total.using(depends_on=[root]).prepare(n) for n in range(20))
        last = total.using(depends_on=[*branches, traceless.enqueue(), branches[0]]).enqueue()
        for _ in range(10):
            last = total.using(depends_on=[last]).enqueue(1)
    burst("--processes", "2")
    assert last.wait(0) == 2000 + sum(range(20)) + 10
    assert not Dependency.objects.exists()


def test_a_child_waits_for_every_parent_and_says_for_which(hand):
    parents = enqueue_many(noop.prepare() for _ in range(3))
    child = after(*parents)
    for remaining in [ids(*parents)[n:] for n in range(3)]:
        assert child.id not in hand.claim()
        assert describe_wait(waiting_for(child), None) in [f"Job #{parent}" for parent in remaining]
        hand.succeed(remaining[0])
    assert hand.claim() == ids(child)


@pytest.mark.parametrize("ending", ["succeed", "cancel"])
@pytest.mark.parametrize("when", ["before", "uncommitted", "unseen"])
def test_a_parent_may_end_before_its_child_commits(hand, ending, when):
    parent = noop.enqueue()
    hand.claim()
    end = getattr(hand, ending)
    if when == "before":
        end(parent.id)
    with fixed_snapshot():
        if when == "unseen":
            end(parent.id)
        child = after(parent)
        if when == "uncommitted":
            end(parent.id)
    hand.claim()
    assert status(child) == ("running" if ending == "succeed" else "cancelled")


def test_a_result_outlives_the_archive(burst):
    parent = echo.enqueue(7)
    child = total.using(depends_on=[parent], queue="later").enqueue()
    burst("--queues", "default")
    ArchivedJob.objects.all().delete()
    burst()
    assert child.wait(0) == 7


def test_a_parent_that_ends_while_its_child_is_being_parked_wakes_it(new_hand):
    finisher, parker = new_hand(), new_hand()
    parent = noop.enqueue()
    finisher.claim()
    child = after(parent)
    with parker.connection.transaction():
        parker.claimer.look(parker.cursor)
        assert not list(parker.claimer.claim(parker.cursor, 1))
        sql = "SELECT pgjobs_commit(%s, %s, NULL, true, NULL)"
        finishing = in_thread(scalar, sql, parent.id, finisher.tokens[parent.id])
        until_blocked()
    finishing.result(30)
    assert finisher.claim() == ids(child)


def test_a_child_that_is_claimed_while_its_parent_is_ending_is_not_stranded(new_hand):
    finisher, other = new_hand(), new_hand()
    parent = noop.enqueue()
    finisher.claim()
    child = after(parent)
    with finisher.connection.transaction():
        finisher.succeed(parent.id)
        assert other.claim() == []
    assert until(other.claim) == ids(child)


def test_a_child_waits_while_its_parent_is_dead(hand):
    parent = noop.enqueue()
    child = after(parent)
    hand.claim()
    hand.die(parent.id)
    late_child = after(parent)
    sweep()
    assert hand.claim() == []
    assert status(child) == status(late_child) == "waiting"
    parent.retry()
    hand.claim()
    hand.succeed(parent.id)
    assert hand.claim() == ids(child, late_child)


def test_a_dead_child_keeps_its_parents_for_a_retry(hand):
    parent = noop.enqueue()
    child = after(parent)
    hand.claim()
    hand.succeed(parent.id, 5)
    hand.claim()
    hand.die(child.id)
    sweep()
    assert Dependency.objects.get().result == 5
    child.cancel()
    assert bookkeeping() == []


@pytest.mark.parametrize("fate", ["cancelled", "expired", "discarded"])
def test_descendants_are_cancelled_with_their_parent(hand, fate):
    family = [noop.using(expires=0.001 if fate == "expired" else 3600).enqueue()]
    bystander = noop.using(run_after=3600).enqueue()
    for _ in range(30):
        family.append(after(family[-1], bystander))
    hand.claim()
    if fate == "discarded":
        hand.die(family[0].id)
    if fate != "expired":
        family[0].cancel()
    if fate == "cancelled":
        hand.cancel(family[0].id)
    assert {status(child) for child in family[1:]} == {"cancelled"}
    assert "depends on" in family[-1].errors[-1].message
    assert bookkeeping() == []


def test_a_cancelled_child_lets_its_line_move(hand):
    parent = noop.using(run_after=3600).enqueue()
    ordered.using(depends_on=[parent]).enqueue()
    behind = ordered.enqueue()
    assert hand.claim() == []
    parent.cancel()
    assert hand.claim() == ids(behind)


def test_an_open_cancel_of_a_child_does_not_hold_up_its_parent(hand):
    parent = noop.enqueue()
    child = after(parent)
    hand.claim()
    with transaction.atomic():
        child.cancel()
        elsewhere(hand.succeed, parent.id, 5)
        transaction.set_rollback(True)
    sweep()
    assert hand.claim() == ids(child)
    assert Dependency.objects.get().result == 5


def test_a_child_that_was_locked_when_a_parent_failed_is_cancelled_later(hand):
    parents = enqueue_many(noop.using(run_after=3600).prepare() for _ in range(2))
    child = after(*parents)
    hand.claim()
    (other,) = (parent for parent in parents if waiting_for(child) != f"job:{parent.id}")
    with transaction.atomic():
        Job.objects.select_for_update().get(id=child.id)
        elsewhere(control.cancel, [other.id])
    sweep()
    hand.claim()
    assert status(child) == "cancelled"


def test_rows_deleted_by_hand_leave_nothing_behind(hand):
    parent = noop.using(run_after=3600).enqueue()
    deleted, orphan = after(parent), after(parent)
    hand.claim()
    Job.objects.filter(id__in=ids(parent, deleted)).delete()
    sweep()
    hand.claim()
    assert status(orphan) == "cancelled"
    assert bookkeeping() == []


def test_a_parent_that_was_rolled_back_is_refused():
    with transaction.atomic():
        parent = noop.enqueue()
        transaction.set_rollback(True)
    with pytest.raises(JobNotFound, match="never committed"):
        after(parent)
