"""What a relay asks of a broker. Each adapter imports its client, so it is imported only when used."""

from collections.abc import Sequence
from typing import Protocol

from django_pgjobs.topics.events import Message

# By the URL's scheme: the module, which is also the name of the extra, and the class.
ADAPTERS = {
    "redis": ("redis", "RedisStream"),
    "rediss": ("redis", "RedisStream"),
    "amqp": ("rabbitmq", "RabbitMQ"),
    "amqps": ("rabbitmq", "RabbitMQ"),
    "sqs": ("sqs", "SQS"),
    "kafka": ("kafka", "Kafka"),
}

# How long an adapter waits for an answer.
PATIENCE = 15


class BrokerError(Exception):
    """The broker has not confirmed a batch. The relay pauses, then sends it again."""


class Broker(Protocol):
    """Made from `(url, to)`, used by one thread at a time, and closed after any error."""

    def send(self, messages: Sequence[Message]) -> None:
        """Return once the broker has confirmed them all. Raise `Abort` if it will never take one of them."""

    def close(self) -> None: ...
