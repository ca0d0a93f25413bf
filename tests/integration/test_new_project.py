"""The package as a new project meets it. Under tox that is the built wheel, or an install from git."""

import psycopg

OUR_OBJECTS = r"""
    SELECT relname::text FROM pg_class WHERE relname LIKE '%pgjobs%'
    UNION ALL SELECT proname FROM pg_proc WHERE proname LIKE '%pgjobs%'
    UNION ALL SELECT typname FROM pg_type WHERE typname LIKE '%pgjobs%'
    ORDER BY 1
"""

VISIT_THE_ADMIN = """
from importlib.resources import files
import re
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.test import Client

client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.create_superuser("admin"))
index = client.get("/admin/").text
for url in {"/admin/django_pgjobs/", *re.findall(r'href="(/admin/django_pgjobs/\\w+/)"', index)}:
    page = client.get(url, follow=True)
    assert page.status_code == 200, url
    for static in re.findall(r'"/static/([^"?]+\\.(?:css|js))', page.text):
        assert finders.find(static), static
    print(url, "accounts.jobs.welcome" in page.text)
assert files("django_pgjobs").joinpath("py.typed").is_file()
"""

TESTS_OF_BOTH_KINDS = """
from django.test import TransactionTestCase

class Committed(TransactionTestCase):
    test_one = test_two = SignUpTests.test_a_new_user_is_welcomed
"""


def test_the_quickstart(project):
    project.run_quickstart()
    assert "/admin/django_pgjobs/archivedjob/ True" in project.shell(VISIT_THE_ADMIN)


def test_migrations_reverse_cleanly(project):
    with psycopg.connect(**project.database, autocommit=True) as connection:
        project.manage("migrate", "django_pgjobs")
        created = connection.execute(OUR_OBJECTS).fetchall()
        assert ("pgjobs_claim",) in created
        project.manage("migrate", "django_pgjobs", "zero")
        assert connection.execute(OUR_OBJECTS).fetchall() == []
        project.manage("migrate", "django_pgjobs")
        assert connection.execute(OUR_OBJECTS).fetchall() == created


def test_no_migration_is_missing_whatever_the_default_auto_field(project):
    for field in ("AutoField", "BigAutoField"):
        project.configure(DEFAULT_AUTO_FIELD=f"django.db.models.{field}")
        assert "No changes" in project.manage("makemigrations", "--check", "--dry-run")


def test_the_helpers_work_in_parallel(project):
    project.append("accounts/tests.py", TESTS_OF_BOTH_KINDS)
    assert "Ran 3 tests" in project.manage("test", "--parallel", "2")


def test_the_helpers_work_without_migrations(project):
    project.append("accounts/tests.py", TESTS_OF_BOTH_KINDS)
    output = project.run("-m", "pytest", "--ds=mysite.settings", "--nomigrations", "accounts/tests.py")
    assert "3 passed" in output


def test_starting_django_needs_no_database(project):
    project.append("mysite/settings.py", "DATABASES['default']['NAME'] = 'no such database'")
    project.configure(TASKS={"default": {"BACKEND": "django_pgjobs.backend.PostgresBackend"}})
    assert "no issues" in project.manage("check")
