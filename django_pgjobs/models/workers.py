"""Who is running, what they hold, and what they have done."""

from django.db import models
from django.db.models.functions import Now

from django_pgjobs.models.fields import BigIntegerArrayField, NameField


class Worker(models.Model):
    """One start of `runworker`. Its id is random, so a restart never inherits a dead worker's jobs."""

    id = models.BigIntegerField(primary_key=True)
    hostname = models.TextField()
    pid = models.IntegerField()
    # NULL serves every queue.
    queues = models.JSONField(null=True, blank=True)
    exclude_queues = models.JSONField(default=list, blank=True)
    processes = models.IntegerField()
    threads = models.IntegerField()
    max_connections = models.IntegerField()
    started_at = models.DateTimeField(db_default=Now())
    heartbeat_at = models.DateTimeField(db_default=Now())
    # Seconds. Each worker is judged by its own setting, since that is what it stops its jobs by.
    heartbeat_timeout = models.FloatField()

    class Meta:
        db_table = "pgjobs_worker"
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.hostname}:{self.pid}"


class Claim(models.Model):
    """One batch of jobs that a process took. A listed job is still held if its `claim` is this id.

    This is how running jobs are found, since an index on `Job.claim` would slow every claim.
    """

    id = models.BigIntegerField(primary_key=True)
    worker = models.ForeignKey(Worker, models.DO_NOTHING, db_constraint=False, db_index=False)
    # Counts the worker's child processes, and is never reused.
    process = models.IntegerField()
    job_ids = BigIntegerArrayField()
    # By job id. Kept off the job's row, which an atomic job's own transaction has to delete.
    progress = models.JSONField(null=True, blank=True)

    class Meta:
        db_table = "pgjobs_claim"
        default_permissions = ()
        indexes = [models.Index(fields=["worker", "process"], name="pgjobs_claim_owner")]

    def __str__(self) -> str:
        return f"Claim {self.pk}"


class Tally(models.Model):
    """What one process did over a few seconds, for charts and metrics."""

    id = models.BigAutoField(primary_key=True)
    at = models.DateTimeField(db_default=Now())
    queue = NameField()
    name = NameField()
    # The status that attempts led to, with their run time; or "claimed", with the time since due.
    outcome = NameField()
    count = models.BigIntegerField()
    seconds = models.FloatField()

    class Meta:
        db_table = "pgjobs_tally"
        default_permissions = ()
        indexes = [models.Index(fields=["at"], name="pgjobs_tally_at")]

    def __str__(self) -> str:
        return f"{self.count} {self.outcome} in {self.queue}"
