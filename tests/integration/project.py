"""A new Django project outside the checkout, built by following the quickstart."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from uuid import uuid4

import django
import psycopg
from psycopg.conninfo import conninfo_to_dict

from tests.support import ROOT

QUICKSTART = re.findall(
    r"```(python|console)\n(.*?)```", (ROOT / "docs/quickstart.md").read_text(), re.DOTALL
)
# The settings that a project has before it meets django-pgjobs.
CONSOLE_MAIL = "django.core.mail.backends.console.EmailBackend"
MAIL = (
    {"MAILERS": {"default": {"BACKEND": CONSOLE_MAIL}}}
    if django.VERSION >= (6, 1)
    else {"EMAIL_BACKEND": CONSOLE_MAIL}
)


@contextmanager
def empty_database():
    name = f"test_pgjobs_{uuid4().hex[:12]}"
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield conninfo_to_dict(os.environ["DATABASE_URL"], dbname=name)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Project:
    settings_file = "mysite/settings.py"
    warnings = "error"

    def __init__(self, folder, database):
        self.folder = folder
        self.database = database
        self.start()
        options = dict(database)
        default = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": options.pop("dbname"),
            "OPTIONS": options,
        }
        self.configure(DATABASES={"default": default}, **MAIL)

    def start(self):
        self.run("-m", "django", "startproject", "mysite", ".")
        (self.folder / "accounts").mkdir()
        (self.folder / "accounts/__init__.py").touch()

    def append(self, path, text):
        with (self.folder / path).open("a") as file:
            file.write(f"{text}\n")

    def configure(self, **settings):
        self.append(self.settings_file, "\n".join(f"{name} = {value!r}" for name, value in settings.items()))

    def run(self, *args, fails=False):
        """Run Python in the project, and return what it printed. With `fails=None`, any status will do."""
        env = {k: v for k, v in os.environ.items() if k not in {"DJANGO_SETTINGS_MODULE", "PYTHONPATH"}}
        done = subprocess.run(
            [sys.executable, "-W", self.warnings, *args],
            cwd=self.folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=100,
        )
        assert fails in {None, bool(done.returncode)}, done.stdout
        return done.stdout

    def manage(self, *args, fails=False):
        return self.run("manage.py", *args, fails=fails)

    def shell(self, code, fails=False):
        return self.manage("shell", "--verbosity=0", "-c", code, fails=fails)

    def write_quickstart(self):
        """Each block of Python is added to the file that its first line names."""
        for language, code in QUICKSTART:
            if language == "python":
                self.append(code.partition("\n")[0].removeprefix("# "), code)

    def run_quickstart(self):
        """Each command must print the lines that are shown under it."""
        for language, code in QUICKSTART:
            for step in code.split("$ python ")[1:] if language == "console" else ():
                command, *expected = step.splitlines()
                output = self.run(*shlex.split(command))
                assert all(line in output for line in expected), output
