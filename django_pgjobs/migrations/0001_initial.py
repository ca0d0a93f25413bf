import datetime

import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.datetime
import django.db.models.functions.text
from django.db import migrations, models

import django_pgjobs.models.fields
import django_pgjobs.models.topics
from django_pgjobs.store.schema import CreateRing, InstallFunctions, PostgresMigration


class Migration(PostgresMigration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Epoch",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("number", models.IntegerField(db_index=True)),
                ("home", django_pgjobs.models.fields.NameField()),
            ],
            options={
                "db_table": "pgjobs_epoch",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Position",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "subscription_id",
                        "shard",
                        "sequence",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("subscription_id", models.IntegerField()),
                ("shard", models.SmallIntegerField()),
                ("sequence", models.BigIntegerField()),
                ("created_at", models.DateTimeField()),
                ("epoch", models.IntegerField()),
                ("since", django_pgjobs.models.topics.SnapshotField()),
                ("until", django_pgjobs.models.topics.SnapshotField(null=True)),
                ("after_id", models.BigIntegerField(null=True)),
                ("last_id", models.BigIntegerField(null=True)),
                ("events", models.BigIntegerField(null=True)),
                ("largest", models.IntegerField(null=True)),
                ("early_txid", django_pgjobs.models.fields.TransactionIdField(null=True)),
                ("early_id", models.BigIntegerField(null=True)),
                ("token", models.BigIntegerField(null=True)),
                ("worker", models.BigIntegerField(null=True)),
                ("held_until", models.DateTimeField(null=True)),
                ("failures", models.IntegerField(null=True)),
                ("losses", models.IntegerField(null=True)),
                ("cap", models.IntegerField(null=True)),
                ("cap_until", models.BigIntegerField(null=True)),
                ("deaths", models.IntegerField(null=True)),
                ("error", models.TextField(null=True)),
            ],
            options={
                "db_table": "pgjobs_position",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Queue",
            fields=[
                ("name", django_pgjobs.models.fields.NameField(primary_key=True, serialize=False)),
                ("paused_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "verbose_name_plural": "overview",
                "db_table": "pgjobs_queue",
                "permissions": [("pause_queue", "Can pause and resume queues")],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Ring",
            fields=[
                ("table", django_pgjobs.models.fields.NameField(primary_key=True, serialize=False)),
                ("slot_seconds", models.FloatField()),
            ],
            options={
                "db_table": "pgjobs_ring",
            },
        ),
        migrations.CreateModel(
            name="RuleKey",
            fields=[
                ("key", django_pgjobs.models.fields.NameField(primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "pgjobs_rule_key",
            },
        ),
        migrations.CreateModel(
            name="RuleState",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "key", "generation", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key", django_pgjobs.models.fields.NameField()),
                ("generation", models.BigIntegerField()),
                ("state", models.JSONField()),
            ],
            options={
                "db_table": "pgjobs_rule_state",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", django_pgjobs.models.fields.NameField(unique=True)),
                ("job", django_pgjobs.models.fields.NameField()),
                (
                    "kwargs",
                    django_pgjobs.models.fields.ValueField(
                        blank=True, default=dict, verbose_name="arguments"
                    ),
                ),
                ("cron", models.TextField(blank=True, help_text="Such as “0 7 * * mon” or “@daily”.")),
                (
                    "every",
                    models.DurationField(
                        blank=True, help_text="Instead of cron: seconds, or HH:MM:SS.", null=True
                    ),
                ),
                (
                    "tz",
                    models.TextField(
                        blank=True,
                        help_text="Such as “Europe/Paris”. By default, TIME_ZONE.",
                        verbose_name="time zone",
                    ),
                ),
                (
                    "overlap",
                    models.BooleanField(
                        default=False, help_text="Enqueue even if the last job has not ended."
                    ),
                ),
                ("enabled", models.BooleanField(default=True)),
                ("versions", models.JSONField(default=list, editable=False)),
                ("declared_at", models.DateTimeField(editable=False, null=True)),
                ("doubted_at", models.DateTimeField(editable=False, null=True)),
                (
                    "changed_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("next_run_at", models.DateTimeField(editable=False, null=True)),
                ("last_run_at", models.DateTimeField(editable=False, null=True)),
                ("last_job_id", models.BigIntegerField(editable=False, null=True)),
                ("last_error", models.TextField(blank=True, editable=False)),
                ("revision", models.BigIntegerField(default=0, editable=False)),
            ],
            options={
                "db_table": "pgjobs_schedule",
            },
        ),
        migrations.CreateModel(
            name="Service",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "name", "generation", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", django_pgjobs.models.fields.NameField()),
                ("generation", models.BigIntegerField()),
                ("holder", models.BigIntegerField()),
                ("due_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("state", models.JSONField(db_default={})),
                ("error", models.TextField(db_default="")),
            ],
            options={
                "db_table": "pgjobs_service",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("hostname", models.TextField()),
                ("pid", models.IntegerField()),
                ("queues", models.JSONField(blank=True, null=True)),
                ("exclude_queues", models.JSONField(blank=True, default=list)),
                ("processes", models.IntegerField()),
                ("threads", models.IntegerField()),
                ("max_connections", models.IntegerField()),
                ("started_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("heartbeat_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("heartbeat_timeout", models.FloatField()),
            ],
            options={
                "db_table": "pgjobs_worker",
                "default_permissions": ("view",),
            },
        ),
        CreateRing(
            name="ArchivedJob",
            fields=[
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "run_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), verbose_name="due at"
                    ),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("priority", models.SmallIntegerField(db_default=0)),
                (
                    "status",
                    django_pgjobs.models.fields.NameField(
                        choices=[
                            ("pending", "Pending"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("retrying", "Retrying"),
                            ("dead", "Dead"),
                            ("succeeded", "Succeeded"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                        ],
                        db_default="pending",
                    ),
                ),
                ("queue", django_pgjobs.models.fields.NameField(db_default="default")),
                ("name", django_pgjobs.models.fields.NameField()),
                ("kwargs", django_pgjobs.models.fields.ValueField(blank=True, verbose_name="arguments")),
                ("meta", django_pgjobs.models.fields.ValueField(blank=True, null=True)),
                ("options", models.JSONField(blank=True, null=True)),
                ("rules", models.JSONField(blank=True, null=True)),
                ("progress", models.JSONField(blank=True, null=True)),
                ("errors", models.JSONField(blank=True, null=True)),
                ("error_type", django_pgjobs.models.fields.NameField(blank=True, null=True)),
                ("error_message", models.TextField(blank=True, null=True)),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("finished_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("slot", models.SmallIntegerField(db_default=0, editable=False)),
                ("result", django_pgjobs.models.fields.ValueField(blank=True, null=True)),
            ],
            options={
                "db_table": "pgjobs_archive",
                "permissions": [("rerun_archivedjob", "Can run archived jobs again")],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["finished_at"], name="pgjobs_archive_finished"),
                    models.Index(fields=["name", "finished_at"], name="pgjobs_archive_name"),
                    models.Index(
                        condition=models.Q(("queue", "default"), _negated=True),
                        fields=["queue", "finished_at"],
                        name="pgjobs_archive_queue",
                    ),
                    models.Index(
                        condition=models.Q(("status", "succeeded"), _negated=True),
                        fields=["status", "finished_at"],
                        name="pgjobs_archive_status",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="DeadJob",
            fields=[
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "run_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), verbose_name="due at"
                    ),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("priority", models.SmallIntegerField(db_default=0)),
                (
                    "status",
                    django_pgjobs.models.fields.NameField(
                        choices=[
                            ("pending", "Pending"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("retrying", "Retrying"),
                            ("dead", "Dead"),
                            ("succeeded", "Succeeded"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                        ],
                        db_default="pending",
                    ),
                ),
                ("queue", django_pgjobs.models.fields.NameField(db_default="default")),
                ("name", django_pgjobs.models.fields.NameField()),
                ("kwargs", django_pgjobs.models.fields.ValueField(blank=True, verbose_name="arguments")),
                ("meta", django_pgjobs.models.fields.ValueField(blank=True, null=True)),
                ("options", models.JSONField(blank=True, null=True)),
                ("rules", models.JSONField(blank=True, null=True)),
                ("progress", models.JSONField(blank=True, null=True)),
                ("errors", models.JSONField(blank=True, null=True)),
                ("error_type", django_pgjobs.models.fields.NameField(blank=True, null=True)),
                ("error_message", models.TextField(blank=True, null=True)),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("finished_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "pgjobs_dead",
                "permissions": [
                    ("retry_deadjob", "Can retry dead jobs"),
                    ("discard_deadjob", "Can discard dead jobs"),
                ],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["finished_at"], name="pgjobs_dead_finished"),
                    models.Index(
                        fields=["name", "error_type", "queue", "finished_at"], name="pgjobs_dead_cause"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Declaration",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("topic", django_pgjobs.models.fields.NameField()),
                ("name", django_pgjobs.models.fields.NameField()),
                ("digest", django_pgjobs.models.fields.NameField()),
                ("epoch", models.IntegerField()),
                ("since", django_pgjobs.models.topics.SnapshotField()),
            ],
            options={
                "db_table": "pgjobs_declaration",
                "default_permissions": (),
                "indexes": [models.Index(fields=["topic", "digest"], name="pgjobs_declaration_digest")],
            },
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("child_id", models.BigIntegerField(db_index=True)),
                ("parent_id", models.BigIntegerField(db_index=True)),
                ("place", models.FloatField()),
                ("traceless", models.BooleanField()),
                ("outcome", django_pgjobs.models.fields.NameField(blank=True, null=True)),
                ("result", django_pgjobs.models.fields.ValueField(blank=True, null=True)),
            ],
            options={
                "db_table": "pgjobs_dependency",
                "indexes": [
                    models.Index(
                        django.db.models.expressions.CombinedExpression(
                            models.F("child_id"), "+", models.Value(0)
                        ),
                        models.F("place"),
                        condition=models.Q(("outcome", None)),
                        name="pgjobs_dependency_open",
                    ),
                    models.Index(
                        django.db.models.expressions.CombinedExpression(
                            models.F("child_id"), "+", models.Value(0)
                        ),
                        condition=models.Q(("outcome__in", ["cancelled", "expired"])),
                        name="pgjobs_dependency_failed",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "run_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), verbose_name="due at"
                    ),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("priority", models.SmallIntegerField(db_default=0)),
                (
                    "status",
                    django_pgjobs.models.fields.NameField(
                        choices=[
                            ("pending", "Pending"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("retrying", "Retrying"),
                            ("dead", "Dead"),
                            ("succeeded", "Succeeded"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                        ],
                        db_default="pending",
                    ),
                ),
                ("queue", django_pgjobs.models.fields.NameField(db_default="default")),
                ("name", django_pgjobs.models.fields.NameField()),
                ("kwargs", django_pgjobs.models.fields.ValueField(blank=True, verbose_name="arguments")),
                ("meta", django_pgjobs.models.fields.ValueField(blank=True, null=True)),
                ("options", models.JSONField(blank=True, null=True)),
                ("rules", models.JSONField(blank=True, null=True)),
                ("progress", models.JSONField(blank=True, null=True)),
                ("errors", models.JSONField(blank=True, null=True)),
                ("error_type", django_pgjobs.models.fields.NameField(blank=True, null=True)),
                ("error_message", models.TextField(blank=True, null=True)),
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "txid",
                    django_pgjobs.models.fields.TransactionIdField(
                        db_default=django_pgjobs.models.fields.CurrentTransactionId(), editable=False
                    ),
                ),
                ("claim", models.BigIntegerField(blank=True, null=True)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("cancel_requested", models.BooleanField(blank=True, null=True)),
                ("waiting_for", django_pgjobs.models.fields.NameField(blank=True, null=True)),
            ],
            options={
                "db_table": "pgjobs_job",
                "permissions": [
                    ("run_job", "Can run jobs now"),
                    ("cancel_job", "Can cancel jobs"),
                    ("move_job", "Can move jobs to another queue"),
                ],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(
                        models.F("queue"),
                        models.F("priority"),
                        models.F("run_at"),
                        django.db.models.expressions.CombinedExpression(models.F("id"), "+", models.Value(0)),
                        condition=models.Q(("waiting_for", None)),
                        name="pgjobs_job_lane",
                    ),
                    models.Index(
                        condition=models.Q(("txid__gt", "0")),
                        fields=["txid", "queue"],
                        name="pgjobs_job_txid",
                    ),
                    models.Index(
                        condition=models.Q(("waiting_for__isnull", False)),
                        fields=["waiting_for", "priority", "run_at", "id"],
                        name="pgjobs_job_waiting",
                    ),
                    models.Index(
                        condition=models.Q(("expires_at__isnull", False)),
                        fields=["expires_at"],
                        name="pgjobs_job_expiry",
                    ),
                    models.Index(
                        condition=models.Q(("error_type__isnull", False)),
                        fields=["id"],
                        name="pgjobs_job_failed",
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "run_at__range",
                                (
                                    datetime.datetime(1970, 1, 1, 0, 0, tzinfo=datetime.UTC),
                                    datetime.datetime(9999, 1, 1, 0, 0, tzinfo=datetime.UTC),
                                ),
                            )
                        ),
                        name="pgjobs_job_run_at_range",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="FailedJob",
            fields=[],
            options={
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_pgjobs.job",),
        ),
        CreateRing(
            name="StoredEvent",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "txid",
                    django_pgjobs.models.fields.TransactionIdField(
                        db_default=django_pgjobs.models.fields.CurrentTransactionId(), editable=False
                    ),
                ),
                ("published_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("epoch", models.IntegerField(editable=False)),
                ("bytes", models.IntegerField(editable=False)),
                ("slot", models.SmallIntegerField(db_default=0, editable=False)),
                ("topic", django_pgjobs.models.fields.NameField()),
                ("type", django_pgjobs.models.fields.NameField(blank=True)),
                ("key", django_pgjobs.models.fields.NameField(blank=True, null=True)),
                ("payload", django_pgjobs.models.fields.ValueField(blank=True)),
            ],
            options={
                "verbose_name": "event",
                "db_table": "pgjobs_event",
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(
                        condition=models.Q(("txid__gt", "0")),
                        fields=["topic", "epoch", "txid"],
                        name="pgjobs_event_txid",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                ("id", models.AutoField(primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("topic", django_pgjobs.models.fields.NameField()),
                ("name", django_pgjobs.models.fields.NameField()),
                ("kind", django_pgjobs.models.fields.NameField()),
                ("queue", django_pgjobs.models.fields.NameField(blank=True)),
                ("types", models.JSONField(blank=True, null=True)),
                ("shards", models.SmallIntegerField()),
                ("wanted_shards", models.SmallIntegerField()),
            ],
            options={
                "db_table": "pgjobs_subscription",
                "default_permissions": ("view",),
                "constraints": [
                    models.UniqueConstraint(fields=("topic", "name"), name="pgjobs_subscription_name")
                ],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("queue", django_pgjobs.models.fields.NameField()),
                ("name", django_pgjobs.models.fields.NameField()),
                ("outcome", django_pgjobs.models.fields.NameField()),
                ("count", models.BigIntegerField()),
                ("seconds", models.FloatField()),
            ],
            options={
                "db_table": "pgjobs_tally",
                "default_permissions": (),
                "indexes": [models.Index(fields=["at"], name="pgjobs_tally_at")],
            },
        ),
        migrations.CreateModel(
            name="Ticket",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "key", "job_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key", django_pgjobs.models.fields.NameField()),
                ("job_id", models.BigIntegerField()),
                (
                    "txid",
                    django_pgjobs.models.fields.TransactionIdField(
                        db_default=django_pgjobs.models.fields.CurrentTransactionId()
                    ),
                ),
            ],
            options={
                "db_table": "pgjobs_ticket",
                "indexes": [
                    models.Index(
                        django.db.models.functions.text.Reverse("key"),
                        models.F("txid"),
                        condition=models.Q(("txid__gt", "0")),
                        name="pgjobs_ticket_txid",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Claim",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("process", models.IntegerField()),
                ("job_ids", django_pgjobs.models.fields.BigIntegerArrayField()),
                ("progress", models.JSONField(blank=True, null=True)),
                (
                    "worker",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="django_pgjobs.worker",
                    ),
                ),
            ],
            options={
                "db_table": "pgjobs_claim",
                "default_permissions": (),
                "indexes": [models.Index(fields=["worker", "process"], name="pgjobs_claim_owner")],
            },
        ),
        InstallFunctions("sql"),
        InstallFunctions("tables"),
        InstallFunctions("topics"),
    ]
