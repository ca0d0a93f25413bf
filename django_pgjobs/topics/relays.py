"""A subscription that passes events on to a broker, and keeps the broker's credentials to itself."""

import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from django.utils.module_loading import import_string

from django_pgjobs import codec, conf
from django_pgjobs.exceptions import Abort, InvalidJob, JobTimeout
from django_pgjobs.jobs.failures import MASK
from django_pgjobs.jobs.names import clean_name
from django_pgjobs.store.topics.consume import Page
from django_pgjobs.topics.brokers import ADAPTERS, Broker, BrokerError
from django_pgjobs.topics.events import Event, Message, messages_of
from django_pgjobs.topics.subscribers import Subscriber, SubscriptionOptions

_SECRET_OPTION = re.compile("pass|secret|token|key|cred|auth|jaas|user", re.IGNORECASE)


class _Address:
    """A broker's URL. Error trackers that print local variables see only this object."""

    def __init__(self, url: object, where: str) -> None:
        parts = None
        with suppress(ValueError):
            parts = urlsplit(url.strip()) if isinstance(url, str) else None
        if parts is None or "://" not in str(url):
            raise InvalidJob(f"{where}: the broker's URL must be a string such as 'redis://localhost/0'.")
        if "@" in parts.path + parts.query + parts.fragment:
            raise InvalidJob(f"{where}: percent-encode any / ? # or @ in the URL's credentials and options.")
        self.scheme = parts.scheme
        self.url = f"{parts.scheme}://{str(url).strip().partition('://')[2]}"
        secrets = [self.url, parts.username or "", parts.password or ""]
        secrets += [value for option, value in parse_qsl(parts.query) if _SECRET_OPTION.search(option)]
        self._secrets = sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
        return text


class Relay(Subscriber):
    kind = "relay"

    def __init__(
        self,
        topic: str,
        name: str,
        url: str,
        to: str,
        broker: Callable[[str, str], Broker] | None,
        given: SubscriptionOptions,
    ) -> None:
        where = f"{topic}/{name}"
        self._address = _Address(url, where)
        if broker is None and (scheme := self._address.scheme) not in ADAPTERS:
            raise InvalidJob(f"{where}: no adapter takes {scheme}:// URLs. {conf.suggest(scheme, ADAPTERS)}")
        self._to = clean_name(to, f"{where}: to", 500)
        self._broker = broker
        # Connections that no thread is using.
        self._idle: list[Broker] = []
        super().__init__(topic, name, f"a relay to {self._to}", given)

    def deliver(self, page: Page, database: str) -> None:
        self._send(messages_of(page))

    def handle(self, events: list[Event], database: str) -> None:
        self._send(
            [Message(e.id, e.type, e.key, codec.encode(e.payload).encode(), e.published_at) for e in events]
        )

    def _send(self, messages: list[Message]) -> None:
        try:
            return self._send_or_reconnect(messages)
        except Exception as error:
            kind = Abort if isinstance(error, Abort) else BrokerError
            reason = self._address.mask(f"{type(error).__name__}: {str(error) or repr(error)}")
        # Raised out here, it carries neither the client's exception nor the client's frames.
        raise kind(reason)

    def _send_or_reconnect(self, messages: list[Message]) -> None:
        try:
            return self._use(self._idle.pop(), messages)
        except (Abort, JobTimeout):
            raise
        except Exception:
            # There was none, or the broker may have closed it for being idle.
            return self._use(self._connect(), messages)

    def _use(self, broker: Broker, messages: list[Message]) -> None:
        try:
            broker.send(messages)
        except BaseException:
            with suppress(Exception):
                broker.close()
            raise
        self._idle.append(broker)

    def _connect(self) -> Broker:
        if self._broker is None:
            extra, adapter = ADAPTERS[self._address.scheme]
            try:
                self._broker = import_string(f"django_pgjobs.topics.brokers.{extra}.{adapter}")
            except ModuleNotFoundError as error:
                raise BrokerError(f"{error}. Install django-pgjobs[{extra}].") from None
        return self._broker(self._address.url, self._to)
