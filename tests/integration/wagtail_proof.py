"""Wagtail, unchanged, with its tasks run by `runworker`. Only `tox -e wagtail` collects this file."""

from tests.integration.project import Project, empty_database

PUBLISH = """
from home.models import HomePage
HomePage.objects.get().add_child(instance=HomePage(title="Keeping aardvarks", slug="aardvarks"))
"""
SEARCH = """
from wagtail.models import Page
print("Found", [page.slug for page in Page.objects.search("aardvarks")])
"""
OUTCOMES = """
from django_pgjobs.models import ArchivedJob, DeadJob, Job
print("Left", Job.objects.count() + DeadJob.objects.count())
print(*ArchivedJob.objects.filter(status="succeeded").values_list("name", flat=True))
"""


class WagtailProject(Project):
    settings_file = "mysite/settings/dev.py"
    warnings = "default"

    def start(self):
        self.run("-c", "from wagtail.bin.wagtail import main; main()", "start", "mysite", ".")


def test_search_indexing_runs_through_the_worker(tmp_path):
    with empty_database() as database:
        site = WagtailProject(tmp_path, database)
        site.append(
            site.settings_file,
            "INSTALLED_APPS += ['django.contrib.postgres', 'rangefilter', 'django_pgjobs']",
        )
        site.configure(TASKS={"default": {"BACKEND": "django_pgjobs.backend.PostgresBackend"}})
        site.manage("migrate")

        site.shell(PUBLISH)
        assert "Found []" in site.shell(SEARCH)
        site.manage("runworker", "--burst")

        assert "Found ['aardvarks']" in site.shell(SEARCH)
        outcomes = site.shell(OUTCOMES)
        assert "Left 0" in outcomes
        assert "insert_or_update_object_task" in outcomes
