import json

import pytest

from django_pgjobs import Cancel, job
from tests.app.jobs import fail, noop
from tests.integration import test_backend as tasks


@job
async def async_fail():
    raise KeyError("async")


@job(sensitive=["token"])
def leak(token):
    raise PermissionError(token)


@job
def cancel():
    raise Cancel("expected")


@pytest.mark.parametrize("verbosity", ["0", "1"])
def test_each_error_reaches_sentry_once(burst, tmp_path, verbosity):
    file = tmp_path / "events"
    handles = [fail.enqueue(), async_fail.enqueue(), leak.enqueue("hunter" + "2")]
    noop.enqueue()
    cancel.enqueue()

    env = {"DJANGO_SETTINGS_MODULE": "tests.integration.sentry_settings", "SENTRY_EVENTS": str(file)}
    burst("--verbosity", verbosity, env=env)

    events = sorted(map(json.loads, file.read_text().splitlines()), key=lambda e: e["extra"]["job_id"])
    assert [(e["extra"]["job_id"], e["extra"]["job_name"]) for e in events] == [
        (h.id, h.name) for h in handles
    ]
    for event, expected in zip(events, [("ValueError", "fail"), ("KeyError", "async_fail")], strict=False):
        (exception,) = event["exception"]["values"]
        assert (exception["type"], exception["stacktrace"]["frames"][-1]["function"]) == expected
    assert "PermissionError" in json.dumps(events[2])
    assert "hunter2" not in file.read_text()


def test_a_tasks_error_reaches_sentry_without_its_secret(burst, tmp_path, settings):
    file = tmp_path / "events"
    settings.PGJOBS = {"JOBS": {tasks.fail.module_path: {"sensitive": ["secret"]}}}
    tasks.fail.enqueue("hunter" + "2")
    tasks.unstorable.enqueue()

    env = {"DJANGO_SETTINGS_MODULE": "tests.integration.sentry_settings", "SENTRY_EVENTS": str(file)}
    burst("--threads", "1", env=env, settings={"PGJOBS": settings.PGJOBS})

    events = map(json.loads, file.read_text().splitlines())
    assert [e["exception"]["values"][0]["type"] for e in events if "exception" in e] == ["TypeError"]
    assert "ValueError" in file.read_text()
    assert "hunter2" not in file.read_text()
