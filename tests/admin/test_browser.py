"""The admin in Chromium, under a policy that allows no inline script or style."""

import os
import shutil
from importlib.util import find_spec

import pytest
from django.db import connections

from django_pgjobs.models import DeadJob
from tests.admin.pages import MODELS, ROOT
from tests.operations.jobs import needs_file
from tests.operations.rows import ago, queued
from tests.support import until_status


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


@pytest.fixture
def page(settings, monkeypatch, live_server, admin_client):
    chromium = shutil.which("chromium")
    if not (chromium and find_spec("playwright")):
        stop = pytest.fail if os.environ.get("PGJOBS_TEST_EVERYTHING") else pytest.skip
        stop("Needs Playwright, and chromium on PATH.")
    from playwright.sync_api import sync_playwright

    settings.MIDDLEWARE = [f"{__name__}.strict_policy", *settings.MIDDLEWARE]
    live_server.thread.httpd.application.application.load_middleware()
    # Playwright runs an event loop in this thread, which Django takes for async code.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    complaints = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(base_url=live_server.url)
        session = admin_client.cookies["sessionid"].value
        page.context.add_cookies([{"name": "sessionid", "value": session, "url": live_server.url}])
        page.on("pageerror", complaints.append)
        page.on("console", lambda line: "Security Policy" in line.text and complaints.append(line.text))
        assert page.goto("/admin/").headers["content-security-policy"]
        yield page
        # While its loop runs, this thread has connections of its own.
        connections.close_all()
    assert complaints == []


def test_filter_dead_jobs_by_date_retry_them_and_see_them_succeed(page, start_worker, tmp_path):
    file = tmp_path / "invoice"
    start_worker("--processes", 1)
    old, *recent = [needs_file.enqueue(str(file)) for _ in range(53)]
    for handle in (old, *recent):
        until_status(handle, "dead")
    DeadJob.objects.filter(pk=old.id).update(finished_at=ago(days=5))
    file.write_text("paid")

    page.goto(f"{ROOT}/deadjob/")
    page.locator("#calendarlink0").click()
    page.locator("#calendarbox0").get_by_text("Yesterday").click()
    page.get_by_role("button", name="Filter", exact=True).click()
    page.wait_for_url("**/*finished_at__range__gte=*")
    page.locator("#action-toggle").check()
    page.locator(".question a").click()
    page.locator("select[name=action]").select_option("retry")
    page.locator("button[name=index]").click()
    page.get_by_role("heading", name="Retry 52 jobs?").wait_for()
    page.get_by_role("button", name="Yes, retry").click()
    page.get_by_text("Retried 52 jobs.").wait_for()

    assert {handle.wait(30) for handle in recent} == {"paid"}
    assert old.refresh().status == "dead"
    page.goto(f"{ROOT}/archivedjob/?status=succeeded")
    page.get_by_text("52 archived jobs", exact=True).wait_for()
    page.get_by_role("link", name=str(recent[-1].id), exact=True).click()
    page.get_by_text("'paid'").wait_for()


def test_the_overview_refreshes_itself_and_says_when_it_cannot(page):
    for model in MODELS:
        page.goto(f"{ROOT}/{model}/")
    page.clock.install()
    page.goto(f"{ROOT}/queue/")
    queued(queue="mail")
    page.clock.run_for(5000)
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Resume").wait_for()

    page.context.clear_cookies()
    page.clock.run_for(5000)
    page.get_by_text("These figures are out of date").wait_for()
