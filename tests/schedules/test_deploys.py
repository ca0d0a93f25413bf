"""Different versions of the code, one after another and side by side."""

import random
from datetime import timedelta

import pytest
from django.utils import timezone

from django_pgjobs.models import Job, Schedule
from tests.schedules.jobs import tick


def hourly(label, **options):
    return tick, {"every": 3600, "overlap": True, "args": [label], **options}


def enqueued():
    return [kwargs["label"] for kwargs in Job.objects.order_by("id").values_list("kwargs", flat=True)]


def test_workers_that_agree_write_nothing(release, pass_time):
    code = release(hourly("a"), hourly("b"), hourly("c", name="c"))
    code()
    before = list(Schedule.objects.order_by("id").values_list("name", "revision"))
    assert [name for name, _ in before] == [tick.name, f"{tick.name} #2", "c"]
    pass_time(minutes=30)
    code()
    assert list(Schedule.objects.order_by("id").values_list("name", "revision")) == before


@pytest.mark.parametrize("name", [None, "named"])
def test_old_and_new_code_do_not_fight(release, pass_time, name):
    old, new = release(hourly("old", name=name)), release(hourly("new", name=name, every=100))
    old()
    new()
    chance = random.Random(3)
    for _ in range(35):
        pass_time(seconds=10)
        for look in chance.sample([old, new], 2):
            look()
            assert Schedule.objects.get().every == timedelta(seconds=100)
    assert enqueued() == ["new"] * 3


def test_a_rollback_brings_the_old_schedule_back(release, pass_time):
    old, new = release(hourly("old")), release(hourly("new"))
    old()
    new()
    pass_time(minutes=61)
    old()
    assert enqueued() == []
    pass_time(seconds=31)
    old()
    assert enqueued() == ["old"]


@pytest.mark.parametrize("change", [{}, {"args": ["b"]}, {"every": 7200}, {"name": "named"}])
def test_a_run_that_fell_due_during_a_deploy_happens_once(release, pass_time, change):
    release(hourly("a"))()
    pass_time(minutes=61)
    for _ in range(2):
        release(hourly("a", **change))()
    assert len(enqueued()) == Schedule.objects.count() == 1


def test_a_removed_schedule_stops_at_once_and_is_deleted_later(release, pass_time):
    release(hourly("a"))()
    Schedule.objects.create(name="operator's", job=tick.name, every=timedelta(days=100))
    for _ in range(2):
        pass_time(days=3)
        release()()
    removed = Schedule.objects.get(name=tick.name)
    assert removed.is_abandoned
    assert removed.upcoming is None
    pass_time(days=5)
    release()()
    assert Schedule.objects.get().name == "operator's"
    assert enqueued() == []


def test_workers_without_a_schedule_leave_it_to_those_with_it(release, pass_time):
    for _ in range(4):
        release(hourly("a"))()
        pass_time(days=4)
        release()()
    assert enqueued() == ["a"] * 3


@pytest.mark.parametrize(
    "later",
    [
        [hourly("b"), hourly("a")],
        [hourly("b")],
        [hourly("c"), hourly("a"), hourly("b", every=1800)],
        [hourly("a"), hourly("b", name="named")],
    ],
    ids=["reordered", "other removed", "retimed", "named"],
)
def test_disabling_survives_deploys(release, pass_time, later):
    release(hourly("a"), hourly("b"))()
    Schedule.objects.filter(kwargs__label="b").update(enabled=False)
    for code in [release(*later), release(), release(), release(), release(*later)]:
        code()
        pass_time(days=4)
    release(*later)()
    assert "b" not in enqueued()
    assert Schedule.objects.get(enabled=False).kwargs == {"label": "b"}


def test_a_schedule_follows_its_job_to_a_new_name(release):
    release(hourly("a"))()
    Schedule.objects.update(name="old.tick", job="old.tick", versions=["earlier"], enabled=False)
    release(hourly("a"))()
    assert Schedule.objects.values_list("name", "job", "enabled").get() == (tick.name, tick.name, False)


def test_the_code_undoes_an_edit_of_its_schedule(release):
    (code := release(hourly("a")))()
    Schedule.objects.update(every=timedelta(days=9))
    code()
    assert Schedule.objects.get().next_run_at < timezone.now() + timedelta(hours=1)
