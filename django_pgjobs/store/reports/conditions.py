"""Conditions on the three tables of jobs that the ORM cannot spell."""

from collections.abc import Iterable, Mapping, Sequence

from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from django_pgjobs.store.records import as_array, as_json
from django_pgjobs.store.reports.counts import RUNNING_IDS

# For each job that this code defines, the names of its sensitive parameters.
Secrets = Mapping[str, Sequence[str]]

# The arguments that operators may see. Were the others searched, a search would reveal them letter by letter.
_VISIBLE = """
    CASE WHEN queue = '' AND (options ? 'put_off_for') IS NOT TRUE AND NOT %s::jsonb ? name THEN '{}'
         WHEN options ? 'sensitive' OR %s::jsonb -> name <> '[]' THEN pgjobs_without(
             kwargs, coalesce(options -> 'sensitive', '[]') || coalesce(%s::jsonb -> name, '[]'))
         ELSE kwargs END
"""


def _condition(sql: str, *params: object) -> Q:
    return Q(RawSQL(sql, params, BooleanField()))


def _literal(text: str) -> str:
    return text.replace("\\", "\\\\").replace("%", r"\%").replace("_", r"\_")


def _around(text: str) -> str:
    return f"%{_literal(text)}%"


def among(ids: Iterable[int]) -> Q:
    return _condition("id = ANY (%s::bigint[])", as_array(ids))


def claimed() -> Q:
    return _condition(f"id = ANY (ARRAY({RUNNING_IDS}))")


def name_like(pattern: str) -> Q:
    """`*` stands for any text."""
    return _condition("name LIKE %s", _literal(pattern).replace("*", "%"))


def error_contains(text: str) -> Q:
    return _condition("error_type || ': ' || error_message ILIKE %s", _around(text))


def _in_arguments(text: str, secrets: Secrets, test: str, *params: object, like: str = "LIKE") -> Q:
    """`test` is about `visible`. Only the few rows whose arguments hold `text` at all are put to it."""
    sql = (
        f"CASE WHEN kwargs::text {like} %s THEN (SELECT {test} FROM (SELECT {_VISIBLE} AS visible) shown) END"
    )
    return _condition(sql, _around(as_json(text)[1:-1]), *params, *[as_json(secrets)] * 3)


def arguments_contain(text: str, secrets: Secrets) -> Q:
    pattern = _around(as_json(text)[1:-1])
    return _in_arguments(text, secrets, "visible::text ILIKE %s", pattern, like="ILIKE")


def mentions_number(digits: str, secrets: Secrets) -> Q:
    """As a whole word of the arguments or of the error, so that 7 does not find 17."""
    word = rf"\m{digits}\M"
    in_error = _condition("error_message LIKE %s AND error_message ~ %s", _around(digits), word)
    return _in_arguments(digits, secrets, "visible::text ~ %s", word) | in_error


def argument_equals(name: str, value: str, secrets: Secrets) -> Q:
    """A UUID, a date or a decimal is compared by the text inside its tag."""
    test = "coalesce(visible -> %s::text ->> 'value', visible ->> %s::text) = %s"
    return _in_arguments(value, secrets, test, name, name, value)
