"""Amazon SQS, through boto3."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from django_pgjobs.exceptions import Abort
from django_pgjobs.topics.brokers import PATIENCE, BrokerError
from django_pgjobs.topics.events import Message

MOST_ENTRIES = 10
# Well within a request's limit. A larger message goes alone.
MOST_BYTES = 200_000


class SQS:
    """`sqs://[key:secret@][host:port][?region=...]`. boto3's configuration supplies the rest."""

    def __init__(self, url: str, to: str) -> None:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        endpoint = options.get("endpoint_url")
        if host := parts.netloc.rpartition("@")[2]:
            is_local = parts.hostname in {"localhost", "127.0.0.1", "::1"}
            endpoint = f"{'http' if is_local else 'https'}://{host}"
        self._client = boto3.session.Session().client(
            "sqs",
            region_name=options.get("region"),
            endpoint_url=endpoint,
            aws_access_key_id=unquote(parts.username or "") or None,
            aws_secret_access_key=unquote(parts.password or "") or None,
            config=Config(connect_timeout=PATIENCE, read_timeout=PATIENCE, retries={"total_max_attempts": 1}),
        )
        self._queue = to if "://" in to else self._client.get_queue_url(QueueName=to)["QueueUrl"]

    def send(self, messages: Sequence[Message]) -> None:
        for group in _requests(messages):
            try:
                reply = self._client.send_message_batch(
                    QueueUrl=self._queue, Entries=[self._entry(message) for message in group]
                )
                failure = next(iter(reply.get("Failed", ())), None)
            except ClientError as error:
                failure = error.response["Error"]
            if failure is not None:
                reason = f"{failure.get('Code')}: {failure.get('Message')}"
                signs = ("InvalidMessageContents", "BatchRequestTooLong", "must be shorter than")
                raise (Abort if any(sign in reason for sign in signs) else BrokerError)(reason)

    def _entry(self, message: Message) -> dict[str, Any]:
        entry = {
            "Id": str(message.id),
            "MessageBody": message.body.decode(),
            "MessageAttributes": {
                name: {"DataType": "String", "StringValue": value} for name, value in message.headers.items()
            },
        }
        if self._queue.endswith(".fifo"):
            # A group's name is limited to 128 ASCII characters, which a key is not.
            entry["MessageGroupId"] = hashlib.sha256((message.key or "").encode()).hexdigest()
            entry["MessageDeduplicationId"] = f"{message.id}-{message.published_at.timestamp()}"
        return entry

    def close(self) -> None:
        self._client.close()


def _requests(messages: Sequence[Message]) -> Iterator[list[Message]]:
    group: list[Message] = []
    size = 0
    for message in messages:
        if group and (len(group) == MOST_ENTRIES or size + len(message.body) > MOST_BYTES):
            yield group
            group, size = [], 0
        group.append(message)
        size += len(message.body)
    yield group
