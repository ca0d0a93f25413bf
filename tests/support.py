"""Real workers, and ways to wait for what they do."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
from django.db import connections
from psycopg.conninfo import make_conninfo

ROOT = Path(__file__).parent.parent


def database_url(alias="default"):
    return make_conninfo(os.environ["DATABASE_URL"], dbname=connections[alias].settings_dict["NAME"])


def connect(**kwargs):
    """A connection to the test database, apart from Django's."""
    return psycopg.connect(database_url(), **kwargs)


def until(condition, timeout=30):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {timeout} s: {condition}"
        time.sleep(0.01)
    return value


def until_status(handle, *statuses, timeout=30):
    until(lambda: handle.refresh().status in statuses, timeout)
    return handle


class Gate:
    """Holds jobs that call `pass_gate(gate.path)` until the test opens it."""

    def __init__(self, folder):
        folder.mkdir()
        self.path = str(folder)

    def arrivals(self):
        """The process id of each arrival so far, oldest first."""
        parts = [file.name.split("-") for file in Path(self.path).glob("arrived-*")]
        return [int(pid) for _, pid, _ in sorted(parts, key=lambda part: int(part[2]))]

    def wait_for(self, count=1):
        until(lambda: len(self.arrivals()) >= count)
        return self.arrivals()

    def open(self):
        Path(self.path, "open").touch()


class Command:
    """A management command in a process group of its own.

    `settings` replace those of `tests.settings`, and `options` add to its database's OPTIONS.
    """

    def __init__(self, log, *args, settings=None, options=None, url=None, env=None):
        self._log = log
        env = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "DATABASE_URL": url or database_url(),
            "TEST_SETTINGS": json.dumps(settings or {}),
            "TEST_DATABASE_OPTIONS": json.dumps(options or {}),
            **(env or {}),
        }
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "django", *map(str, args)],
                cwd=ROOT,
                env=env,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self._log.read_text()

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def signal(self, number):
        self.process.send_signal(number)

    def signal_all(self, number):
        os.killpg(self.pid, number)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        with suppress(ProcessLookupError):
            self.signal_all(signal.SIGKILL)
        self.process.wait()
