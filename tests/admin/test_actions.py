from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection

from django_pgjobs import get_job
from django_pgjobs.admin.actions import _ACTIONS
from django_pgjobs.models import ArchivedJob, DeadJob, Job, Queue, Schedule
from django_pgjobs.operations import actions
from tests.admin.pages import ROOT, VIEW_ALL, act, confirm, listed
from tests.app.jobs import echo, noop
from tests.operations.rows import archived, dead, ids, retrying

ACTIONS = [
    ("deadjob", dead, "retry", "retry_deadjob"),
    ("deadjob", dead, "discard", "discard_deadjob"),
    ("deadjob", dead, "move", "move_job"),
    ("job", retrying, "cancel", "cancel_job"),
    ("job", retrying, "move", "move_job"),
    ("failedjob", retrying, "run_now", "run_job"),
    ("archivedjob", archived, "rerun", "rerun_archivedjob"),
]


def everything():
    return [list(model.objects.values("id", "queue", "run_at")) for model in (Job, DeadJob, ArchivedJob)]


@pytest.mark.parametrize(("model", "make", "action", "permission"), ACTIONS)
def test_each_action_needs_its_own_permission_and_a_post_and_happens_once(
    staff, model, make, action, permission
):
    job_id, _ = make(), make()
    form = {
        "post": "yes",
        "seen_at": actions.now(None).isoformat(),
        **({"queue": "slow"} if action == "move" else {}),
    }
    before = everything()
    others = {row[3] for row in ACTIONS} - {permission}
    assert act(staff(*VIEW_ALL, *others), f"{model}/", action, job_id, **form).status_code == 403
    client = staff(f"view_{model}", permission)
    client.get(f"{ROOT}/{model}/", {"action": action, "_selected_action": job_id, **form})
    assert everything() == before

    assert " 1 job." in act(client, f"{model}/", action, job_id, **form).text
    after = everything()
    assert after != before
    assert "Nothing was changed" in act(client, f"{model}/", action, job_id, **form).text
    assert everything() == after
    assert LogEntry.objects.get().object_id == str(job_id)


def test_view_only_staff_can_change_nothing(staff):
    client, job_id = staff(*VIEW_ALL), dead()
    for url in ("deadjob/", f"deadjob/{job_id}/change/", "deadjob/groups/", "queue/"):
        page = client.get(f"{ROOT}/{url}").text
        assert 'name="action"' not in page
        assert 'name="pause"' not in page
    for url in (
        "queue/",
        f"deadjob/{job_id}/change/",
        f"deadjob/{job_id}/delete/",
        "job/add/",
        "schedule/add/",
    ):
        assert client.post(f"{ROOT}/{url}", {"pause": "default", "post": "yes"}).status_code == 403, url


def test_everything_that_matches_is_confirmed_with_its_count(admin_client):
    matching, other = [dead(queue="mail") for _ in range(60)], dead()
    question = act(admin_client, "deadjob/?queue=mail", "discard", matching[0], select_across=1, index=0)
    assert "Discard 60 jobs?" in question.text
    assert DeadJob.objects.count() == 61
    latecomer = dead(queue="mail")

    assert "Discarded 60 jobs." in confirm(admin_client, question).text
    assert ids(DeadJob) == {other, latecomer}
    assert LogEntry.objects.get().change_message == f"Discarded: 60 jobs of {ROOT}/deadjob/?queue=mail"
    assert "Discarded 60 jobs" in admin_client.get("/admin/").text


@pytest.mark.parametrize(
    "query",
    [
        "finished_at__range__gte=2026-02-30",
        "finished_at__range__lte=soon",
        "finished_at__range__gte=1h&finished_at__range__lte=2h",
        "finished_at__range__gte=1s&finished_at__range__gte=9d",
        "created_at__range__gte=1h",
        "status=daed",
        "due=now",
        "queue=",
        "qeue=mail",
        "kwargs__card__startswith=4",
        "q=%00",
        "q=" + "x" * 501,
    ],
)
def test_a_bad_filter_selects_nothing(admin_client, query):
    job_id = dead()
    page = admin_client.get(f"{ROOT}/deadjob/?{query}")
    assert (listed(page), 'class="errornote"' in page.text) == ([], True)
    refused = act(admin_client, f"deadjob/?{query}", "discard", job_id, select_across=1, post="yes")
    assert "Nothing was changed." in refused.text
    assert ids(DeadJob) == {job_id}


def test_bad_forms_change_nothing(admin_client):
    job_id = dead()
    assert "whole number" in act(admin_client, "deadjob/", "retry", "1 OR 1").text
    assert "Nothing was changed" in act(admin_client, "deadjob/", "retry", job_id, seen_at="never").text
    question = act(admin_client, "deadjob/", "move", job_id)
    assert "cannot contain a comma" in confirm(admin_client, question, queue="a,b").text
    assert DeadJob.objects.get().queue == "default"


def test_a_move_takes_a_queue_in_any_letter_case(admin_client):
    job_id, _ = dead(), dead(queue="mail")
    confirm(admin_client, act(admin_client, "deadjob/", "move", job_id), queue="MAIL ")
    assert DeadJob.objects.get(pk=job_id).queue == "mail"
    assert LogEntry.objects.get().change_message == "Moved to 'mail'."


def test_an_action_on_a_jobs_page_comes_back_to_it(admin_client):
    job_id = dead()
    page = act(admin_client, "deadjob/", "retry", job_id, from_job=1)
    assert page.context["job"].id == job_id
    assert "admin: Retried." in page.text
    page = confirm(admin_client, act(admin_client, "job/", "cancel", job_id, from_job=1))
    assert page.context["job"].status == get_job(job_id).status == "cancelled"


def test_batches_commit_even_with_atomic_requests(transactional_db, admin_client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    first, second = dead(), dead()

    def revive_only_the_first(job_ids, database):
        assert job_ids == [first], "interrupted"
        return actions.RETRY.change(job_ids, database)

    monkeypatch.setitem(_ACTIONS, "retry", actions.Action("Retried", revive_only_the_first, batch=1))
    with pytest.raises(AssertionError, match="interrupted"):
        act(admin_client, "deadjob/", "retry", first, select_across=1, post="yes")
    assert (ids(Job), ids(DeadJob)) == ({first}, {second})
    assert LogEntry.objects.get().object_repr == "Retried 1 job"


def test_pause_and_resume(staff):
    client = staff("view_queue", "pause_queue")
    for _ in range(2):
        assert (
            'name="resume" value="mail"' in client.post(f"{ROOT}/queue/", {"pause": "mail"}, follow=True).text
        )
    client.post(f"{ROOT}/queue/", {"resume": "mail"})
    assert not Queue.objects.exists()
    assert sorted(LogEntry.objects.values_list("change_message", flat=True)) == ["Paused.", "Resumed."]


def test_a_schedule_is_added_disabled_and_run(admin_client):
    form = {"name": "hello", "job": echo.name, "kwargs": '{"value": 1}', "every": "90 min", "enabled": "on"}
    for bad in ({"job": "os.system"}, {"kwargs": "{"}, {"kwargs": "{}"}, {"every": "", "cron": "0 0 31 2 *"}):
        assert admin_client.post(f"{ROOT}/schedule/add/", form | bad).context["errors"], bad
    assert "every 1 h 30 min" in admin_client.post(f"{ROOT}/schedule/add/", form, follow=True).text
    schedule = Schedule.objects.get(kwargs={"value": 1}, every=timedelta(minutes=90))
    assert 'value="1 h 30 min"' in admin_client.get(f"{ROOT}/schedule/{schedule.pk}/change/").text

    act(admin_client, "schedule/", "disable", schedule.pk)
    for click in ("first", "first", "second"):
        act(admin_client, "schedule/", "run_now", schedule.pk, click=click)
    assert not Schedule.objects.get().enabled
    assert list(Job.objects.values_list("kwargs", flat=True)) == [{"value": 1}] * 2


def test_a_declared_schedule_can_only_be_switched(admin_client):
    schedule = Schedule.objects.create(name="tick", job=noop.name, cron="@daily", versions=["a"])
    admin_client.post(f"{ROOT}/schedule/{schedule.pk}/change/", {"cron": "@hourly"})
    assert Schedule.objects.values_list("cron", "enabled").get() == ("@daily", False)
    assert admin_client.post(f"{ROOT}/schedule/{schedule.pk}/delete/", {"post": "yes"}).status_code == 403
