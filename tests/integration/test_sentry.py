import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sentry_sdk.envelope import Envelope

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


@pytest.fixture
def reported(burst):
    """Runs a worker, and returns the events that a stand-in for Sentry's server has when it exits."""
    events = []

    class Ingest(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            events.extend(filter(None, [Envelope.deserialize(body).get_event()]))
            self.send_response(200)
            self.end_headers()

    def run(*args, logs_are_events=False, **kwargs):
        env = {
            "DJANGO_SETTINGS_MODULE": "tests.integration.sentry_settings",
            "SENTRY_DSN": f"http://key@127.0.0.1:{server.server_port}/1",
            "LOGS_ARE_EVENTS": "1" * logs_are_events,
            "no_proxy": "127.0.0.1",
        }
        burst(*args, env=env, **kwargs)
        return events

    with HTTPServer(("127.0.0.1", 0), Ingest) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize(
    ("options", "logs_are_events"),
    [("--verbosity=0", False), ("--verbosity=1", True), ("--start-method=spawn", False)],
)
def test_each_error_reaches_sentry_once(reported, options, logs_are_events):
    handles = [fail.enqueue(), async_fail.enqueue(), leak.enqueue("hunter" + "2")]
    noop.enqueue()
    cancel.enqueue()

    events = sorted(reported(options, logs_are_events=logs_are_events), key=lambda e: e["extra"]["job_id"])

    assert [(e["extra"]["job_id"], e["extra"]["job_name"]) for e in events] == [
        (h.id, h.name) for h in handles
    ]
    for event, expected in zip(events, [("ValueError", "fail"), ("KeyError", "async_fail")], strict=False):
        (exception,) = event["exception"]["values"]
        assert (exception["type"], exception["stacktrace"]["frames"][-1]["function"]) == expected
    assert "PermissionError" in json.dumps(events[2])
    assert "hunter2" not in json.dumps(events)


def test_a_process_sends_all_its_events_before_it_exits(reported):
    for _ in range(30):
        fail.enqueue()
    assert len(reported("--max-jobs=30")) == 30


@pytest.mark.parametrize("logs_are_events", [False, True])
def test_a_tasks_error_reaches_sentry_without_its_secret(reported, settings, logs_are_events):
    settings.PGJOBS = {"JOBS": {tasks.fail.module_path: {"sensitive": ["secret"]}}}
    tasks.fail.enqueue("hunter" + "2")
    tasks.unstorable.enqueue()

    events = reported("--threads=1", logs_are_events=logs_are_events, settings={"PGJOBS": settings.PGJOBS})

    assert [e["exception"]["values"][0]["type"] for e in events if "exception" in e] == ["TypeError"]
    assert "ValueError" in json.dumps(events)
    assert "hunter2" not in json.dumps(events)


BREAKS_ONCE = """
from pathlib import Path
from django.apps import AppConfig

class Config(AppConfig):
    name = "breaker"

    def ready(self):
        from django_pgjobs.worker.dispatcher import Dispatcher
        run, mark = Dispatcher.run, Path(__file__).with_name("broken")
        Dispatcher.run = lambda self: run(self) if mark.exists() else (mark.touch(), 1 / 0)
"""


def test_a_process_that_fails_says_so_before_it_exits(reported, settings, tmp_path, monkeypatch):
    (tmp_path / "breaker.py").write_text(BREAKS_ONCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    events = reported(settings={"INSTALLED_APPS": [*settings.INSTALLED_APPS, "breaker.Config"]})
    assert "The dispatcher failed" in [event["logentry"]["message"] for event in events]
