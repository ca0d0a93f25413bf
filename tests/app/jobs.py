"""Jobs for any test. A test module may also declare its own: workers import it by the job's name."""

import asyncio
import os
import time
from pathlib import Path

from django_pgjobs import job
from tests.app.models import Note


@job
def noop(n=0):
    pass


@job
def echo(value):
    return value


@job
async def async_echo(value):
    await asyncio.sleep(0)
    return value


@job
def note(text):
    Note.objects.create(text=text)


@job(max_attempts=1)
def fail(message="boom"):
    raise ValueError(message)


def pass_gate(gate):
    """Say that this process has arrived, then wait for the test to open the gate."""
    Path(gate, f"arrived-{os.getpid()}-{time.monotonic_ns()}").touch()
    while not Path(gate, "open").exists():
        time.sleep(0.005)


@job
def gated(gate):
    pass_gate(gate)
    return os.getpid()
