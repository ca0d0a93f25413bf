"""Kafka, through confluent-kafka."""

import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from confluent_kafka import KafkaError, KafkaException, Producer

from django_pgjobs.exceptions import Abort
from django_pgjobs.topics.brokers import PATIENCE, BrokerError
from django_pgjobs.topics.events import Message


class Kafka:
    """`kafka://[user:password@]host:port[,host:port]`, with librdkafka's settings as its query."""

    def __init__(self, url: str, to: str) -> None:
        parts = urlsplit(url)
        settings: dict[str, Any] = {
            "bootstrap.servers": parts.netloc.rpartition("@")[2],
            # Every replica confirms, and a retry neither doubles nor reorders.
            "enable.idempotence": True,
            "message.timeout.ms": PATIENCE * 1000,
            # The Java client's, so that a key lands in the same partition from either.
            "partitioner": "murmur2_random",
            # The client's own log lines can name the user. Its last error is reported with the batch's.
            "logger": logging.Logger("librdkafka", logging.CRITICAL + 1),
            "error_cb": lambda error: setattr(self, "_last_error", error.str()),
        }
        if parts.username:
            settings["security.protocol"], settings["sasl.mechanisms"] = "SASL_SSL", "PLAIN"
            settings["sasl.username"] = unquote(parts.username)
            settings["sasl.password"] = unquote(parts.password or "")
        self._topic, self._last_error = to, ""
        self._producer: Any = Producer(settings | dict(parse_qsl(parts.query)))

    def send(self, messages: Sequence[Message]) -> None:
        reports: list[Any] = []
        try:
            for message in messages:
                self._producer.produce(
                    self._topic,
                    message.body,
                    message.key,
                    headers=message.headers,
                    on_delivery=lambda error, _: reports.append(error),
                )
        except KafkaException as error:
            reports.append(error.args[0])
        # In steps, so that a timeout can interrupt it.
        while self._producer.flush(1):
            pass
        if (failure := next((report for report in reports if report is not None), None)) is not None:
            kind = Abort if failure.code() == KafkaError.MSG_SIZE_TOO_LARGE else BrokerError
            raise kind(f"{failure.str()}. {self._last_error}".strip())

    def close(self) -> None:
        self._producer.purge()
        self._producer.flush(1)
