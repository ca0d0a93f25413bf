import json
import os

import dj_database_url

SECRET_KEY = "benchmarks"
ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
DATABASES = {"default": dj_database_url.config(conn_max_age=None)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
ROOT_URLCONF = "benchmarks.project.urls"
STATIC_URL = "static/"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "rangefilter",
    "django_pgjobs",
    "benchmarks.project",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "django.template.context_processors.request",
            ]
        },
    }
]

match os.environ.get("BENCH_SYSTEM"):
    case "pgjobs":
        TASKS = {"default": {"BACKEND": "django_pgjobs.backend.PostgresBackend"}}
    case "procrastinate":
        INSTALLED_APPS += ["procrastinate.contrib.django"]
        PROCRASTINATE_IMPORT_PATHS = ["benchmarks.systems.procrastinate"]
    case "django-tasks-db":
        INSTALLED_APPS += ["django_tasks_db"]
        TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}

globals().update(json.loads(os.environ.get("BENCH_DJANGO_SETTINGS", "{}")))
