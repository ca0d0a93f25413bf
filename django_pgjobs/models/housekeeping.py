"""What housekeeping shares between workers."""

from django.db import models
from django.db.models.functions import Now

from django_pgjobs.models.fields import NameField


class Ring(models.Model):
    """How fast a ring of partitions turns, so that SQL can pick a slot without the settings."""

    table = NameField(primary_key=True)
    slot_seconds = models.FloatField()

    class Meta:
        db_table = "pgjobs_ring"

    def __str__(self) -> str:
        return str(self.table)


class Service(models.Model):
    """When a housekeeping service is next due. The worker that moves the time on runs it."""

    name = NameField(primary_key=True)
    due_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "pgjobs_service"

    def __str__(self) -> str:
        return str(self.name)
