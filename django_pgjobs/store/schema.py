"""Installs what models cannot describe: the SQL functions, and rings of partitions."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations import Migration
from django.db.migrations.operations.base import Operation
from django.db.migrations.operations.models import CreateModel

# Also in `pgjobs_slot()`.
RING_SLOTS = 10

# A queue's statistics are always wrong, and one sequential scan of a bloated table costs more than
# a million claims. So functions that are marked with this comment get one plan: index scans in nested loops.
_PINNED = "/* pinned plans */"
_PINS = """
    SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
    SET enable_memoize = off SET jit = off SET max_parallel_workers_per_gather = 0
    SET plan_cache_mode = force_generic_plan
"""


def _sources(folder: str) -> list[str]:
    files = sorted((Path(__file__).parent / folder).glob("*.sql"))
    return [file.read_text(encoding="utf-8").replace(_PINNED, _PINS) for file in files]


def install_functions(editor: BaseDatabaseSchemaEditor, folder: str) -> None:
    # The files call each other's functions, in any order.
    editor.execute("SET LOCAL check_function_bodies = off")
    for source in _sources(folder):
        editor.execute(source, params=None)


def install_all(connection: BaseDatabaseWrapper) -> None:
    """For tables that were made without migrations. Does nothing if the functions are there."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regproc('pgjobs_claim') IS NOT NULL")
        if cursor.fetchone()[0]:
            return
    store = Path(__file__).parent
    with connection.schema_editor() as editor:
        for folder in sorted({file.parent for file in store.rglob("*.sql")}):
            install_functions(editor, str(folder.relative_to(store)))


class PostgresMigration(Migration):
    """A project's other kinds of database get no tables, whether or not a router says so."""

    def apply(self, project_state: Any, schema_editor: Any, collect_sql: bool = False) -> Any:
        if schema_editor.connection.vendor != "postgresql":
            return self.mutate_state(project_state, preserve=False)
        return super().apply(project_state, schema_editor, collect_sql)

    def unapply(self, project_state: Any, schema_editor: Any, collect_sql: bool = False) -> Any:
        if schema_editor.connection.vendor != "postgresql":
            return project_state
        return super().unapply(project_state, schema_editor, collect_sql)


class InstallFunctions(Operation):
    """Creates or replaces the functions of the SQL files in one folder of the store."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def describe(self) -> str:
        return f"Install the SQL functions in {self.folder}/"

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if self._applies(app_label, schema_editor, to_state):
            install_functions(schema_editor, self.folder)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if self._applies(app_label, schema_editor, from_state):
            names = re.findall(r"CREATE OR REPLACE FUNCTION (\w+)", "".join(_sources(self.folder)))
            schema_editor.execute(f"DROP FUNCTION IF EXISTS {', '.join(names)} CASCADE")

    def _applies(self, app_label: str, editor: Any, state: Any) -> bool:
        return self.allow_migrate_model(editor.connection.alias, state.apps.get_model(app_label, "Job"))


class CreateRing(CreateModel):
    """Creates a model's table as partitions by its `slot` column.

    A partitioned table cannot be unique on `id` alone, so the model's primary key gets a plain index.
    """

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model = to_state.apps.get_model(app_label, self.name)
        if not self.allow_migrate_model(schema_editor.connection.alias, model):
            return
        table = model._meta.db_table
        definition, params = schema_editor.table_sql(model)
        schema_editor.execute(
            f"{definition.replace(' PRIMARY KEY', '')} PARTITION BY LIST (slot)", params or None
        )
        for slot, partition in enumerate(partitions(table)):
            schema_editor.execute(f"CREATE TABLE {partition} PARTITION OF {table} FOR VALUES IN ({slot})")
        schema_editor.execute(f"CREATE INDEX {table}_id ON {table} (id)")
        for index in model._meta.indexes:
            schema_editor.add_index(model, index)


def partitions(table: str) -> Sequence[str]:
    return [f"{table}_{slot}" for slot in range(RING_SLOTS)]
