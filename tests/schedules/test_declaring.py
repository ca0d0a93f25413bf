from datetime import timedelta

import pytest
from django.core import checks
from django.core.exceptions import ValidationError
from django.utils import timezone

from django_pgjobs import InvalidJob, UnknownJob
from django_pgjobs.jobs.schedules import declarations, run_now
from django_pgjobs.models import Job, Schedule
from tests.schedules.jobs import divides, private, slow, tick


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "either cron or every"),
        ({"cron": "@daily", "every": 5}, "not both"),
        ({"cron": "0 0 31 2 *"}, "impossible: bad day-of-month"),
        ({"cron": "0 0 */20 2 1#5"}, "no date matches"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 7 * * mun"}, "bad day-of-week"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "@dayly"}, "Did you mean '@daily'"),
        ({"cron": "1," * 1000}, "at most 500"),
        ({"cron": 5}, "must be a string"),
        ({"cron": "@daily", "tz": "Europe/Pariss"}, "Did you mean 'Europe/Paris'"),
        ({"cron": "@daily", "tz": "../etc"}, "no time zone"),
        ({"every": 0}, "more than zero"),
        ({"every": 0.001}, "at least 0.1"),
        ({"every": "30"}, "seconds or a timedelta"),
        ({"every": 5, "kwargs": {"lable": 1}}, "lable"),
        ({"every": 5, "kwargs": {"label": object()}}, "label"),
        ({"every": 5, "args": "abc"}, "list or a tuple"),
        ({"every": 5, "name": " "}, "printable"),
        ({"every": 5, "overlap": "no"}, "True or False"),
    ],
)
def test_a_bad_schedule_is_refused_when_declared(options, reason):
    with pytest.raises(InvalidJob, match=f"tick.*{reason}"):
        tick.schedule(**options)
    assert not declarations("default")


def test_a_fixed_time_cannot_repeat():
    with pytest.raises(InvalidJob, match="cannot repeat"):
        tick.using(run_after=timezone.now()).schedule(every=5)


def test_a_name_is_taken_once_but_a_module_may_be_imported_twice():
    for _ in range(2):
        tick.schedule(every=5, name="a")
        tick.schedule(every=5)
    assert len(declarations("default")) == 2
    with pytest.raises(InvalidJob, match="both have the name 'a'"):
        tick.schedule(every=6, name="a")


def test_a_schedule_belongs_to_one_database():
    tick.using(database="other").schedule(every=5)
    assert (len(declarations("default")), len(declarations("other"))) == (0, 1)


def test_the_system_checks_find_a_schedule_that_cannot_be_enqueued():
    divides.schedule(every=5, args=[0])
    assert any("ZeroDivisionError" in message.msg for message in checks.run_checks())


@pytest.mark.parametrize(
    ("fields", "field", "reason"),
    [
        ({"job": "os.system"}, "job", "No job is named"),
        ({"job": slow.name}, "kwargs", "gate"),
        ({"job": private.name, "kwargs": {"token": "x"}}, "kwargs", "sensitive"),
        ({"job": divides.name, "kwargs": {"n": 0}}, "kwargs", "zero"),
        ({"kwargs": [1]}, "kwargs", "JSON object"),
        ({"cron": "0 0 31 2 *"}, "cron", "impossible"),
        ({"cron": " "}, "cron", "either cron or every"),
        ({"every": timedelta(seconds=5)}, "cron", "not both"),
        ({"cron": "", "every": timedelta()}, "every", "more than zero"),
        ({"tz": "Mars"}, "tz", "no time zone"),
        ({"name": "a\nb"}, "name", "printable"),
    ],
)
def test_an_operators_bad_schedule_is_refused(fields, field, reason):
    with pytest.raises(ValidationError) as caught:
        Schedule(**{"name": "a", "job": tick.name, "cron": "@daily", **fields}).clean()
    assert list(caught.value.message_dict) == [field]
    assert reason in caught.value.message_dict[field][0]


def test_an_operators_schedule_is_tidied(db):
    schedule = Schedule(name=" a ", job=" old.tick ", kwargs=None, cron="0 7 * *  Monday", tz="europe/paris")
    schedule.full_clean()
    schedule.save()
    assert (schedule.name, schedule.job, schedule.kwargs) == ("a", tick.name, {})
    assert (schedule.cron, schedule.tz) == ("0 7 * * mon", "Europe/Paris")
    assert timezone.now() < schedule.upcoming < timezone.now() + timedelta(days=8)


def test_run_now_uses_the_declaration_and_leaves_the_next_run(release):
    release((private.using(queue="mail"), {"every": 3600, "args": ["hush", "pro"]}))()
    Schedule.objects.update(enabled=False)
    schedule = Schedule.objects.get()
    assert schedule.kwargs == {"plan": "pro"}
    handle = run_now(schedule)
    assert Job.objects.values_list("queue", "kwargs").get() == ("mail", {"token": "hush", "plan": "pro"})
    assert Schedule.objects.values_list("last_job_id", "next_run_at").get() == (
        handle.id,
        schedule.next_run_at,
    )


def test_run_now_says_why_it_cannot(db):
    with pytest.raises(UnknownJob, match="gone"):
        run_now(Schedule.objects.create(name="a", job="gone", cron="@daily"))
