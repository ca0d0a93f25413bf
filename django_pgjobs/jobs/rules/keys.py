"""The `key` of a rule: which of a job's arguments it reads, and the text that it makes of them."""

import datetime as dt
import inspect
import re
import string
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Protocol, TypeAlias
from uuid import UUID

from django_pgjobs import codec, conf
from django_pgjobs.jobs.parameters import Parameters

Key: TypeAlias = str | Callable[..., Any] | None


class KeyMaker(Protocol):
    def problem(self, parameters: Parameters) -> str | None:
        """Why it does not fit a job with these parameters."""

    def is_secret(self, sensitive: Sequence[str]) -> bool:
        """Whether the text could show a sensitive argument."""

    def text(self, given: dict[str, Any], parameters: Parameters) -> str: ...


def key_maker(key: object, default: KeyMaker) -> KeyMaker:
    if key is None:
        return default
    if isinstance(key, str):
        return Template(key)
    if callable(key):
        return Function(key)
    raise TypeError(f"key must be a format string or a callable, not {key!r}.")


class AllArguments:
    def problem(self, parameters: Parameters) -> None:
        return None

    def is_secret(self, sensitive: Sequence[str]) -> bool:
        return True

    def text(self, given: dict[str, Any], parameters: Parameters) -> str:
        return codec.encode(_canonical(parameters.without_defaults(given)))


class Template:
    def __init__(self, template: str) -> None:
        self._template = template
        self._reads = _fields(template)

    def problem(self, parameters: Parameters) -> str | None:
        for field in self._reads:
            if field not in parameters.names and not (parameters.takes_any_name and field.isidentifier()):
                return f"names no parameter: {field!r}. {conf.suggest(field, parameters.names)}"
        for name in parameters.names:
            if name.lower() == self._template.strip().lower():
                return f"is the constant {self._template!r}. Write '{{{name}}}' to use the parameter."
        return None

    def is_secret(self, sensitive: Sequence[str]) -> bool:
        return not set(sensitive).isdisjoint(self._reads)

    def text(self, given: dict[str, Any], parameters: Parameters) -> str:
        arguments = parameters.with_defaults(given)
        return self._template.format_map({name: _plain(arguments[name]) for name in self._reads})


class Function:
    """It may name only the parameters that it needs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        self._reads = list(self._signature.parameters)
        self._reads_all = any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values())

    def problem(self, parameters: Parameters) -> str | None:
        names = [*parameters.names, *(self._reads if parameters.takes_any_name else ())]
        try:
            self._signature.bind(**self._wanted(dict.fromkeys(names)))
        except TypeError as error:
            return f"must take the job's parameters, by name: {error}."
        return None

    def is_secret(self, sensitive: Sequence[str]) -> bool:
        return any(self._reads_all or name in self._reads for name in sensitive)

    def text(self, given: dict[str, Any], parameters: Parameters) -> str:
        value = self._function(**self._wanted(parameters.with_defaults(given)))
        # Such a value is the same key as it would be in a format string.
        if isinstance(value, str | int | UUID):
            return str(_plain(value))
        return codec.encode(_canonical(value), "The key")

    def _wanted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._reads_all:
            return arguments
        return {name: arguments[name] for name in self._reads if name in arguments}


def _fields(template: str) -> list[str]:
    """The names that a format string uses, those inside format specifications included."""
    return [
        name
        for _, field, spec, _ in string.Formatter().parse(template)
        if field is not None
        for name in (re.split(r"[.\[]", field)[0], *_fields(spec or ""))
    ]


def _plain(value: Any) -> Any:
    """A choice formats as its value, as it would after a trip through the database."""
    if isinstance(value, str):
        return str.__str__(value)
    return int.__int__(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _canonical(value: Any) -> Any:
    """Equal values in one form, whatever their key order, time zone or trailing zeros."""
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {key: _canonical(value[key]) for key in sorted(value, key=_sort_key)}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, dt.datetime) and value.utcoffset() is not None:
        return value.astimezone(dt.UTC)
    if isinstance(value, Decimal) and value.is_finite():
        return _without_trailing_zeros(value)
    return value


def _sort_key(key: object) -> tuple[bool, str]:
    return (True, key) if isinstance(key, str) else (False, codec.encode(key))


def _without_trailing_zeros(value: Decimal) -> Decimal:
    """`normalize()` would also round it."""
    sign, digits, exponent = value.as_tuple()
    kept = "".join(map(str, digits)).rstrip("0")
    return Decimal(f"{'-' * sign}{kept}e{int(exponent) + len(digits) - len(kept)}") if kept else Decimal(0)
