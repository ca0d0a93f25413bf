"""Settings for the tests, and for the workers that they start."""

import json
import os

import django
from psycopg.conninfo import conninfo_to_dict

if "DATABASE_URL" not in os.environ:
    raise SystemExit("Run the tests with scripts/test, or set DATABASE_URL.")

_url = conninfo_to_dict(os.environ["DATABASE_URL"])
_database = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": _url.pop("dbname", "postgres"),
    **{key.upper(): _url.pop(key, "") for key in ("user", "password", "host", "port")},
    "OPTIONS": _url | json.loads(os.environ.get("TEST_DATABASE_OPTIONS", "{}")),
}
DATABASES = {
    "default": {**_database, "TEST": {"NAME": f"test_pgjobs_{os.getpid()}"}},
    "other": {
        **_database,
        "NAME": f"{_database['NAME']}_other",
        "TEST": {"NAME": f"test_pgjobs_{os.getpid()}_other", "DEPENDENCIES": []},
    },
}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "rangefilter",
    "django_pgjobs",
    "tests.app",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "tests.urls"
SECRET_KEY = "for the tests only"
STATIC_URL = "/static/"
_tasks = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
TASKS = {
    "default": {"BACKEND": "django_pgjobs.backend.PostgresBackend", "QUEUES": ["default", "mail"]},
    "dummy": {"BACKEND": f"{_tasks}.backends.dummy.DummyBackend"},
}
TIME_ZONE = "UTC"

# How a test gives a worker settings of its own.
globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
