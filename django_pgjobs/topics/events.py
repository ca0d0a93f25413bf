"""An event as a subscriber gets it, and as a broker does."""

import datetime as dt
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from django_pgjobs import codec
from django_pgjobs.exceptions import Abort, UnreadableValue
from django_pgjobs.store.topics.consume import Page

T = TypeVar("T")

_decode = msgspec.json.Decoder().decode
_decode_times = msgspec.json.Decoder(list[dt.datetime]).decode
_decode_raw = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Event(msgspec.Struct, frozen=True, gc=False):
    id: int
    type: str
    key: str | None
    payload: Any
    published_at: dt.datetime


class Message(msgspec.Struct, frozen=True, gc=False):
    """An event on its way to a broker. The body is the payload's JSON."""

    id: int
    type: str
    key: str | None
    body: bytes
    published_at: dt.datetime

    @property
    def headers(self) -> dict[str, str]:
        """All but the body, leaving out what is empty."""
        headers = {
            "id": str(self.id),
            "type": self.type,
            "key": self.key,
            "published_at": self.published_at.isoformat(),
        }
        return {name: value for name, value in headers.items() if value}


def _unpack(build: Callable[..., T], page: Page, payloads: Iterable[Any]) -> list[T]:
    ids, types, keys = (_decode(column or "[]") for column in (page.ids, page.types, page.keys))
    return list(map(build, ids, types, keys, payloads, _decode_times(page.times)))


def events_of(page: Page) -> list[Event]:
    try:
        payloads = codec.decode(page.payloads, "A payload")
    except UnreadableValue as error:
        raise Abort(str(error)) from None
    return _unpack(Event, page, payloads)


def messages_of(page: Page) -> list[Message]:
    return _unpack(Message, page, map(bytes, _decode_raw(page.payloads)))
