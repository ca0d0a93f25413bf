"""Jobs in any state, without running them."""

from datetime import timedelta

from django.db import connection
from django.utils import timezone

from django_pgjobs.models import ArchivedJob, DeadJob, Job, Worker
from tests.app.jobs import noop


def ago(**duration):
    return timezone.now() - timedelta(**duration)


def sql(statement, *params):
    with connection.cursor() as cursor:
        cursor.execute(statement, params or None)
        return cursor.fetchall() if cursor.description is not None else None


def _ended(model, status, fields):
    [(job_id,)] = sql("SELECT nextval(pg_get_serial_sequence('pgjobs_job', 'id'))")
    defaults = {"name": noop.name, "kwargs": {}, "attempts": 1, "status": status}
    return model.objects.create(id=job_id, **defaults | fields).id


def dead(**fields):
    return _ended(DeadJob, "dead", {"error_type": "builtins.ValueError", "error_message": "boom"} | fields)


def archived(**fields):
    return _ended(ArchivedJob, "succeeded", fields)


def queued(**fields):
    job = Job.objects.create(name=noop.name, kwargs={})
    # An update, so that the trigger works out the status.
    Job.objects.filter(pk=job.pk).update(**{"priority": 0} | fields)
    return job.pk


def retrying(**fields):
    error = {"error_type": "builtins.OSError", "error_message": "refused"}
    return queued(**{"attempts": 1, "run_at": ago(hours=-1), **error} | fields)


def worker(**fields):
    defaults = {"hostname": "web-1", "pid": 7, "processes": 1, "threads": 2, "max_connections": 5}
    return Worker.objects.create(id=Worker.objects.count() + 1, heartbeat_timeout=45, **defaults | fields)


def ids(model, **filters):
    return set(model.objects.filter(**filters).values_list("id", flat=True))
