import json
import math
from datetime import timedelta

import pytest
from django.conf import settings
from django.db import connection
from django.db.models import F

from django_pgjobs.jobs.schedules import declared as registry
from django_pgjobs.maintenance.scheduler import Scheduler
from django_pgjobs.models import Schedule
from django_pgjobs.store.maintenance import BoundedCursor


@pytest.fixture(autouse=True)
def no_declarations(monkeypatch):
    monkeypatch.setattr(registry, "_declared", {})


@pytest.fixture
def declaring():
    """The arguments for a real worker whose code declares these schedules."""
    return lambda *declared: {
        "settings": {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.schedules"]},
        "env": {"TEST_SCHEDULES": json.dumps(declared)},
    }


@pytest.fixture
def release(transactional_db):
    """`release((job, options), ...)` is one version of the code. Calling that is one look by its worker."""

    def make(*declared):
        def look():
            registry._declared.clear()
            for job, options in declared:
                job.schedule(**options)
            connection.ensure_connection()
            Scheduler("default", math.inf)(BoundedCursor(connection.connection, 30))

        return look

    return make


@pytest.fixture
def pass_time():
    def shift(**duration):
        times = ["declared_at", "doubted_at", "changed_at", "next_run_at", "last_run_at"]
        Schedule.objects.update(**{name: F(name) - timedelta(**duration) for name in times})

    return shift
