"""Brokers on loopback ports. Each has a `url`, and reads back what a queue holds as (headers, body)."""

import importlib.util
import sys
from contextlib import ExitStack, contextmanager

from scripts.brokers import HOST, IN_URL, PASSWORD, RabbitMQServer, RedisServer, serving
from scripts.postgres import free_port
from tests.topics.support import need


def client(name):
    need(importlib.util.find_spec(name), name)
    return importlib.import_module(name)


class Redis(RedisServer):
    def __init__(self, folder):
        super().__init__(folder)
        self._redis = client("redis")
        need(self.program, "redis-server")

    def read(self, name):
        with self._redis.Redis.from_url(self.url, decode_responses=True) as server:
            return [(fields, fields.pop("payload")) for _, fields in server.xrange(name)]


class RabbitMQ(RabbitMQServer):
    def __init__(self, folder):
        super().__init__(folder)
        self._amqp = client("amqp")
        need(self.program, "rabbitmq-server")

    def read(self, name):
        with self.connect() as connection:
            channel = connection.channel()
            got = iter(lambda: channel.basic_get(name, no_ack=True), None)
            return [(message.headers, message.body.decode()) for message in got]

    def connect(self):
        return self._amqp.Connection(f"{HOST}:{self.port}", "relay", PASSWORD)


class SQS:
    def __init__(self, folder):
        self._boto3, self._port = client("boto3"), free_port()
        need(importlib.util.find_spec("moto"), "moto")
        self.url = f"sqs://testing:{IN_URL}@{HOST}:{self._port}?region=eu-west-1"

    @contextmanager
    def running(self):
        with serving(self._port, sys.executable, "-m", "moto.server", "-H", HOST, "-p", self._port):
            self._client = self._boto3.client(
                "sqs",
                region_name="eu-west-1",
                endpoint_url=f"http://{HOST}:{self._port}",
                aws_access_key_id="testing",
                aws_secret_access_key=PASSWORD,
            )
            self._client.create_queue(QueueName="out.fifo", Attributes={"FifoQueue": "true"})
            yield
            self._client.close()

    def read(self, name):
        queue, messages = {"QueueUrl": self._client.get_queue_url(QueueName=name)["QueueUrl"]}, []
        wanted = {"MaxNumberOfMessages": 10, "MessageAttributeNames": ["All"]}
        while some := self._client.receive_message(**queue, **wanted).get("Messages"):
            for message in some:
                self._client.delete_message(**queue, ReceiptHandle=message["ReceiptHandle"])
                headers = {key: value["StringValue"] for key, value in message["MessageAttributes"].items()}
                messages.append((headers, message["Body"]))
        return messages


class Kafka:
    """librdkafka's mock cluster, which speaks the protocol on a loopback port while its owner lives."""

    def __init__(self, folder):
        self._kafka = client("confluent_kafka")

    @contextmanager
    def running(self):
        owner = self._kafka.Producer({"test.mock.num.brokers": 1})
        [broker] = owner.list_topics(timeout=30).brokers.values()
        self._address = f"{broker.host}:{broker.port}"
        self.url = f"kafka://{self._address}"
        yield
        del owner

    def read(self, name):
        kafka, messages = self._kafka, []
        settings = {"bootstrap.servers": self._address, "group.id": "test", "enable.partition.eof": True}
        with ExitStack() as stack:
            consumer = kafka.Consumer(settings | {"enable.auto.commit": False})
            stack.callback(consumer.close)
            unfinished = set(consumer.list_topics(name, timeout=30).topics[name].partitions)
            consumer.assign([kafka.TopicPartition(name, n, kafka.OFFSET_BEGINNING) for n in unfinished])
            while unfinished:
                if (message := consumer.poll(30)).error():
                    unfinished.discard(message.partition())
                else:
                    headers = {key: value.decode() for key, value in message.headers()}
                    messages.append((headers, message.value().decode()))
        return messages
