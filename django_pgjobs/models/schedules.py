"""Jobs that are enqueued again and again."""

from datetime import datetime, timedelta

from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

from django_pgjobs.models.fields import NameField, ValueField

# By then every worker has compared the table with its code more than once.
DOUBT_STANDS_AFTER = timedelta(seconds=30)


class Schedule(models.Model):
    """Declared in code with `job.schedule()`, or added by an operator.

    A trigger has the next run worked out afresh when the timing is edited or the schedule is enabled, and
    keeps the `save()` of a stale instance from undoing what workers have recorded since.
    """

    id = models.BigAutoField(primary_key=True)
    name = NameField(unique=True)
    job = NameField()
    kwargs = ValueField("arguments", default=dict, blank=True)
    cron = models.TextField(blank=True, help_text="Such as “0 7 * * mon” or “@daily”.")
    every = models.DurationField(null=True, blank=True, help_text="Instead of cron: seconds, or HH:MM:SS.")
    tz = models.TextField("time zone", blank=True, help_text="Such as “Europe/Paris”. By default, TIME_ZONE.")
    overlap = models.BooleanField(default=False, help_text="Enqueue even if the last job has not ended.")
    enabled = models.BooleanField(default=True)
    # Digests of the declarations that it has had, the current one first. Empty if an operator added it.
    versions = models.JSONField(default=list, editable=False)
    # When a worker whose code declares the current version last said so. It only does when that is in doubt.
    declared_at = models.DateTimeField(null=True, editable=False)
    # Since when a worker whose code does not has been waiting for one to say so.
    doubted_at = models.DateTimeField(null=True, editable=False)
    # Where the next run is counted from, while that is NULL.
    changed_at = models.DateTimeField(db_default=Now(), editable=False)
    next_run_at = models.DateTimeField(null=True, editable=False)
    last_run_at = models.DateTimeField(null=True, editable=False)
    last_job_id = models.BigIntegerField(null=True, editable=False)
    last_error = models.TextField(blank=True, editable=False)
    # Counts the writes of workers.
    revision = models.BigIntegerField(default=0, editable=False)

    class Meta:
        db_table = "pgjobs_schedule"

    def __str__(self) -> str:
        return str(self.name)

    @property
    def is_declared(self) -> bool:
        """The code decides everything about such a schedule but `enabled`."""
        return bool(self.versions)

    @property
    def is_abandoned(self) -> bool:
        """It was declared in code, but no running worker's code declares it."""
        return self.doubted_at is not None and self.doubted_at < timezone.now() - DOUBT_STANDS_AFTER

    @property
    def upcoming(self) -> datetime | None:
        """The next run, even if no worker has planned it yet. None if there will be none."""
        from django_pgjobs.timing import clean_timing

        if not self.enabled or self.is_abandoned:
            return None
        try:
            return self.next_run_at or clean_timing(self.cron, self.every, self.tz).next_after(
                self.changed_at, self.changed_at
            )
        except ValueError:
            return None

    def clean(self) -> None:
        self._meta.app_config.clean_schedule(self)  # type: ignore[attr-defined]
