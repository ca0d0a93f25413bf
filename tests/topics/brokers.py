"""Brokers on loopback ports. Each has a `url`, and reads back what a queue holds as (headers, body)."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from scripts.postgres import free_port
from tests.support import until
from tests.topics.support import need

HOST = "127.0.0.1"
PASSWORD = "hunter2/secret"
IN_URL = "hunter2%2Fsecret"


def client(name):
    need(importlib.util.find_spec(name), name)
    return importlib.import_module(name)


@contextmanager
def serving(port, *command, env=None):
    def is_up():
        assert process.poll() is None, f"{command} has exited"
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    process = subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), start_new_session=True)
    try:
        until(is_up, timeout=100)
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Redis:
    def __init__(self, folder):
        self._redis, self._folder, self._port = client("redis"), folder, free_port()
        self._program = need(shutil.which("redis-server"), "redis-server")
        self.url = f"redis://:{IN_URL}@{HOST}:{self._port}/0"

    def running(self):
        options = ["--bind", HOST, "--port", self._port, "--dir", self._folder, "--requirepass", PASSWORD]
        return serving(self._port, self._program, *options)

    def read(self, name):
        with self._redis.Redis.from_url(self.url, decode_responses=True) as server:
            return [(fields, fields.pop("payload")) for _, fields in server.xrange(name)]


class RabbitMQ:
    def __init__(self, folder):
        self._amqp, self._folder, self._port = client("amqp"), folder, free_port()
        # The one on Debian's PATH is a wrapper that changes user.
        found = shutil.which("rabbitmq-server", path=f"/usr/lib/rabbitmq/bin:{os.environ['PATH']}")
        self._program = need(found, "rabbitmq-server")
        self.url = f"amqp://relay:{IN_URL}@{HOST}:{self._port}/%2F"

    @contextmanager
    def running(self):
        folder, names = self._folder, free_port()
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{self._port}\ndistribution.listener.interface = {HOST}\n"
            f"default_user = relay\ndefault_pass = {PASSWORD}\nmax_message_size = 1000000\n"
        )
        env = {
            "HOME": folder,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": names,
            "RABBITMQ_NODENAME": "relay@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder / "log",
        }
        env = {name: str(value) for name, value in env.items()}
        # Left to itself, Erlang would start a name server that outlives the tests.
        with serving(names, "epmd", env=env), serving(self._port, self._program, env=env):
            yield

    def read(self, name):
        with self.connect() as connection:
            channel = connection.channel()
            got = iter(lambda: channel.basic_get(name, no_ack=True), None)
            return [(message.headers, message.body.decode()) for message in got]

    def connect(self):
        return self._amqp.Connection(f"{HOST}:{self._port}", "relay", PASSWORD)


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
