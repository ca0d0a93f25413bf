import itertools

import pytest

from tests.support import Command, Gate


@pytest.fixture
def start_command(transactional_db, tmp_path):
    """Starts management commands, and kills what is left of them after the test."""
    started = []

    def start(*args, **kwargs):
        started.append(Command(tmp_path / f"command-{len(started)}.log", *args, **kwargs))
        return started[-1]

    yield start
    for command in started:
        command.kill()
        print(command.output[-20_000:])


@pytest.fixture
def start_worker(start_command):
    return lambda *args, **kwargs: start_command("runworker", *args, **kwargs)


@pytest.fixture
def burst(start_worker):
    """Runs a worker until nothing is due, and returns what it printed."""

    def run(*args, **kwargs):
        worker = start_worker("--burst", *args, **kwargs)
        assert worker.wait() == 0
        return worker.output

    return run


@pytest.fixture
def new_gate(tmp_path):
    numbers = itertools.count()
    return lambda: Gate(tmp_path / f"gate-{next(numbers)}")


@pytest.fixture
def gate(new_gate):
    return new_gate()
