"""RabbitMQ, through py-amqp."""

from collections.abc import Sequence
from typing import NoReturn
from urllib.parse import parse_qsl, unquote, urlsplit

import amqp

from django_pgjobs.exceptions import Abort
from django_pgjobs.topics.brokers import PATIENCE, BrokerError
from django_pgjobs.topics.events import Message

PERSISTENT = 2


class RabbitMQ:
    """`to` is a queue; or a routing key, if the URL has `?exchange=`."""

    def __init__(self, url: str, to: str) -> None:
        parts = urlsplit(url)
        options, secure = dict(parse_qsl(parts.query)), parts.scheme == "amqps"
        self._exchange, self._to = options.get("exchange", ""), to
        # Without a context of its own, the client would verify nothing.
        tls = {
            "context": {"check_hostname": True, "cafile": options.get("cafile")},
            "server_hostname": parts.hostname,
        }
        host = parts.netloc.rpartition("@")[2] or "localhost"
        self._connection = amqp.Connection(
            f"{host}:5671" if secure and parts.port is None else host,
            userid=unquote(parts.username or "guest"),
            password=unquote(parts.password or "guest"),
            virtual_host=unquote(parts.path[1:]) or "/",
            ssl=secure and tls,
            connect_timeout=PATIENCE,
            read_timeout=PATIENCE,
            write_timeout=PATIENCE,
        )
        self._connection.connect()
        if not self._exchange:
            self._declare_queue()
        self._sent = 0
        self._unconfirmed: set[int] = set()
        self._channel = self._connection.channel()
        self._channel.events["basic_ack"].add(self._on_ack)
        self._channel.events["basic_nack"].add(self._on_nack)
        self._channel.confirm_select()

    def _declare_queue(self) -> None:
        """One that exists keeps its own arguments."""
        try:
            self._connection.channel().queue_declare(self._to, passive=True)
        except amqp.NotFound:
            self._connection.channel().queue_declare(self._to, durable=True, auto_delete=False)

    def send(self, messages: Sequence[Message]) -> None:
        """The client raises for a message that no queue takes."""
        try:
            for message in messages:
                self._sent += 1
                self._unconfirmed.add(self._sent)
                outgoing = amqp.Message(
                    message.body,
                    content_type="application/json",
                    delivery_mode=PERSISTENT,
                    message_id=str(message.id),
                    application_headers=message.headers,
                )
                self._channel.basic_publish(
                    outgoing, self._exchange, self._to, mandatory=True, timeout=PATIENCE
                )
            while self._unconfirmed:
                self._connection.drain_events(timeout=PATIENCE)
        except amqp.PreconditionFailed as error:
            if "message size" in str(error):
                raise Abort(str(error)) from None
            raise

    def _on_ack(self, tag: int, and_earlier: bool) -> None:
        self._unconfirmed -= {sent for sent in self._unconfirmed if sent <= tag} if and_earlier else {tag}

    def _on_nack(self, tag: int, and_earlier: bool) -> NoReturn:
        raise BrokerError("The broker refused a message. Its queue may be full.")

    def close(self) -> None:
        """Without a goodbye, which a broken connection would never answer."""
        self._connection.collect()
