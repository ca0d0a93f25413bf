"""Merging jobs that were enqueued without their code, and so got their rules from a worker."""

import datetime as dt
from unittest import mock

import pytest
from django.db import transaction

from django_pgjobs import Debounce, Ordered, Throttle, Unique, enqueue_by_name, job
from django_pgjobs.jobs import registry
from django_pgjobs.models import ArchivedJob, Job, Ticket
from django_pgjobs.testing import drain
from tests.app.models import Note
from tests.rules.support import elsewhere, ids, route, status, through_sql

pytestmark = pytest.mark.django_db(transaction=True)


def note(key, value):
    Note.objects.create(text=f"{key}{value}")
    return value


def _job(name, *rules):
    return job(note, name=f"{__name__}.{name}", rules=rules, expires=60)


unique = _job("unique", Unique(key="{key}"), Ordered())
throttled = _job("throttled", Throttle(3600, key="{key}"))
debounced = _job("debounced", Debounce(3600, key="{key}"))


def alert(job_id):
    Note.objects.create(text=str(job_id))
    return job_id


def fail():
    raise ValueError


def _failing(rule):
    handler = job(alert, name=f"{__name__}.alert_{rule.kind}", rules=[rule])
    return job(fail, name=f"{__name__}.fail_{rule.kind}", max_attempts=1, on_failure=handler)


FAILING = {rule.kind: _failing(rule) for rule in [Unique(""), Throttle(3600, ""), Debounce(3600, "")]}


def by_unknown_name(function, *calls):
    with mock.patch.object(registry, "find", return_value=None):
        handles = [enqueue_by_name(function.name, key=key, value=value) for key, value in calls]
    assert Job.objects.filter(queue="").count() == len(calls)
    return handles


@pytest.mark.parametrize("enqueue", [through_sql, by_unknown_name])
@pytest.mark.parametrize(("function", "kept"), [(unique, 1), (throttled, 1), (debounced, 3)])
def test_a_key_runs_once_and_every_handle_gets_the_result(enqueue, function, kept):
    handles = enqueue(function, ("a", 1), ("a", 2), ("b", 9), ("a", 3))
    drain(future=True)
    assert [handle.wait(0) for handle in handles] == [kept, kept, 9, kept]
    assert sorted(Note.objects.values_list("text", flat=True)) == [f"a{kept}", "b9"]


@pytest.mark.parametrize(("kind", "kept"), [("unique", 0), ("throttle", 0), ("debounce", 2)])
def test_the_handlers_of_several_failures_run_once(hand, kind, kept):
    failed = [FAILING[kind].enqueue().id for _ in range(3)]
    for job_id in hand.claim():
        hand.die(job_id)
    drain(future=True)
    assert Note.objects.get().text == str(failed[kept])
    assert list(ArchivedJob.objects.values_list("result", flat=True)) == [failed[kept]] * 3


def test_python_and_sql_merge_into_each_others_jobs_once_they_are_routed(hand):
    from_python = unique.using(run_after=3600).enqueue("a", 1)
    follower, from_sql = through_sql(unique, ("a", 2), ("b", 3))
    hand.claim()
    route(hand, unique, follower)
    route(hand, unique, from_sql)
    assert unique.enqueue("b", 4) == from_sql
    assert sorted(Ticket.objects.values_list("job_id", flat=True)) == ids(from_python, from_sql)
    assert hand.claim() == []
    assert Job.objects.get(id=follower.id).waiting_for == f"job:{from_python.id}"


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
def test_a_debounced_job_waits_with_the_latest_arguments_whatever_the_order_of_routing(hand, order):
    handles = through_sql(debounced, ("a", 0), ("a", 1), ("a", 2))
    hand.claim()
    for n in order:
        route(hand, debounced, handles[n])
    assert hand.claim() == []
    row = Job.objects.get(status="pending")
    assert row.kwargs["value"] == 2
    assert row.created_at + dt.timedelta(hours=1) < row.run_at < row.expires_at


def test_routing_does_not_wait_for_a_key_that_a_transaction_holds(hand):
    with transaction.atomic():
        first = unique.enqueue("a", 1)
        (twin,) = elsewhere(through_sql, unique, ("a", 2))
        hand.claim()
        route(hand, unique, twin)
    assert hand.claim() == ids(first)
    assert status(twin) == "waiting"
