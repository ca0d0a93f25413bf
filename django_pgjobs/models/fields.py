"""Column types that Django does not have."""

import json
from importlib import import_module
from typing import Any

from django.db import models
from django.db.models.expressions import Col

from django_pgjobs.exceptions import UnreadableValue


def _codec() -> Any:
    """Imported when first needed, as every process of the project loads the models."""
    return import_module("django_pgjobs.codec")


class _ValueEncoder(json.JSONEncoder):
    def encode(self, o: Any) -> str:
        return str(_codec().encode(o))


class _JsonbCol(Col):
    """`json` has no operators but extraction, so everywhere but in the select list it is cast."""

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        sql, params = super().as_sql(compiler, connection)
        return f"{sql}::jsonb", params

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        return f"{sql.removesuffix('::jsonb')}::text", params


class ValueField(models.JSONField):
    """A value of the codec in a `json` column, which unlike `jsonb` keeps key order and number types."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "encoder": _ValueEncoder})

    def deconstruct(self) -> Any:
        name, path, args, kwargs = super().deconstruct()
        del kwargs["encoder"]
        return name, path, args, kwargs

    def db_type(self, connection: Any) -> str:
        return "json"

    def get_col(self, alias: str, output_field: Any = None) -> Col:
        return _JsonbCol(alias, self, output_field)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        return value if value is None or hasattr(value, "as_sql") else _codec().encode(value)

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return _codec().decode(value)
        except UnreadableValue:
            # One odd row must not break the page that lists it.
            return value


class TransactionIdField(models.Field):
    def db_type(self, connection: Any) -> str:
        return "xid8"


class CurrentTransactionId(models.Func):
    """Unlike the system column `xmin`, it names the top transaction even under a savepoint."""

    function = "pg_current_xact_id"
    output_field = TransactionIdField()


class BigIntegerArrayField(models.Field):
    """`ArrayField` would make every project install `django.contrib.postgres`."""

    def db_type(self, connection: Any) -> str:
        return "bigint[]"


class NameField(models.TextField):
    """Text that compares by its bytes, which is faster and survives a change of the system's locales."""

    def db_type(self, connection: Any) -> str:
        """Spelt in full, or Django would add a second index for `LIKE`. This collation needs none."""
        return "pg_catalog.text"

    def db_parameters(self, connection: Any) -> Any:
        return {**super().db_parameters(connection), "collation": "C"}
