import io
import json

import pytest
from django.core.management import CommandError, call_command

from django_pgjobs import get_job, pause
from django_pgjobs.management.cli import bulk
from django_pgjobs.management.cli.console import Console
from django_pgjobs.models import DeadJob, Job, Queue, Subscription
from tests.app.jobs import echo, fail, noop
from tests.operations.jobs import charge, export, parcels
from tests.operations.rows import ago, archived, dead, ids, queued, retrying, sql
from tests.support import until, until_status


def pgjobs(*args, code=0):
    """What it printed, then its error."""
    output = io.StringIO()
    try:
        call_command("pgjobs", *map(str, args), stdout=output, stderr=output)
    except CommandError as error:
        returned, text = error.returncode, f"{output.getvalue()}{error}"
    else:
        returned, text = 0, output.getvalue()
    assert returned == code, text
    return text


def as_json(*args, **kwargs):
    return json.loads(pgjobs(*args, "--json", **kwargs).splitlines()[0])


def test_status(db):
    queued(queue="mail", run_at=ago(hours=2))
    dead(queue="mail")
    pause("mail")
    assert "mail (paused) 1 0 0 0 0 1 2 h 0" in " ".join(pgjobs("status").split())
    report = as_json("status")
    assert (report["queues"]["mail"]["due"], report["totals"]["dead"], report["workers"]) == (1, 1, [])


def test_watch_reports_until_it_is_interrupted(start_command):
    watch = start_command("pgjobs", "status", "--watch", "100 ms", "--json", "--no-color")
    until(lambda: '"totals"' in watch.output)
    noop.enqueue()
    until(lambda: '"due":1' in watch.output)
    assert watch.stop() == 0


def test_worker_is_runworker(start_command):
    handle = echo.using(queue="mail").enqueue(1)
    assert start_command("pgjobs", "worker", "--burst", "--queues", "mail", "--verbosity", "0").wait() == 0
    assert handle.status == "succeeded"


def test_an_unreachable_database_has_its_own_exit_code(start_command, tmp_path):
    command = start_command("pgjobs", "status", url=f"host={tmp_path} dbname=none")
    assert command.wait() == 3
    assert "Traceback" not in command.output


def test_show_masks_secrets_and_defuses_escapes(burst):
    declined, noisy = charge.enqueue(-1, "4242-secret"), fail.enqueue("\x1b[2Jwiped")
    burst()
    for text in (pgjobs("show", f" #{declined.id}"), pgjobs("show", declined.id, "--json")):
        assert "4242-secret" not in text
        assert "ValueError: declined ********" in text
    assert as_json("show", declined.id)["arguments"] == {"order_id": -1, "card": "********"}
    assert "\x1b" not in pgjobs("show", noisy.id)
    assert "no job 999999" in pgjobs("show", 999999, code=1)


def test_show_says_why_a_job_is_not_running(start_worker, gate):
    first = export.enqueue(7, gate.path)
    assert "No worker serves the queue 'default'" in pgjobs("show", first.id)
    start_worker("--processes", 1)
    gate.wait_for()
    second = until_status(export.enqueue(7, gate.path), "waiting")
    child = until_status(noop.using(depends_on=[first]).enqueue(), "waiting")
    later = noop.using(run_after=7230, queue="mail").enqueue()
    pause("mail")
    assert f"Concurrency(1) of {export.name} for the key '7', behind #{first.id}" in pgjobs("show", second.id)
    assert f"depends on job #{first.id} ({export.name}), which is running" in pgjobs("show", child.id)
    assert "It is due in 2 h.\nThe queue 'mail' is paused." in pgjobs("show", later.id)
    assert "3 of 4" in pgjobs("show", first.id)


def test_enqueue(db):
    made = as_json("enqueue", echo.name.upper(), "value=007", "--queue", "mail", "--run-after", "90 min")
    job = Job.objects.get(pk=made["id"])
    assert (job.kwargs, job.queue) == ({"value": "007"}, "mail")
    assert round((job.run_at - job.created_at).total_seconds() / 60) == 90
    for words in (["value=[1]"], ['{"value": [1]}'], ["--kwargs", '{"value": [1]}']):
        assert Job.objects.get(pk=as_json("enqueue", echo.name, *words)["id"]).kwargs == {"value": [1]}
    assert as_json("enqueue", noop.name, "--dry-run")["id"] is None
    assert Job.objects.count() == 4


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["enqueue", "tests.app.jobs.eco"], f"Did you mean '{echo.name}'"),
        (["enqueue", echo.name], "missing a required argument"),
        (["enqueue", echo.name, "{oops"], "name=value"),
        (["enqueue", echo.name, "value=" + "[" * 100_000], "cannot be read"),
        (["enqueue", echo.name, "value=1", "--priority", 999], "priority"),
        (["discard"], "Say which jobs"),
        (["discard", "--name", " "], "--name must be"),
        (["discard", "--all", "--queue", "default,"], "--queue must be"),
        (["discard", ""], "whole number"),
        (["discard", "--older-than", "7"], "not a date or a duration"),
        (["discard", "--status", "daed"], "Did you mean 'dead'"),
        (["discard", "--status", "pending"], "does not apply to pending"),
        (["discard", "--all", "--database", "nowhere"], "no database"),
        (["pause", "a", ""], "queue's name"),
        (["pause", "(unrouted)"], "is not a queue"),
        (["move", "--all", "--to", "(Unrouted)"], "is not a queue"),
        (["enqueue", echo.name, 'value={"$pgjobs": "date", "value": 5}'], "cannot be read"),
    ],
)
def test_bad_input_changes_nothing(db, args, message):
    dead()
    assert message in pgjobs(*args, code=2)
    assert (DeadJob.objects.count(), Job.objects.count(), Queue.objects.count()) == (1, 0, 0)


def test_retry_by_filter(db, monkeypatch):
    monkeypatch.setattr(bulk, "PROGRESS_SECONDS", 0)
    wanted = dead(queue="mail", error_message="Timed out", finished_at=ago(hours=3))
    rest = {dead(queue="mail", finished_at=ago(hours=3)), dead(queue="mail", error_message="Timed out")}
    failing = retrying(queue="mail", error_message="Timed out", created_at=ago(hours=3))
    filters = ["--queue", " MAIL ", "--error", "timed OUT", "--older-than", "2 hours", "--name", "tests.*"]

    assert as_json("retry", *filters, "--dry-run") == {
        "matched": 1,
        "changed": 0,
        "dry_run": True,
        "unchanged": [],
    }
    assert pgjobs("retry", *filters) == "1 of 1\nRetried 1 job.\n"
    assert (ids(DeadJob), ids(Job, run_at__lte=ago(seconds=-1))) == (rest, {wanted})
    pgjobs("retry", *filters, "--status", "Retrying")
    assert ids(Job, run_at__lte=ago(seconds=-1)) == {wanted, failing}


@pytest.mark.parametrize("words", [["--verbosity=0", "retry", "--all"], ["retry", "--all", "--verbosity=0"]])
def test_djangos_options_work_on_either_side_of_the_subcommand(db, monkeypatch, words):
    monkeypatch.setattr(bulk, "PROGRESS_SECONDS", 0)
    dead()
    assert pgjobs(*words) == "Retried 1 job.\n"


def test_a_queue_in_another_letter_case_is_the_same_queue(db):
    queued(queue="mail")
    assert as_json("enqueue", noop.name, "--queue", " Mail")["queue"] == "mail"


def test_ids_that_could_not_be_changed_are_an_error(db):
    pending, buried, done = queued(), dead(), archived()
    assert as_json("cancel", pending, done, "--dry-run", code=1)["unchanged"] == [done]
    assert f"Cannot cancel #{done}." in pgjobs("cancel", f"{pending},{done}", code=1)
    pgjobs("move", buried, "--to", "slow")
    pgjobs("discard", buried)
    assert [get_job(i).status for i in (pending, buried)] == ["cancelled", "cancelled"]
    pgjobs("rerun", buried)
    assert Job.objects.get().queue == "slow"


def test_a_terminal_is_asked_before_jobs_are_lost(db, monkeypatch):
    dead()
    monkeypatch.setattr(Console, "can_ask", True)
    monkeypatch.setattr("sys.stdin", io.StringIO("\nY\n"))
    assert "Discard 1 job? [y/N]" in pgjobs("discard", "--all", code=1)
    assert "Discarded 1 job." in pgjobs("discard", "--all")


def test_pause_and_resume(db):
    queued(queue="mail")
    assert as_json("pause", "Mail")["changed"] == ["mail"]
    assert "already paused" in pgjobs("pause", "mail")
    assert "Did you mean 'mail'?" in pgjobs("resume", "mial")
    pgjobs("resume", "mail")
    assert not Queue.objects.exists()


def test_subscriptions(transactional_db):
    parcels.publish({"n": 1})
    sql("SELECT pgjobs_subscribe(%s, 'labels')", parcels.name)
    parcels.publish({"n": 2})
    assert [(s["name"], s["unread"]) for s in as_json("status")["subscriptions"]] == [("labels", 1)]
    assert as_json("rewind", parcels.name, "labels", "--to", "1h") == {"unread": 2}
    assert "Did you mean" in pgjobs("rewind", parcels.name, "lables", "--to", "1h", code=1)
    pgjobs("unsubscribe", parcels.name, "labels")
    assert not Subscription.objects.exists()
