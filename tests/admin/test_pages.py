import re

import pytest
from django.contrib import admin
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_pgjobs import enqueue_by_name, pause
from django_pgjobs.admin import changelist
from django_pgjobs.models import Job, Schedule, StoredEvent, Tally
from tests.admin.pages import MODELS, ROOT, VIEW_ALL, listed
from tests.app.jobs import echo, fail
from tests.operations.jobs import charge, parcels
from tests.operations.rows import ago, archived, dead, queued, retrying, sql, worker
from tests.support import connect

MARKUP = '"><img src=x onerror=alert(1)>'


def every_page(root=ROOT):
    """Fills each table with markup wherever users' text can go."""
    error = {"type": MARKUP, "message": MARKUP, "traceback": MARKUP}
    fields = {
        "queue": MARKUP,
        "name": MARKUP,
        "kwargs": {MARKUP: MARKUP},
        "meta": {MARKUP: 1},
        "errors": [error],
    }
    fields |= {"error_type": MARKUP, "error_message": MARKUP}
    jobs = [
        queued(**fields, waiting_for=MARKUP),
        retrying(**fields),
        dead(**fields),
        archived(**fields, result=MARKUP),
    ]
    pause(MARKUP)
    parcels.publish({MARKUP: MARKUP}, type=MARKUP, key=MARKUP)
    Tally.objects.create(queue=MARKUP, name=MARKUP, outcome="succeeded", count=1500, seconds=1.5)
    schedule = Schedule.objects.create(name=MARKUP, job=MARKUP, cron="@daily", last_error=MARKUP)
    return [
        *(f"{root}/{model}/" for model in MODELS),
        *(f"{root}/job/{job_id}/change/" for job_id in jobs),
        f"{root}/deadjob/groups/",
        f"{root}/worker/{worker(hostname=MARKUP, queues=[MARKUP]).pk}/change/",
        f"{root}/schedule/{schedule.pk}/change/",
        f"{root}/storedevent/{StoredEvent.objects.get().pk}/change/",
    ]


@pytest.mark.parametrize("viewer", [False, True])
def test_markup_stays_text(admin_client, staff, viewer):
    client = staff(*VIEW_ALL) if viewer else admin_client
    for url in [*every_page(), f"{ROOT}/deadjob/?q={MARKUP}", f"{ROOT}/job/?{MARKUP}=1"]:
        page = client.get(url, follow=True)
        assert page.status_code == 200, url
        assert "<img src=x" not in page.text, url
        assert "&lt;img src=x" in page.text or "subscription" in url, url


def test_a_custom_site_links_only_to_itself(admin_client):
    for url in every_page("/ops/django_pgjobs"):
        page = admin_client.get(url, follow=True)
        assert page.status_code == 200
        assert '"/admin/' not in page.text, url


def test_staff_without_permissions_see_nothing(staff):
    client = staff()
    assert {client.get(url).status_code for url in every_page()} == {403}


def test_local_number_formats_and_naive_times_break_nothing(admin_client, settings):
    sql("SELECT setval(pg_get_serial_sequence('pgjobs_job', 'id'), 1234567)")
    settings.USE_THOUSAND_SEPARATOR, settings.LANGUAGE_CODE, settings.USE_TZ = True, "de", False
    for url in every_page():
        page = admin_client.get(url, follow=True)
        assert page.status_code == 200
        assert not re.search(r'(value|height|y|href)="[^"]*\d[,.]\d{3}\b[^"\d]*[.,]\d{3}"', page.text), url
        assert not re.search(r'(height|y)="\d+,', page.text), url


@pytest.mark.django_db(databases=["default", "other"])
def test_a_site_can_show_another_database(admin_client):
    there = echo.using(database="other", queue="far").enqueue(1)
    assert listed(admin_client.get("/other/django_pgjobs/job/")) == [there.id]
    assert listed(admin_client.get(f"{ROOT}/job/")) == []
    assert "far" in admin_client.get("/other/django_pgjobs/queue/").text


def test_filters(admin_client):
    old = dead(finished_at="2026-03-04T23:59:59.5Z", queue="mail")
    new = dead(name="a.b", error_type="x.Y")
    waiting, failing, unrouted = queued(waiting_for="job:1"), retrying(), enqueue_by_name("a.b").id
    cancelled, _ = archived(status="cancelled"), archived()
    for query, expected in {
        "deadjob/": [new, old],
        "deadjob/?finished_at__range__gte=4+March+2026&finished_at__range__lte=2026-03-04": [old],
        "deadjob/?finished_at__range__gte=2h&finished_at__range__lte=": [new],
        "deadjob/?queue=mail": [old],
        "deadjob/?name=a.b&error_type=x.Y": [new],
        "deadjob/?q=+X.y+": [new],
        "job/?status=waiting": [waiting],
        "job/?queue=default": [failing, waiting],
        "job/?queue=(unrouted)": [unrouted],
        "failedjob/": [failing],
        "archivedjob/?status=Canceled": [cancelled],
    }.items():
        assert listed(admin_client.get(f"{ROOT}/{query}")) == expected, query


@pytest.mark.parametrize("model", ["job", "deadjob"])
def test_pages_follow_each_other_without_counting_or_reading_large_columns(admin_client, monkeypatch, model):
    monkeypatch.setattr(changelist, "MOST_COUNTED", 100)
    monkeypatch.setattr(changelist, "COUNT_SECONDS", 30)
    moment = ago(hours=1)
    made = [queued() if model == "job" else dead(finished_at=moment) for _ in range(120)]
    seen, query = [], "?"
    with CaptureQueriesContext(connection) as queries:
        while query:
            page = admin_client.get(f"{ROOT}/{model}/{query}")
            seen, query = seen + listed(page), page.context["cl"].older
    assert seen == made[::-1]
    assert "Select all 100+ " in page.text
    assert not [q for q in queries if '"kwargs"' in q["sql"] and "COUNT" not in q["sql"]]


def test_a_slow_search_says_how_to_narrow_it(transactional_db, admin_client, monkeypatch):
    monkeypatch.setattr(changelist, "PAGE_SECONDS", 0.05)
    fill_sidebar = changelist.JobList._fill_sidebar
    with connect() as blocker:

        def then_block(self, request):
            fill_sidebar(self, request)
            blocker.execute("LOCK pgjobs_archive")

        monkeypatch.setattr(changelist.JobList, "_fill_sidebar", then_block)
        assert "Narrow the search with a range of dates" in admin_client.get(f"{ROOT}/archivedjob/?q=x").text


def test_a_link_follows_its_job(burst, admin_client):
    handle = fail.enqueue()
    link = f"{ROOT}/job/{handle.id}/change/"
    assert "No worker serves the queue" in admin_client.get(link).text
    burst()
    page = admin_client.get(link, follow=True)
    assert page.redirect_chain == [(f"{ROOT}/deadjob/{handle.id}/change/", 302)]
    assert "raise ValueError(message)" in page.text
    assert f"Job #{handle.id}</a>" in admin_client.get(f"{ROOT}/job/?q={handle.id}").text
    handle.cancel()
    assert "/archivedjob/" in admin_client.get(page.redirect_chain[0][0]).url
    for missing in ("999999", "9" * 40, "x"):
        assert admin_client.get(f"{ROOT}/job/{missing}/change/").url == f"{ROOT}/job/"


def test_a_job_needs_the_permission_of_its_own_list(staff):
    client = staff("view_failedjob")
    assert client.get(f"{ROOT}/job/{retrying()}/change/", follow=True).status_code == 200
    for job_id in (queued(), dead()):
        assert client.get(f"{ROOT}/failedjob/{job_id}/change/", follow=True).status_code == 403
    assert "boom" not in staff("view_queue").get(f"{ROOT}/queue/").text


def test_sensitive_arguments_are_masked_however_the_job_arrived(admin_client):
    [(by_sql,)] = sql(
        "SELECT pgjobs_enqueue(%s, %s::text)", charge.name, '{"order_id": 1, "card": "secret-1"}'
    )
    for job_id in (charge.enqueue(1, "secret-1").id, by_sql, enqueue_by_name("a.b", card="secret-1").id):
        page = admin_client.get(f"{ROOT}/job/{job_id}/change/").text
        assert "********" in page
        assert "secret-1" not in page


def test_a_huge_argument_is_cut(admin_client):
    page = admin_client.get(f"{ROOT}/job/{echo.enqueue('x' * 2_000_000).id}/change/").text
    assert "more characters" in page
    assert len(page) < 100_000


def test_the_overview(admin_client):
    queued(queue="mail")
    dead(), dead(), retrying(), queued(run_at=ago(hours=-1))
    for outcome, count, seconds in [("succeeded", 1200, 1), ("dead", 2, 1), ("claimed", 10, 25)]:
        Tally.objects.create(
            at=ago(hours=2), queue="mail", name="a", outcome=outcome, count=count, seconds=seconds
        )
    assert "0 succeeded" in admin_client.get(f"{ROOT}/queue/?period=never").text
    page = admin_client.get(f"{ROOT}/queue/?period=day")
    assert [chart.summary for chart in page.context["charts"]] == [
        "1,200 succeeded",
        "0 retried, 2 dead",
        "2.5 s on average",
    ]
    assert "has no worker, and 1 job due" in page.text
    assert [cell["jobs"] for cell in page.context["totals"]] == [1, 1, 0, 0, 1, 2]
    for cell in page.context["totals"]:
        assert len(listed(admin_client.get(cell["url"]))) == cell["jobs"]
    groups = page.context["errors"]
    assert [(group["jobs"], group["message"]) for group in groups] == [(2, "boom"), (1, "refused")]
    assert [len(listed(admin_client.get(group["url"]))) for group in groups] == [2, 1]


def test_a_missing_rangefilter_is_explained(settings, admin_client):
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "rangefilter"]
    assert [m.hint for m in admin.site.get_model_admin(Job).check()] == [
        "Add 'rangefilter' to INSTALLED_APPS."
    ]
    assert admin_client.get(f"{ROOT}/job/").status_code == 200


def test_the_app_works_without_the_admin(start_command):
    echo.enqueue(1)
    bare = {"INSTALLED_APPS": ["django_pgjobs", "tests.app"], "ROOT_URLCONF": None}
    command = start_command("pgjobs", "status", "--json", settings=bare)
    assert command.wait() == 0
    assert '"due":1' in command.output
