"""The bookkeeping of rules and of `depends_on`. `store/sql/keys.sql` explains how it is used."""

from django.db import models
from django.db.models.functions import Reverse

from django_pgjobs.models.fields import CurrentTransactionId, NameField, TransactionIdField, ValueField


class RuleKey(models.Model):
    """Only ever locked, never updated, so it stays one row version however often it is used."""

    key = NameField(primary_key=True)

    class Meta:
        db_table = "pgjobs_rule_key"

    def __str__(self) -> str:
        return str(self.key)


class RuleState(models.Model):
    """The state of a key is its row of the highest generation."""

    pk = models.CompositePrimaryKey("key", "generation")
    key = NameField()
    generation = models.BigIntegerField()
    state = models.JSONField()

    class Meta:
        db_table = "pgjobs_rule_state"

    def __str__(self) -> str:
        return str(self.key)


class Ticket(models.Model):
    """A job's place in the line of an `Ordered` key, taken when it is enqueued."""

    pk = models.CompositePrimaryKey("key", "job_id")
    key = NameField()
    job_id = models.BigIntegerField()
    txid = TransactionIdField(db_default=CurrentTransactionId())

    class Meta:
        db_table = "pgjobs_ticket"
        indexes = [
            # `reverse(key)` and `txid > 0` leave the planner one index for each query.
            models.Index(Reverse("key"), "txid", name="pgjobs_ticket_txid", condition=models.Q(txid__gt="0"))
        ]

    def __str__(self) -> str:
        return f"{self.key} #{self.job_id}"


class Dependency(models.Model):
    """The child runs once the parent has succeeded. Its end is copied here, to outlive the archive."""

    id = models.BigAutoField(primary_key=True)
    child_id = models.BigIntegerField(db_index=True)
    parent_id = models.BigIntegerField(db_index=True)
    # Random. A child waits for its open parents in this order, so it is woken about ln(n) times.
    place = models.FloatField()
    # The parent has `archive=False`, so to be in no table means that it succeeded.
    traceless = models.BooleanField()
    # NULL until the parent is archived.
    outcome = NameField(null=True, blank=True)
    result = ValueField(null=True, blank=True)

    class Meta:
        db_table = "pgjobs_dependency"
        indexes = [
            # `child_id + 0` leaves the planner no other index for their queries.
            models.Index(
                models.F("child_id") + 0,
                "place",
                name="pgjobs_dependency_open",
                condition=models.Q(outcome=None),
            ),
            models.Index(
                models.F("child_id") + 0,
                name="pgjobs_dependency_failed",
                condition=models.Q(outcome__in=["cancelled", "expired"]),
            ),
        ]

    def __str__(self) -> str:
        return f"#{self.child_id} after #{self.parent_id}"
