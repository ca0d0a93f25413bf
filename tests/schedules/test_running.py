import signal
from datetime import timedelta

import pytest
from django.utils import timezone

from django_pgjobs.models import ArchivedJob, Job, Schedule
from tests.app.models import Note
from tests.schedules.jobs import divides, slow, tick
from tests.support import connect, until

HOUR = timedelta(hours=1)


def test_each_occurrence_is_enqueued_once_by_many_workers_that_die(start_worker, declaring):
    code = declaring({"every": 0.1, "overlap": True})
    workers = [start_worker(**code) for _ in range(3)]
    until(lambda: all("succeeded" in worker.output for worker in workers), timeout=60)
    for worker in workers[:2]:
        wanted = Note.objects.count() + 10
        until(lambda wanted=wanted: Note.objects.count() >= wanted)
        worker.signal_all(signal.SIGKILL)
    wanted = Note.objects.count() + 5
    until(lambda: Note.objects.count() >= wanted)
    assert workers[2].stop() == 0
    moments = list(Note.objects.values_list("data", flat=True))
    steps = [(moment - min(moments)) * 10 for moment in moments]
    assert steps == pytest.approx([round(step) for step in steps], abs=0.001)
    assert len({round(step) for step in steps}) == len(steps)
    assert Schedule.objects.count() == 1


def test_a_burst_runs_what_four_days_missed_once(burst, declaring, pass_time):
    code = declaring({"cron": "0 12 * * *", "tz": "Europe/Paris", "kwargs": {"label": "noon"}})
    burst(**code)
    pass_time(days=4)
    burst(**code)
    burst(**code)
    schedule = Schedule.objects.get()
    assert Note.objects.get().text == "noon"
    assert schedule.last_job_id == ArchivedJob.objects.get().id
    assert timezone.now() < schedule.next_run_at <= timezone.now() + 25 * HOUR


def test_occurrences_do_not_pile_up_behind_a_running_job(start_worker, declaring, gate):
    worker = start_worker(**declaring({"job": "slow", "every": 0.1, "args": [gate.path]}))
    gate.wait_for()
    until(lambda: worker.output.count("skips a run") >= 3)
    assert Job.objects.count() == 1
    gate.open()
    gate.wait_for(3)


def test_a_worker_takes_up_what_an_operator_adds(start_worker, declaring):
    start_worker(**declaring({"every": 3600}))
    until(Schedule.objects.exists)
    Schedule.objects.create(name="added", job=tick.name, kwargs={"label": "x"}, every=timedelta(seconds=0.2))
    until(lambda: Note.objects.filter(text="x").count() >= 2)


def test_bad_schedules_do_not_stop_the_others(release, pass_time):
    bad = {
        "No job is named": {"job": "nowhere.gone", "every": HOUR},
        "gate": {"job": slow.name, "every": HOUR},
        "zero": {"job": divides.name, "kwargs": {"n": 0}, "every": HOUR},
        "impossible": {"job": tick.name, "cron": "0 0 31 2 *"},
        "no time zone": {"job": tick.name, "cron": "@daily", "tz": "Mars"},
        "either cron or every": {"job": tick.name},
    }
    for reason, fields in bad.items():
        Schedule.objects.create(name=reason, **fields)
    Schedule.objects.create(name="locked", job=tick.name, every=HOUR)
    Schedule.objects.create(name="good", job=tick.name, every=HOUR)
    pass_time(days=2)
    with connect() as operator:
        operator.execute("SELECT FROM pgjobs_schedule WHERE name = 'locked' FOR UPDATE")
        release()()
    assert Job.objects.get().meta["schedule"] == "good"
    for reason in bad:
        assert reason in Schedule.objects.get(name=reason).last_error

    Schedule.objects.filter(name="zero").update(kwargs={"n": 1})
    release()()
    assert Job.objects.count() == 3
    assert Schedule.objects.get(name="zero").last_error == ""


def test_saving_a_stale_instance_does_not_repeat_an_occurrence(release, pass_time):
    (code := release((tick, {"every": HOUR, "overlap": True})))()
    pass_time(minutes=61)
    stale = Schedule.objects.get()
    code()
    stale.save()
    code()
    assert Schedule.objects.get().last_job_id == Job.objects.get().id


def test_enabling_does_not_make_up_for_the_time_it_was_disabled(release, pass_time):
    (code := release((tick, {"every": HOUR})))()
    Schedule.objects.update(enabled=False)
    pass_time(days=1)
    code()
    Schedule.objects.update(enabled=True)
    code()
    assert not Job.objects.exists()
    pass_time(minutes=61)
    code()
    assert Job.objects.count() == 1


def test_it_works_without_time_zone_support(release, pass_time, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    (code := release((tick, {"cron": "0 9 1 1 *"})))()
    assert Schedule.objects.get().upcoming.hour == 9
    pass_time(days=367)
    code()
    assert Job.objects.count() == 1
