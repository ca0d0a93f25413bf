"""Redis Streams, through redis-py."""

from collections.abc import Sequence
from typing import Any

import redis

from django_pgjobs.topics.brokers import PATIENCE
from django_pgjobs.topics.events import Message


class RedisStream:
    def __init__(self, url: str, to: str) -> None:
        self._client: Any = redis.Redis.from_url(
            url, socket_timeout=PATIENCE, socket_connect_timeout=PATIENCE
        )
        self._stream = to

    def send(self, messages: Sequence[Message]) -> None:
        # As one transaction, so that a server which is short of memory cannot take only the later ones.
        with self._client.pipeline(transaction=True) as pipeline:
            for message in messages:
                pipeline.xadd(self._stream, {**message.headers, "payload": message.body})
            pipeline.execute()

    def close(self) -> None:
        self._client.close()
