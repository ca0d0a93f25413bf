from django.db.models.expressions import RawSQL

from django_pgjobs import Concurrency, enqueue_many, job
from django_pgjobs.maintenance import jobs
from django_pgjobs.models import ArchivedJob, Job, RuleKey, Service
from tests.app.jobs import noop
from tests.support import until, until_status


@job(rules=[Concurrency(1, key="{key}")])
def limited(key):
    pass


def test_jobs_whose_wake_up_was_lost_run(start_worker):
    enqueue_many(limited.prepare(n) for n in range(jobs.PAGE + 5))
    Job.objects.update(waiting_for=RawSQL("rules -> 0 ->> 'key'", []))
    start_worker()
    until(lambda: not Job.objects.exists())
    assert ArchivedJob.objects.filter(status="succeeded").count() == jobs.PAGE + 5
    assert not Service.objects.exclude(error="").exists()


def test_jobs_expire_in_a_queue_that_nobody_serves(start_worker):
    unserved = noop.using(queue="unserved", expires=0.01)
    handles = enqueue_many(unserved.prepare(n) for n in range(jobs.PAGE + 10))
    patient = noop.using(queue="unserved", expires=3600).enqueue()
    start_worker("--queues", "default")
    until_status(handles[-1], "expired")
    until(lambda: Job.objects.count() == 1)
    assert patient.refresh().status == "pending"


def test_idle_keys_are_forgotten(burst, take_turn, monkeypatch):
    enqueue_many(limited.prepare(n) for n in range(12))
    burst()
    take_turn(jobs.forget_keys)
    assert RuleKey.objects.count() == 12
    monkeypatch.setattr(jobs, "KEY_IDLE_SECONDS", 0)
    monkeypatch.setattr(jobs, "PAGE", 20)
    turn = take_turn(jobs.forget_keys)
    while turn.again_in == 0:
        turn = take_turn(jobs.forget_keys, turn.state)
    assert not RuleKey.objects.exists()
