"""Arguments, results and payloads as JSON text that reads back equal, with the same types and order.

A value that JSON lacks is stored as `{"$pgjobs": <type name>, "value": <JSON>}`. So is one that
PostgreSQL could not cast to `jsonb`, which keeps every stored value searchable.
"""

import base64
import dataclasses
import datetime as dt
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from django.db.models import Model, QuerySet
from django.utils.functional import LazyObject, Promise

from django_pgjobs import conf
from django_pgjobs.exceptions import NotJson, UnknownType, UnreadableValue, UnsupportedValue

T = TypeVar("T")

TAG = "$pgjobs"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_KEY_TYPES = (str, int, float, type(None), bytes, dt.date, dt.time, dt.timedelta, Decimal, UUID)
_dump = msgspec.json.Encoder().encode
_load = msgspec.json.Decoder().decode

_encoders: dict[type, tuple[str, Callable[[Any], Any]]] = {}
_decoders: dict[str, Callable[[Any], Any]] = {
    "str": lambda text: base64.b64decode(text).decode("utf-8", "surrogatepass"),
    "int": lambda text: int(text, 16),
    "float": float,
    "dict": dict,
}


def register_type(
    cls: type[T], *, encode: Callable[[T], Any], decode: Callable[[Any], T], name: str | None = None
) -> None:
    """Let instances of exactly `cls` be stored. `name` is stored with them, so it must never change."""
    name = name or f"{cls.__module__}.{cls.__qualname__}"
    if name in _decoders and _encoders.get(cls, ("",))[0] != name:
        raise ValueError(f"Another type is already registered as {name!r}.")
    _encoders[cls] = name, encode
    _decoders[name] = decode


def _encode_clock(value: dt.datetime | dt.time) -> Any:
    """ISO 8601, with the zone's name and the fold beside it where they matter."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold] if zone or value.fold else value.isoformat()


def _decode_clock(cls: Any, stored: Any) -> Any:
    text, zone, fold = (stored, None, 0) if isinstance(stored, str) else stored
    value = cls.fromisoformat(text)
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


register_type(bytes, name="bytes", encode=_base64, decode=base64.b64decode)
register_type(
    dt.datetime, name="datetime", encode=_encode_clock, decode=lambda v: _decode_clock(dt.datetime, v)
)
register_type(dt.time, name="time", encode=_encode_clock, decode=lambda v: _decode_clock(dt.time, v))
register_type(dt.date, name="date", encode=dt.date.isoformat, decode=dt.date.fromisoformat)
register_type(
    dt.timedelta,
    name="timedelta",
    encode=lambda v: [v.days, v.seconds, v.microseconds],
    decode=lambda v: dt.timedelta(*v),
)
register_type(Decimal, name="decimal", encode=str, decode=Decimal)
register_type(UUID, name="uuid", encode=str, decode=UUID)


class _Refused(Exception):
    """Gathers the path to the bad value on its way up."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[object] = []


def _too_large() -> _Refused:
    return _Refused(
        f"is past the limit of {conf.settings().MAX_VALUE_BYTES:,} bytes (PGJOBS['MAX_VALUE_BYTES']); "
        "store the data elsewhere and pass a reference to it"
    )


def _unsupported(value: object) -> _Refused:
    kind = value.__class__.__name__
    if isinstance(value, Model):
        return _Refused(f"is a model instance ({kind}); pass its pk")
    if isinstance(value, QuerySet):
        return _Refused("is a QuerySet; pass a list of its pks")
    if isinstance(value, Promise | LazyObject):
        return _Refused("is a lazy object; pass its value")
    return _Refused(f"has the unsupported type {kind}; convert it, or call django_pgjobs.register_type()")


@dataclasses.dataclass(slots=True)
class _Flattener:
    """Rewrites a value in JSON's types. Its budget stops it early on a huge or self-multiplying one."""

    budget: int

    def flatten(self, value: Any, depth: int) -> Any:
        kind = type(value)
        self.budget -= len(value) + 2 if kind is str else 2
        if self.budget < 0:
            raise _too_large()
        if kind is str:
            if is_storable(value):
                return value
            return {TAG: "str", "value": _base64(value.encode("utf-8", "surrogatepass"))}
        if kind is int:
            return value if value.bit_length() < 1000 else {TAG: "int", "value": self.flatten(hex(value), 0)}
        if kind is bool or value is None:
            return value
        if kind is float:
            return value if math.isfinite(value) else {TAG: "float", "value": repr(value)}
        if depth < 0:
            raise _Refused(
                f"is nested more than {conf.settings().MAX_VALUE_DEPTH} deep (PGJOBS['MAX_VALUE_DEPTH']), "
                "or contains itself"
            )
        if kind is dict:
            return self._dict(value, depth - 1)
        if kind in _encoders:
            name, encoder = _encoders[kind]
            return {TAG: name, "value": self.flatten(encoder(value), depth - 1)}
        if kind is list or issubclass(kind, tuple):
            return self._items(enumerate(value), depth - 1)
        if issubclass(kind, str):
            return self.flatten(str.__str__(value), depth)
        if issubclass(kind, int):
            return self.flatten(int.__int__(value), depth)
        raise _unsupported(value)

    def _items(self, items: Any, depth: int) -> list[Any]:
        flat = []
        for key, item in items:
            try:
                flat.append(self.flatten(item, depth))
            except _Refused as refused:
                refused.path.append(key)
                raise
        return flat

    def _dict(self, value: dict[Any, Any], depth: int) -> Any:
        keys = []
        for key in value:
            if not isinstance(key, _KEY_TYPES):
                raise _Refused(f"has a key of the unsupported type {type(key).__name__}")
            keys.append(self.flatten(key, 1))
        pairs = zip(keys, self._items(value.items(), depth), strict=True)
        if TAG not in value and all(type(key) is str for key in keys):
            return dict(pairs)
        return {TAG: "dict", "value": list(pairs)}


def is_storable(text: str) -> bool:
    """PostgreSQL refuses NUL and lone surrogates."""
    return "\0" not in text if text.isascii() else _UNSTORABLE.search(text) is None


def storable(text: str, limit: int) -> str:
    """Text for people to read, such as an error, made safe to store and cut in the middle to fit."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} […] {text[-limit // 2 :]}"
    return _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _encode_simple(value: dict[Any, Any]) -> bytes | None:
    """The usual case, a flat dict of strings and numbers, needs no rewriting."""
    for key, item in value.items():
        kind = type(item)
        if type(key) is not str or not (
            (kind is str and len(item) < 10_000) or (kind is int and item.bit_length() < 64) or item is None
        ):
            return None
    try:
        data = _dump(value)
    except UnicodeEncodeError:
        return None
    return None if TAG in value or data.find(b"\\u0000") >= 0 else data


def encode(value: Any, what: str = "The value") -> str:
    """Return JSON text on one line, or raise `UnsupportedValue` naming `what` and the path within it."""
    limits = conf.settings()
    try:
        data = _encode_simple(value) if type(value) is dict and len(value) < 100 else None
        if data is None:
            data = _dump(_Flattener(limits.MAX_VALUE_BYTES).flatten(value, limits.MAX_VALUE_DEPTH))
        if len(data) > limits.MAX_VALUE_BYTES:
            raise _too_large()
    except _Refused as refused:
        path = "".join(f"[{key!r:.40}]" for key in refused.path[::-1][:6])
        raise UnsupportedValue(f"{what}: {path or 'it'} {refused.reason}.") from None
    return data.decode()


def _restore(value: Any) -> Any:
    if type(value) is list:
        return [_restore(item) for item in value]
    if type(value) is not dict:
        return value
    if TAG not in value:
        return {key: _restore(item) for key, item in value.items()}
    if value[TAG] not in _decoders:
        raise UnknownType(f"No type is registered as {value[TAG]!r}.")
    return _decoders[value[TAG]](_restore(value["value"]))


def decode(text: str, what: str = "The value") -> Any:
    """Raises `UnreadableValue`, naming `what`, whatever is wrong with the text or a tagged value in it."""
    try:
        value = _load(text)
        return _restore(value) if TAG in text else value
    except UnknownType:
        raise
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        kind = NotJson if isinstance(error, msgspec.DecodeError) else UnreadableValue
        raise kind(f"{what} cannot be read: {error}") from None
