import json
import os

import pytest
from django.conf import settings
from django.db import connection

from django_pgjobs.topics import control
from tests.app.models import Note


def declaring(subscriptions, env=None, **pgjobs):
    """Arguments for a command whose code has these subscriptions to the topic "t"."""
    return {
        "settings": {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.topics"], "PGJOBS": pgjobs},
        "env": {"TEST_SUBSCRIPTIONS": json.dumps(subscriptions), **(env or {})},
    }


def noted(name):
    """The ids of the events for which a worker's subscription has committed a note, in order."""
    return [note.data[0] for note in Note.objects.filter(text=name).order_by("id")]


def state(name):
    return next((found for found in control.subscriptions() if found.name == name), None)


def sql(statement, *params):
    with connection.cursor() as cursor:
        cursor.execute(statement, params or None)
        return cursor.fetchall() if cursor.description is not None else None


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("PGJOBS_TEST_EVERYTHING") else pytest.skip)(f"{what} is not installed")
    return found
