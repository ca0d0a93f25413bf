"""Jobs that are enqueued again and again."""

from django.db import models

from django_pgjobs.models.fields import NameField, ValueField


class Schedule(models.Model):
    id = models.BigAutoField(primary_key=True)
    name = NameField(unique=True)
    job = NameField()
    kwargs = ValueField("arguments", default=dict, blank=True)
    cron = models.TextField(blank=True)
    every = models.DurationField(null=True, blank=True)
    tz = models.TextField("time zone", blank=True)
    overlap = models.BooleanField(default=False)
    enabled = models.BooleanField(default=True)
    # When a worker's code last declared it. NULL for one that an operator added.
    declared_at = models.DateTimeField(null=True, editable=False)
    next_run_at = models.DateTimeField(null=True, editable=False)
    last_run_at = models.DateTimeField(null=True, editable=False)
    last_job_id = models.BigIntegerField(null=True, editable=False)
    last_error = models.TextField(blank=True, editable=False)

    class Meta:
        db_table = "pgjobs_schedule"

    def __str__(self) -> str:
        return str(self.name)
