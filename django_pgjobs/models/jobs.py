"""A job is a row in one of three tables, and keeps its id as it moves between them."""

from datetime import UTC, datetime

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now

from django_pgjobs.models.fields import CurrentTransactionId, NameField, TransactionIdField, ValueField


class Status(models.TextChoices):
    PENDING = "pending"
    WAITING = "waiting"
    RUNNING = "running"
    RETRYING = "retrying"
    DEAD = "dead"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class JobRecord(models.Model):
    """The columns that travel with a job. Most are NULL for most jobs, which costs nothing."""

    created_at = models.DateTimeField(db_default=Now())
    run_at = models.DateTimeField("due at", db_default=Now())
    started_at = models.DateTimeField(null=True, blank=True)
    attempts = models.IntegerField(db_default=0)
    priority = models.SmallIntegerField(db_default=0)
    status = NameField(choices=Status.choices, db_default="pending")
    # Empty while a job that was enqueued by name alone waits for a worker to give it its options.
    queue = NameField(db_default="default")
    name = NameField()
    kwargs = ValueField("arguments", blank=True)
    meta = ValueField(null=True, blank=True)
    # See `store.records.Options`.
    options = models.JSONField(null=True, blank=True)
    # What the claim checks before it lets the job run.
    rules = models.JSONField(null=True, blank=True)
    progress = models.JSONField(null=True, blank=True)
    errors = models.JSONField(null=True, blank=True)
    # The newest of `errors`, small enough for lists.
    error_type = NameField(null=True, blank=True)
    error_message = models.TextField(null=True, blank=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"


class Job(JobRecord):
    """A job that has not ended.

    A claim changes no column that an index mentions, so it is a HOT update. Keep it so.
    """

    id = models.BigAutoField(primary_key=True)
    # The transaction that last made the row claimable. A trigger keeps it and `status` true.
    txid = TransactionIdField(db_default=CurrentTransactionId(), editable=False)
    claim = models.BigIntegerField(null=True, blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    cancel_requested = models.BooleanField(null=True, blank=True)
    # The key of the rule that holds the job, or "job:<id>" for a parent.
    waiting_for = NameField(null=True, blank=True)

    class Meta:
        db_table = "pgjobs_job"
        default_permissions = ("view",)
        permissions = [
            ("run_job", "Can run jobs now"),
            ("cancel_job", "Can cancel jobs"),
            ("move_job", "Can move jobs to another queue"),
        ]
        indexes = [
            # `id + 0` here and `txid > 0` below leave the planner no other index for their queries.
            models.Index(
                "queue",
                "priority",
                "run_at",
                F("id") + 0,
                name="pgjobs_job_lane",
                condition=Q(waiting_for=None),
            ),
            models.Index(fields=["txid", "queue"], name="pgjobs_job_txid", condition=Q(txid__gt="0")),
            models.Index(
                fields=["waiting_for", "priority", "run_at", "id"],
                name="pgjobs_job_waiting",
                condition=Q(waiting_for__isnull=False),
            ),
            models.Index(
                fields=["expires_at"], name="pgjobs_job_expiry", condition=Q(expires_at__isnull=False)
            ),
            models.Index(fields=["id"], name="pgjobs_job_failed", condition=Q(error_type__isnull=False)),
        ]
        constraints = [
            # Bookmarks hold due times as exact microseconds.
            models.CheckConstraint(
                name="pgjobs_job_run_at_range",
                condition=Q(
                    run_at__range=(datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))
                ),
            )
        ]


class FailedJobManager(models.Manager["FailedJob"]):
    def get_queryset(self) -> models.QuerySet["FailedJob"]:
        return super().get_queryset().filter(status=Status.RETRYING, error_type__isnull=False)


class FailedJob(Job):
    """A job whose last attempt failed, with another scheduled."""

    objects = FailedJobManager()

    class Meta:
        proxy = True
        default_permissions = ("view",)


class DeadJob(JobRecord):
    """A job that is out of attempts. It stays until someone retries or discards it."""

    id = models.BigIntegerField(primary_key=True)
    finished_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "pgjobs_dead"
        default_permissions = ("view",)
        permissions = [("retry_deadjob", "Can retry dead jobs"), ("discard_deadjob", "Can discard dead jobs")]
        indexes = [
            models.Index(fields=["finished_at"], name="pgjobs_dead_finished"),
            models.Index(fields=["name", "error_type", "queue", "finished_at"], name="pgjobs_dead_cause"),
        ]


class ArchivedJob(JobRecord):
    """A job that succeeded, was cancelled or expired. The real table is a ring partitioned by `slot`."""

    id = models.BigIntegerField(primary_key=True)
    finished_at = models.DateTimeField(db_default=Now())
    slot = models.SmallIntegerField(db_default=0, editable=False)
    result = ValueField(null=True, blank=True)

    class Meta:
        db_table = "pgjobs_archive"
        default_permissions = ("view",)
        permissions = [("rerun_archivedjob", "Can run archived jobs again")]
        indexes = [
            # Each index slows every job, so the usual status and queue are found by time alone.
            models.Index(fields=["finished_at"], name="pgjobs_archive_finished"),
            models.Index(fields=["name", "finished_at"], name="pgjobs_archive_name"),
            models.Index(
                fields=["queue", "finished_at"], name="pgjobs_archive_queue", condition=~Q(queue="default")
            ),
            models.Index(
                fields=["status", "finished_at"],
                name="pgjobs_archive_status",
                condition=~Q(status="succeeded"),
            ),
        ]


class Queue(models.Model):
    """A queue needs no row to exist: it has one while it is paused."""

    name = NameField(primary_key=True)
    paused_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "pgjobs_queue"
        default_permissions = ("view",)
        permissions = [("pause_queue", "Can pause and resume queues")]
        # Its page in the admin is the overview.
        verbose_name_plural = "overview"

    def __str__(self) -> str:
        return str(self.name)
