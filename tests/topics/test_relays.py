import json
import traceback

import pytest
from django.utils import timezone

from django_pgjobs import Event, InvalidJob, Topic
from django_pgjobs.models import DeadJob
from django_pgjobs.topics.brokers import BrokerError
from django_pgjobs.topics.subscribers import all_subscribers
from tests.support import until
from tests.topics import brokers
from tests.topics.support import declaring, sql, state

topic = Topic("t")


@pytest.fixture(autouse=True)
def no_instance_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def relaying(url, **options):
    return declaring({"out": {"url": url, "start": "earliest", "backoff": 0.05, **options}})


@pytest.mark.parametrize("kind", [brokers.Redis, brokers.RabbitMQ, brokers.SQS, brokers.Kafka])
def test_events_reach_the_broker_in_order_and_only_an_oversized_one_dies(burst, tmp_path, kind):
    broker = kind(tmp_path)
    payloads = [{"n": n, "text": "é\n"} for n in range(25)]
    ids = topic.publish_many(payloads, type="créé", key="k é")
    with broker.running():
        code = relaying(broker.url, to="out.fifo")
        output = burst(**code)
        messages = broker.read("out.fifo")
        assert [(int(headers["id"]), json.loads(body)) for headers, body in messages] == list(
            zip(ids, payloads, strict=True)
        )
        assert {(headers["type"], headers["key"]) for headers, _ in messages} == {("créé", "k é")}

        if kind is not brokers.Redis:
            oversized, after = topic.publish_many(["x" * 1_500_000, "after"])
            output += burst(**code)
            assert DeadJob.objects.get().kwargs["id"] == oversized
            assert str(after) in {headers["id"] for headers, _ in broker.read("out.fifo")}
    assert state("out").unread == 0
    assert "hunter2" not in output


def test_an_outage_pauses_the_relay_and_kills_nothing(start_worker, burst, tmp_path):
    broker = brokers.Redis(tmp_path)
    ids = topic.publish_many(range(3))
    burst(**relaying(broker.url, backoff=2))
    worker = start_worker(**relaying(broker.url))
    until(lambda: sql("SELECT max(failures) > 10 FROM pgjobs_position")[0][0])
    assert (state("out").unread, DeadJob.objects.count()) == (3, 0)
    assert "ConnectionError" in state("out").error
    # The second time, the relay's idle connection is dead.
    for _ in range(2):
        with broker.running():
            ids.append(topic.publish(0))
            until(lambda: not state("out").unread)
            assert [int(headers["id"]) for headers, _ in broker.read("t")] == ids
            ids.clear()
    assert state("out").error == ""
    assert "hunter2" not in worker.output


def test_rabbitmq_confirms_nothing_that_no_queue_has_taken(tmp_path):
    broker = brokers.RabbitMQ(tmp_path)
    topic.relay("out", f"{broker.url}?exchange=amq.direct", to="route")
    [relay], event = all_subscribers(), Event(1, "", None, 0, timezone.now())
    with broker.running(), broker.connect() as connection:
        with pytest.raises(BrokerError, match="NO_ROUTE"):
            relay.handle([event], "default")
        channel = connection.channel()
        channel.queue_declare("small", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
        channel.queue_bind("small", "amq.direct", "route")
        with pytest.raises(BrokerError, match="may be full"):
            relay.handle([event] * 3, "default")


class Indiscreet:
    def __init__(self, url, to):
        raise OSError(f"Cannot reach {url} with {brokers.PASSWORD!r}")


def test_credentials_stay_out_of_errors():
    topic.relay("out", f"own://me:{brokers.IN_URL}@host?api_token=hunter2-too", broker=Indiscreet)
    [relay] = all_subscribers()
    with pytest.raises(BrokerError, match="Cannot reach") as caught:
        relay.handle([], "default")
    with_variables = traceback.TracebackException.from_exception(caught.value, capture_locals=True)
    assert "hunter2" not in "".join([*with_variables.format()][2:])
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("reddis://:hunter2@host", "Did you mean 'redis'"),
        ("redis://:hunter2/x@host", "percent-encode"),
        ("redis://:hunter2@[host", "must be a string such as"),
        (None, "must be a string such as"),
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url, message):
    with pytest.raises(InvalidJob, match=message) as caught:
        topic.relay("out", url)
    assert "hunter2" not in str(caught.value)
