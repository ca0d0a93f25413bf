"""The contract of `django.tasks`. Before Django 6.0 these tests run against its backport."""

import datetime as dt
import functools
import os
import pickle
import random
import signal
import sys
from importlib import import_module
from pathlib import Path

import django_tasks
import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.utils import timezone

from django_pgjobs import Unique, get_job
from django_pgjobs.backend import PostgresBackend, apis
from django_pgjobs.models import ArchivedJob, Job
from django_pgjobs.testing import assert_enqueued, assert_not_enqueued, drain
from tests.app.jobs import noop
from tests.app.models import Note

api = apis.load(apis.PREFERRED)
task = import_module(apis.PREFERRED).task
pytestmark = pytest.mark.django_db
with_workers = pytest.mark.django_db(transaction=True)


@task
def add(a, b=0):
    return a + b


@task(queue_name="mail", priority=5)
async def async_add(a, b=0):
    await Note.objects.acreate(text="async")
    return (a + b,)


@task
def anything(a, /, b=None, c=None, *rest, d=None, **extra):
    return [a, b, c, rest, d, extra]


@task
def fail(secret=None):
    raise ValueError(f"boom {secret}")


@task
async def async_fail():
    raise ValueError("boom")


@task
def unstorable():
    return dt.date.min


def describe(context):
    result = context.task_result
    assert result.enqueued_at <= result.started_at
    assert pickle.loads(pickle.dumps(result.errors)) == result.errors
    if context.attempt == 1:
        raise ValueError
    return [result.id, result.status, result.args, result.kwargs, result.task.priority, len(result.errors)]


@task(takes_context=True)
def introspect(context, a, b):
    return describe(context)


@task(takes_context=True)
async def async_introspect(context, a, b):
    return describe(context)


def with_greeting(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("hello", *args, **kwargs)

    return wrapper


@task
@with_greeting
def greet(greeting, name):
    return f"{greeting} {name}"


@task
def crash_once(path):
    if not Path(path).exists():
        Path(path).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "rescued"


@task(backend="dummy")
def elsewhere():
    return "here"


@django_tasks.task
def backported(a):
    return a


@pytest.fixture
def heard():
    """Each signal as (name, status, the exception being handled), and the results that came with them."""
    events, results = [], []
    names = {getattr(api.signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}

    def listen(signal, sender, task_result):
        events.append((names[signal], task_result.status, sys.exc_info()[0], sender))
        results.append(task_result)

    for each in names:
        each.connect(listen)
    yield events, results
    for each in names:
        each.disconnect(listen)


@with_workers
def test_a_result_follows_its_task_through_a_worker(burst):
    with transaction.atomic():
        result, later = add.enqueue(1, b=2), async_add.enqueue(3, 4)
    assert (result.status, result.attempts, result.started_at, result.backend) == (
        "READY",
        0,
        None,
        "default",
    )
    burst()
    result.refresh()
    assert (result.status, result.return_value, result.attempts, result.errors) == ("SUCCESSFUL", 3, 1, [])
    assert result.enqueued_at < result.started_at == result.last_attempted_at < result.finished_at
    assert add.get_result(f" {result.id} ") == result
    assert async_to_sync(async_add.aget_result)(later.id).return_value == [7]
    row = ArchivedJob.objects.get(kwargs__a=3)
    assert (row.name, row.queue, row.priority) == (async_add.module_path, "mail", 5)


def test_a_task_is_part_of_the_transaction():
    with transaction.atomic():
        result = add.enqueue(1)
        transaction.set_rollback(True)
    with pytest.raises(api.TaskResultDoesNotExist):
        result.refresh()


@pytest.mark.parametrize("seed", range(3))
def test_arguments_are_reported_as_they_were_passed(seed):
    rng = random.Random(seed)
    for _ in range(10):
        args = [rng.choice([1, "x\0", None, [1.5], {"k": {}}]) for _ in range(rng.randint(1, 5))]
        names = [*["b", "c"][len(args) - 1 :], "d", "e"]
        kwargs = {name: rng.random() for name in rng.sample(names, rng.randint(0, 2))}
        result = anything.enqueue(*args, **kwargs)
        drain()
        stored = anything.get_result(result.id)
        assert (stored.args, stored.kwargs) == (result.args, result.kwargs) == (args, kwargs)
        assert stored.return_value == api.normalize_json(anything.call(*args, **kwargs))


def test_using_is_obeyed_and_reported():
    later = timezone.now() + dt.timedelta(hours=1)
    changed = async_add.using(queue_name="default", priority=0, run_after=later)
    result = async_to_sync(changed.aenqueue)(1)
    assert Job.objects.values_list("queue", "priority", "run_at").get() == ("default", 0, later)
    assert async_add.get_result(result.id).task == changed
    assert drain() == []
    assert_enqueued(changed, 1)
    assert_not_enqueued(async_add.using(priority=9))


@pytest.mark.parametrize(
    ("function", "error"), [(fail, ValueError), (async_fail, ValueError), (unstorable, TypeError)]
)
def test_a_task_that_raises_fails_and_is_not_retried(function, error, heard):
    result = function.enqueue()
    drain(future=True, raise_errors=False)
    result.refresh()
    assert (result.status, result.attempts, result.errors[0].exception_class) == ("FAILED", 1, error)
    assert result.errors[0].traceback.startswith("Traceback")
    assert get_job(result.id).status == "dead"
    events, results = heard
    assert [event[:2] for event in events[:2]] == [("enqueued", "READY"), ("started", "RUNNING")]
    assert events[2:] == [("finished", "FAILED", error, PostgresBackend)]
    assert results[2].errors == result.errors


@pytest.mark.parametrize("function", [add, async_add])
def test_signals_tell_of_a_success(function, heard):
    result = function.enqueue(1, b=2)
    drain()
    result.refresh()
    events, results = heard
    assert [event[:3] for event in events] == [
        ("enqueued", "READY", None),
        ("started", "RUNNING", None),
        ("finished", "SUCCESSFUL", None),
    ]
    for seen in (
        results[2],
        pickle.loads(pickle.dumps(results[2])) if hasattr(add, "_reconstruct") else result,
    ):
        assert isinstance(seen, api.TaskResult)
        for name in ("id", "task", "args", "kwargs", "return_value", "enqueued_at", "worker_ids", "backend"):
            assert getattr(seen, name) == getattr(result, name)


@pytest.mark.parametrize("function", [introspect, async_introspect])
def test_the_settings_give_retries_and_the_context_shows_them(function, settings, heard):
    settings.PGJOBS = {"JOBS": {"*introspect": {"max_attempts": 2, "queue": "slow"}}}
    result = function.using(priority=3).enqueue(1, b=2)
    drain(raise_errors=False)
    result.refresh()
    assert (result.status, len(result.errors), Job.objects.get().queue) == ("READY", 1, "slow")
    drain(future=True)
    result.refresh()
    assert (result.return_value, result.attempts) == ([result.id, "RUNNING", [1], {"b": 2}, 3, 1], 2)
    assert [event[1] for event in heard[0] if event[0] == "finished"] == ["READY", "SUCCESSFUL"]


@pytest.mark.parametrize("function", [add, async_add])
@pytest.mark.parametrize("name", ["task_started", "task_finished"])
def test_an_async_receiver_can_read_the_whole_result(function, name):
    seen = []

    async def listen(task_result, **kwargs):
        seen.append((task_result.enqueued_at, task_result.errors))

    getattr(api.signals, name).connect(listen)
    result = function.enqueue(1)
    drain()
    getattr(api.signals, name).disconnect(listen)
    assert seen == [(function.get_result(result.id).enqueued_at, [])]


@pytest.mark.parametrize(("function", "failing"), [(add, fail), (async_add, async_fail)])
@pytest.mark.parametrize(
    ("level", "states"), [("INFO", ["RUNNING", "SUCCESSFUL", "RUNNING", "FAILED"]), ("ERROR", ["FAILED"])]
)
def test_djangos_own_log_lines_follow_its_loggers_level(function, failing, level, states, caplog):
    function.enqueue(1)
    failing.enqueue()
    with caplog.at_level(level, api.signals.logger.name):
        drain(raise_errors=False)
    assert [r.args[-1] for r in caplog.records if r.name == api.signals.logger.name] == states


def test_the_settings_give_rules(settings):
    settings.PGJOBS = {"JOBS": {add.module_path: {"rules": [Unique(key="{a}")]}}}
    assert add.enqueue(1).id == add.enqueue(a=1, b=5).id != add.enqueue(2).id


def test_a_sensitive_argument_stays_out_of_logs_and_the_archive(settings, caplog):
    settings.PGJOBS = {"JOBS": {"*": {"sensitive": ["secret", "a"]}}}
    fail.enqueue("hunter" + "2")
    result = add.enqueue(1, 2)
    drain(raise_errors=False)
    assert "state=FAILED" in caplog.text
    assert "hunter2" not in caplog.text
    assert add.get_result(result.id).args == ["********", 2]


def test_a_cancelled_task_has_failed():
    result = add.enqueue(1)
    get_job(result.id).cancel()
    result.refresh()
    assert (result.status, result.attempts) == ("FAILED", 0)
    assert "cancelled" in result.errors[0].traceback


@with_workers
def test_a_task_is_rescued_when_its_process_dies(start_worker, tmp_path):
    result = crash_once.enqueue(str(tmp_path / "crashed"))
    start_worker()
    assert get_job(result.id).wait(60) == "rescued"


def test_a_decorator_may_supply_arguments():
    results = greet.enqueue("you"), greet.enqueue(name="me")
    drain()
    assert [greet.get_result(result.id).return_value for result in results] == ["hello you", "hello me"]


def test_a_task_can_be_enqueued_through_sql():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pgjobs_enqueue(%s, %s)", [anything.module_path, '{"a": 1, "c": 2}'])
        (job_id,) = cursor.fetchone()
    drain()
    assert anything.get_result(job_id).return_value == [1, None, 2, [], None, {}]


@with_workers
def test_a_task_of_another_backend_can_be_sent_here(burst):
    result = elsewhere.using(backend="default").enqueue()
    burst()
    result.refresh()
    assert (result.return_value, result.backend) == ("here", "default")


@with_workers
def test_the_backport_gets_its_own_classes_and_signals(burst):
    seen = []

    def listen(task_result, **kwargs):
        seen.append(task_result.id)

    apis.load("django_tasks").signals.task_finished.connect(listen)
    drained = backported.enqueue(1)
    drain()
    result = backported.enqueue(2)
    burst()
    stored = backported.get_result(result.id)
    assert seen == [drained.id]
    assert type(result) is type(stored) is django_tasks.TaskResult
    assert (stored.status, stored.return_value) == (django_tasks.TaskResultStatus.SUCCESSFUL, 2)
    assert isinstance(backported.get_backend(), django_tasks.BaseTaskBackend)
    with pytest.raises(django_tasks.exceptions.InvalidTaskError):
        backported.using(priority=101)


@pytest.mark.parametrize("result_id", ["0", "", "abc", "9" * 5000, "-1", None, "1; --"])
def test_an_unknown_id_does_not_exist(result_id):
    with pytest.raises(api.TaskResultDoesNotExist):
        add.get_result(result_id)


def test_a_job_is_not_a_task():
    with pytest.raises(api.TaskResultDoesNotExist, match="not a known task"):
        add.get_result(noop.enqueue().id)


def test_mistakes_are_named_before_anything_is_stored():
    with pytest.raises(TypeError, match=r"\['b'\] is a model instance \(Note\); pass its pk"):
        add.enqueue(1, b=Note())
    with pytest.raises(TypeError, match="Unsupported type"):
        add.enqueue(dt.date.min)
    with pytest.raises(TypeError, match="'a'"):
        add.enqueue()
    with pytest.raises(api.InvalidTask, match=r"Did you mean 'mail'\? .*QUEUES"):
        add.using(queue_name="mial")
    assert not Job.objects.exists()


@pytest.mark.django_db(databases=["default", "other"])
def test_a_backend_can_name_its_database(settings):
    path = "django_pgjobs.backend.PostgresBackend"
    settings.TASKS = {"default": {"BACKEND": path, "OPTIONS": {"DATABASE": "other"}}}
    result = add.enqueue(1)
    drain(database="other")
    assert add.get_result(result.id).return_value == 1
    wrong = PostgresBackend("x", {"OPTIONS": {"DATABASE": "othre", "database": 1}})
    assert [error.msg.rpartition(". ")[2] for error in wrong.check()] == [
        "Did you mean 'DATABASE'?",
        "Did you mean 'other'?",
    ]
