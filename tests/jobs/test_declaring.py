import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from django.core import checks

from django_pgjobs import InvalidJob, job
from tests.app.jobs import echo
from tests.support import ROOT


def function(order_id):
    pass


async def coroutine():
    pass


def generator():
    yield


@job(takes_context=True)
def with_context(context, value):
    context.progress(1, 2)
    return context.id, value


@job(priority=3)
def export_orders():
    pass


def test_calling_a_job_runs_it_here():
    assert echo(3) == 3
    assert with_context("x") == (0, "x")
    assert (echo.__name__, echo.name) == ("echo", "tests.app.jobs.echo")


def test_enqueue_can_be_mocked():
    with mock.patch.object(echo, "enqueue") as enqueue:
        echo.enqueue(1)
    enqueue.assert_called_once_with(1)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (function, {"max_attempt": 2}, "'max_attempt' is not an option. Did you mean 'max_attempts'"),
        (function, {"priority": 101}, "priority must be from -100 to 100"),
        (function, {"priority": "high"}, "priority must be a whole number"),
        (function, {"max_attempts": 0}, "max_attempts must be from 1"),
        (function, {"queue": "a,b"}, "comma"),
        (function, {"queue": "a\nb"}, "printable"),
        (function, {"timeout": -1}, "timeout must be more than zero"),
        (function, {"timeout": float("nan")}, "finite"),
        (function, {"retry_on": "ValueError"}, "exception classes"),
        (function, {"sensitive": ["order"]}, "names no parameter: 'order'. Did you mean 'order_id'"),
        (function, {"on_failure": export_orders}, "must take one argument"),
        (function, {"name": "tests.app.jobs.echo"}, "both have the name"),
        (coroutine, {"atomic": True}, "needs a def"),
        (coroutine, {"takes_context": True}, "first parameter"),
        (generator, {}, "generator"),
        (lambda: None, {}, "could not import"),
        ("mail", {}, "Options go by keyword"),
    ],
)
def test_a_wrong_declaration_is_refused(target, options, message):
    with pytest.raises(InvalidJob, match=message):
        job(**options)(target)


def test_a_job_that_no_import_declares_cannot_be_enqueued():
    with ThreadPoolExecutor() as thread:
        declared_late = thread.submit(job(name="declared late"), function).result()
    with pytest.raises(InvalidJob, match="could not import"):
        declared_late.prepare(1)


def test_settings_give_options_to_jobs_that_do_not_set_them(settings):
    patterns = {"*.export_*": {"queue": "slow", "priority": 9}, "*": {"queue": "all", "timeout": 5}}
    settings.PGJOBS = {"JOBS": patterns}
    policy = export_orders.policy
    assert (policy.queue, policy.priority, policy.timeout) == ("slow", 3, 5)
    assert echo.prepare(1).queue == "all"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"JOB": {}}, "Did you mean 'JOBS'?"),
        ({"jobs": {}}, "Did you mean 'JOBS'?"),
        ({"JOBS": {"*": {"timout": 1}}}, "Did you mean 'timeout'?"),
        ({"JOBS": {"*": {"on_failure": "no.such.job"}}}, "on_failure names no job"),
        ({"JOBS": []}, "must be a dict"),
        ({"ARCHIVE_RETENTION": "7d"}, "number of seconds or a timedelta"),
        ({"MIDDLEWARE": ["no.such.Class"]}, "cannot import"),
        ({"MIDDLEWARE": "a.B"}, "list of dotted paths"),
    ],
)
def test_a_wrong_setting_fails_a_check(settings, value, message):
    assert checks.run_checks() == []
    settings.PGJOBS = value
    assert message in " ".join(error.msg for error in checks.run_checks())


def test_another_database_fails_a_check(start_command):
    sqlite = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    command = start_command("check", settings={"DATABASES": sqlite})
    assert command.wait() == 1
    assert "needs PostgreSQL" in command.output


def test_a_type_checker_catches_wrong_arguments(tmp_path):
    if "PGJOBS_TEST_EVERYTHING" not in os.environ:
        pytest.importorskip("mypy")
    program = """
        from django_pgjobs import Context, job

        @job
        def plain(order_id: int) -> str: ...
        @job(queue="mail")
        async def awaited(order_id: int) -> int: ...
        @job(takes_context=True)
        def contextual(context: Context, order_id: int) -> None: ...

        text: str = plain.enqueue(1).wait()
        number: int = awaited.using(priority=1).enqueue(order_id=1).wait()
        contextual.prepare(1)
        plain.enqueue("1")  # wrong
        awaited.enqueue()  # wrong
        contextual.enqueue(order=1)  # wrong
        plain.using(priority="high")  # wrong
        number = plain.enqueue(1).wait()  # wrong
    """
    lines = textwrap.dedent(program).splitlines()
    command = ["-m", "mypy", "--config-file=", "--follow-imports=silent", "--disable-error-code=empty-body"]
    output = subprocess.run(
        [sys.executable, *command, "-c", "\n".join(lines)], cwd=ROOT, capture_output=True, text=True
    ).stdout
    reported = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert reported == {number for number, line in enumerate(lines, 1) if "# wrong" in line}, output
