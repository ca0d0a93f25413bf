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
    """Whose turn a housekeeping service was last, and when the next is due.

    A change replaces the row by one of the next generation, which an old snapshot cannot slow down.
    """

    pk = models.CompositePrimaryKey("name", "generation")
    name = NameField()
    generation = models.BigIntegerField()
    holder = models.BigIntegerField()
    due_at = models.DateTimeField(db_default=Now())
    # What one turn hands on to the next.
    state = models.JSONField(db_default={})
    # Why the last turn failed. Empty if it did not.
    error = models.TextField(db_default="")

    class Meta:
        db_table = "pgjobs_service"

    def __str__(self) -> str:
        return str(self.name)
