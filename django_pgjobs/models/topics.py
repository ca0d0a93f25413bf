"""The event log, and how far each subscription has read it. Publishing and consuming only ever insert."""

from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from django_pgjobs.models.fields import CurrentTransactionId, NameField, TransactionIdField, ValueField


class SnapshotField(models.Field):
    def db_type(self, connection: Any) -> str:
        return "pg_snapshot"


class StoredEvent(models.Model):
    """The real table is a ring partitioned by `slot`."""

    id = models.BigAutoField(primary_key=True)
    # Unlike the id, it tells a reader whether the row had committed by some snapshot.
    txid = TransactionIdField(db_default=CurrentTransactionId(), editable=False)
    published_at = models.DateTimeField(db_default=Now())
    epoch = models.IntegerField(editable=False)
    # Of the payload, so that a batch can be sized without reading it.
    bytes = models.IntegerField(editable=False)
    slot = models.SmallIntegerField(db_default=0, editable=False)
    topic = NameField()
    type = NameField(blank=True)
    key = NameField(null=True, blank=True)
    payload = ValueField(blank=True)

    class Meta:
        db_table = "pgjobs_event"
        default_permissions = ("view",)
        verbose_name = "event"
        indexes = [
            # The condition keeps the planner from choosing it for queries that page by id.
            models.Index(
                fields=["topic", "epoch", "txid"], name="pgjobs_event_txid", condition=Q(txid__gt="0")
            )
        ]

    def __str__(self) -> str:
        return f"{self.topic} #{self.pk}"


class Epoch(models.Model):
    """A stay of the data in one cluster. Transaction ids mean nothing outside their own.

    Transactions that notice a move at the same time each add the same row, so none waits for another.
    """

    id = models.BigAutoField(primary_key=True)
    number = models.IntegerField(db_index=True)
    home = NameField()

    class Meta:
        db_table = "pgjobs_epoch"
        default_permissions = ()

    def __str__(self) -> str:
        return f"epoch {self.number}"


class Declaration(models.Model):
    """A publisher's note that its code has a subscription, which starts here if no worker has made it yet.

    Nothing is unique, so that publishers never wait for each other.
    """

    id = models.BigAutoField(primary_key=True)
    created_at = models.DateTimeField(db_default=Now())
    topic = NameField()
    name = NameField()
    # Stands for all of the topic's subscriptions in that code, so one probe shows that they are noted.
    digest = NameField()
    epoch = models.IntegerField()
    since = SnapshotField()

    class Meta:
        db_table = "pgjobs_declaration"
        default_permissions = ()
        indexes = [models.Index(fields=["topic", "digest"], name="pgjobs_declaration_digest")]

    def __str__(self) -> str:
        return f"{self.topic}/{self.name}"


class Subscription(models.Model):
    id = models.AutoField(primary_key=True)
    created_at = models.DateTimeField(db_default=Now())
    topic = NameField()
    name = NameField()
    kind = NameField()
    queue = NameField(blank=True)
    types = models.JSONField(null=True, blank=True)
    shards = models.SmallIntegerField()
    # Takes effect once every shard has read to the same point.
    wanted_shards = models.SmallIntegerField()

    class Meta:
        db_table = "pgjobs_subscription"
        default_permissions = ("view",)
        constraints = [models.UniqueConstraint(fields=["topic", "name"], name="pgjobs_subscription_name")]

    def __str__(self) -> str:
        return f"{self.topic}/{self.name}"


class Position(models.Model):
    """A shard's state is its newest row. To change it, insert the next: only one transaction can."""

    pk = models.CompositePrimaryKey("subscription_id", "shard", "sequence")
    subscription_id = models.IntegerField()
    shard = models.SmallIntegerField()
    sequence = models.BigIntegerField()
    created_at = models.DateTimeField()

    # Read: all of earlier epochs, and in this one whatever had committed by `since`.
    epoch = models.IntegerField()
    since = SnapshotField()
    # The window, if one is open: what committed after that and by `until`. It is read up to `after_id`.
    until = SnapshotField(null=True)
    after_id = models.BigIntegerField(null=True)
    last_id = models.BigIntegerField(null=True)
    events = models.BigIntegerField(null=True)
    largest = models.IntegerField(null=True)
    # Also read: what one transaction published up to an id, and handled itself before it committed.
    early_txid = TransactionIdField(null=True)
    early_id = models.BigIntegerField(null=True)

    # The claim on the next batch. After `held_until` it lasts while its worker holds the token's lock.
    token = models.BigIntegerField(null=True)
    worker = models.BigIntegerField(null=True)
    held_until = models.DateTimeField(null=True)

    # See `store.topics.consume.Trouble`.
    failures = models.IntegerField(null=True)
    losses = models.IntegerField(null=True)
    cap = models.IntegerField(null=True)
    cap_until = models.BigIntegerField(null=True)
    deaths = models.IntegerField(null=True)
    error = models.TextField(null=True)

    class Meta:
        db_table = "pgjobs_position"
        default_permissions = ()

    def __str__(self) -> str:
        return f"position {self.sequence} of shard {self.shard}"
