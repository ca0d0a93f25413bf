"""What a new user gets wrong. Each must end in a message that says what to do."""

import pytest

from tests.app.jobs import noop

SIGN_UP = "from accounts.signup import sign_up; handle = sign_up('ada', 'ada@example.com')"
ENQUEUE = "from accounts.jobs import welcome; welcome.enqueue(1)"
SQLITE = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}


def ending(output):
    """What is left on the screen: the last exception of a traceback, or all of a command's error."""
    last = output.rpartition("Traceback (most recent call last):\n")[2]
    return "\n".join(line for line in last.splitlines() if last == output or not line.startswith("  "))


def test_no_migrate(project):
    for output in (
        project.shell(ENQUEUE, fails=True),
        project.shell("from django_pgjobs import get_job; get_job(1)", fails=True),
        project.manage("runworker", fails=True),
        project.manage("pgjobs", "status", fails=True),
    ):
        assert "manage.py migrate" in ending(output)


def test_no_rangefilter(project):
    project.append("mysite/settings.py", "INSTALLED_APPS.remove('rangefilter')")
    assert "Add 'rangefilter' to INSTALLED_APPS" in project.manage("check")


def test_not_installed(project):
    project.append("mysite/settings.py", "INSTALLED_APPS.remove('django_pgjobs')")
    assert "INSTALLED_APPS" in ending(project.shell(ENQUEUE, fails=True))


def test_sqlite(project):
    project.configure(DATABASES=SQLITE)
    for output in (
        project.manage("migrate", fails=True),
        project.manage("runworker", fails=True),
        project.manage("test", fails=True),
        project.shell(ENQUEUE, fails=True),
    ):
        assert "django.db.backends.postgresql" in ending(output)


def test_a_model_instance_as_an_argument(project):
    code = "from accounts.jobs import User, welcome; welcome.enqueue(User(pk=1))"
    assert "['user_id'] is a model instance (User); pass its pk" in ending(project.shell(code, fails=True))


def test_a_misspelled_queue(project):
    project.manage("migrate")
    assert "Did you mean 'default'?" in project.manage("runworker", "--burst", "--queues", "defualt")


def test_no_worker(project):
    project.manage("migrate")
    assert "manage.py runworker" in ending(project.shell(f"{SIGN_UP}; handle.wait(0.01)", fails=True))
    assert "manage.py runworker" in project.manage("pgjobs", "doctor", fails=None)


def test_a_second_database_need_not_be_postgresql(project):
    project.append("mysite/settings.py", f"DATABASES['legacy'] = {SQLITE['default']}")
    assert "Applying auth.0001" in project.manage("migrate", "--database", "legacy")


def test_celery_habits():
    with pytest.raises(AttributeError, match=r"enqueue\("):
        noop.delay(1)
    with pytest.raises(AttributeError, match=r"using\("):
        noop.apply_async((1,))
    with pytest.raises(TypeError, match="run_after"):
        noop.using(countdown=5)
