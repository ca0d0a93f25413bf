"""RabbitMQ, through pika."""

from collections.abc import Sequence
from urllib.parse import parse_qsl, urlencode, urlsplit

import pika
from pika.exceptions import ChannelClosedByBroker

from django_pgjobs.exceptions import Abort
from django_pgjobs.topics.brokers import PATIENCE, BrokerError
from django_pgjobs.topics.events import Message

NOT_FOUND = 404


class RabbitMQ:
    """`to` is a queue; or a routing key, if the URL has `?exchange=`."""

    def __init__(self, url: str, to: str) -> None:
        parts = urlsplit(url)
        options = {"blocked_connection_timeout": str(PATIENCE), **dict(parse_qsl(parts.query))}
        self._exchange, self._to = options.pop("exchange", ""), to
        self._returned: list[str] = []
        self._connection = pika.BlockingConnection(
            pika.URLParameters(parts._replace(query=urlencode(options)).geturl())
        )
        if not self._exchange:
            self._declare_queue()
        self._channel = self._connection.channel()
        self._channel.add_on_return_callback(
            lambda _, method, *rest: self._returned.append(method.reply_text)
        )
        # pika waits for publisher confirms one by one. A transaction confirms a batch in one round trip.
        self._channel.tx_select()

    def _declare_queue(self) -> None:
        """One that exists keeps its own arguments."""
        try:
            self._connection.channel().queue_declare(self._to, passive=True)
        except ChannelClosedByBroker as error:
            if error.reply_code != NOT_FOUND:
                raise
            self._connection.channel().queue_declare(self._to, durable=True)

    def send(self, messages: Sequence[Message]) -> None:
        try:
            for message in messages:
                properties = pika.BasicProperties(
                    content_type="application/json",
                    delivery_mode=pika.DeliveryMode.Persistent,
                    message_id=str(message.id),
                    headers=message.headers,
                )
                self._channel.basic_publish(
                    self._exchange, self._to, message.body, properties, mandatory=True
                )
            self._channel.tx_commit()
        except ChannelClosedByBroker as error:
            if "message size" in error.reply_text:
                raise Abort(error.reply_text) from None
            raise
        self._connection.process_data_events()
        if self._returned:
            raise BrokerError(f"No queue took a message: {self._returned[0]}")

    def close(self) -> None:
        self._connection.close()
