import json

import pytest

from django_pgjobs import Cancel, job
from tests.app.jobs import fail, noop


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
