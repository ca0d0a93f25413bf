"""Events a second through topics of other shapes. Target: ten times the size is read at about the same rate.

One worker process reads each backlog, timed from when it makes its subscriptions until their last move. The
shapes share a cluster, each with a queue of its own. `SHAPES=shards,redis` runs those with such a name.
"""

import asyncio
import os
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from asgiref.sync import async_to_sync
from django.db import connection

from benchmarks.harness import Case, Figures, Trial, check, scalar
from benchmarks.harness.starts import slots
from benchmarks.harness.system import chunks
from benchmarks.project.work import payload
from benchmarks.workloads._topics import ONE_WORKER
from benchmarks.workloads.shapes import DJANGO_SETTINGS  # noqa: F401
from django_pgjobs import Event, Topic, job
from scripts.brokers import RabbitMQServer, RedisServer

Shape = Callable[[Trial], float]

TEXT = random.Random(1).randbytes(50_000).hex()
counting = threading.Lock()


def count(events: list[Event]) -> None:
    with counting:
        slots()[0] += len(events)


def fail_on_some(events: list[Event]) -> None:
    if any(event.payload["n"] % 100 == 50 for event in events):
        raise ValueError("A bad event.")
    count(events)


async def count_later(events: list[Event]) -> None:
    await asyncio.sleep(0)
    count(events)


@job(queue="async")
async def count_one(n: int, email: str) -> None:
    slots()[0] += 1


def subscribed(
    name: str, handler: Callable[[list[Event]], None] = count, topics: int = 1, **options
) -> list[Topic]:
    made = [Topic(f"{name} {n}") for n in range(topics)]
    for topic in made:
        topic.subscribe("reader", queue=name, **options)(handler)
    return made


def read(queue: str, events: int, handled: int | None = None) -> float:
    slots()[0] = 0
    subprocess.run([*ONE_WORKER, "--burst", "--queues", queue], check=True)
    check(
        slots()[0] == (events if handled is None else handled), f"{queue}: {slots()[0]} events were handled."
    )
    return events / scalar(f"""
        SELECT date_part('epoch', greatest(
            max(pos.created_at), (SELECT max(finished_at) FROM pgjobs_archive)) - min(pos.created_at))
        FROM pgjobs_position pos, pgjobs_subscription sub WHERE sub.id = subscription_id AND queue = '{queue}'
    """)


def fill(topics: list[Topic], events: int) -> None:
    """Several topics take turns, 50 events at a time."""
    for turn, numbers in enumerate(chunks(range(events), events if len(topics) == 1 else 50)):
        topics[turn % len(topics)].publish_many(map(payload, numbers), key=lambda given: given["n"] % 1000)


def backlog(name: str, size: int, **options) -> Shape:
    topics = subscribed(name, **options)

    def measure(trial: Trial) -> float:
        fill(topics, events := trial.size(size))
        bad = len(range(50, events, 100)) if options.get("handler") is fail_on_some else 0
        return read(name, events, events - bad)

    return measure


def live(name: str, size: int, **options) -> Shape:
    """Each event is published when the one before has arrived."""
    topics = subscribed(name, **options)

    def measure(trial: Trial) -> float:
        slots()[0], began = 0, 0.0
        with trial.process(*ONE_WORKER, "--queues", name):
            for n in range(trial.size(size) + 1):
                topics[n % len(topics)].publish(payload(n), key=n)
                trial.wait_until(lambda n=n: slots()[0] > n, "an event", interval=0.0005)
                began = began or time.monotonic()
            return n / (time.monotonic() - began)

    return measure


def timed(publish: Callable[[range], object], size: int) -> Shape:
    def measure(trial: Trial) -> float:
        numbers, before = range(trial.size(size)), scalar("SELECT count(*) FROM pgjobs_event")
        began = time.monotonic()
        publish(numbers)
        took = time.monotonic() - began
        check(scalar("SELECT count(*) FROM pgjobs_event") == before + len(numbers), "Events are missing.")
        return len(numbers) / took

    return measure


[unread], [large] = subscribed("unread"), subscribed("large")
fanned = Topic("async")
fanned.fan_out(count_one)


def singly(numbers: Iterable[int]) -> None:
    for n in numbers:
        unread.publish(payload(n))


async def awaited(numbers: range) -> None:
    for n in numbers:
        await unread.apublish(payload(n))


def singly_by_sql(numbers: range) -> None:
    for n in numbers:
        connection.connection.execute("SELECT pgjobs_publish('sql', %s)", [f'{{"n": {n}}}'])


def together_by_sql(numbers: range) -> None:
    call = "pgjobs_publish('sql', json_build_object('n', n))"
    scalar(f"SELECT count({call}) FROM generate_series(1, {len(numbers)}) n")


def read_large(trial: Trial) -> float:
    return read("large", scalar(f"SELECT count(*) FROM pgjobs_event WHERE topic = '{large.name}'"))


def fan_out(trial: Trial) -> float:
    fill([fanned], events := trial.size(30_000))
    return read("async", events)


def relay(name: str, kind: type[RedisServer | RabbitMQServer], size: int) -> Shape:
    topic = Topic(name)
    if url := os.environ.get(f"BENCH_URL_{name}"):
        topic.relay("out", url, queue=name, start="earliest")

    def measure(trial: Trial) -> float:
        fill([topic], events := trial.size(size))
        with tempfile.TemporaryDirectory() as folder, (server := kind(Path(folder))).running():
            os.environ[f"BENCH_URL_{name}"] = server.url
            rate = read(name, events, handled=0)
        check(
            not scalar(f"SELECT sum(unread) FROM pgjobs_lag(NULL, 1) WHERE queue = '{name}'"),
            "Events are unsent.",
        )
        return rate

    return measure


SHAPES = {
    "publish()": timed(singly, 1500),
    "apublish()": timed(lambda numbers: asyncio.run(awaited(numbers)), 1500),
    "SQL, one a statement": timed(singly_by_sql, 1500),
    "SQL, all in one statement": timed(together_by_sql, 20_000),
    "100 kB, published": timed(lambda ns: large.publish_many({"n": n, "text": TEXT} for n in ns), 1000),
    "100 kB, read": read_large,
    "batches of 1,000": backlog("plain", 200_000),
    "one at a time": backlog("single", 1500, batch_size=1),
    "1 in 100 fails": backlog("failing", 5000, handler=fail_on_some),
    "handler in async_to_sync": backlog(
        "awaiting", 100_000, handler=lambda events: async_to_sync(count_later)(events)
    ),
    "fan-out to an async job": fan_out,
    "8 shards": backlog("some shards", 100_000, shards=8),
    "64 shards": backlog("shards", 60_000, shards=64),
    "200 topics": backlog("topics", 30_000, topics=200, batch_size=100),
    "200 topics, 10 times as many": backlog("more topics", 300_000, topics=200, batch_size=100),
    "live": live("live", 200),
    "live, 64 shards": live("live shards", 100, shards=64),
    "live, 200 topics": live("live topics", 100, topics=200),
    "relay to Redis": relay("redis", RedisServer, 30_000),
    "relay to RabbitMQ": relay("rabbitmq", RabbitMQServer, 10_000),
}


def shapes(trial: Trial) -> Figures:
    chosen = os.environ.get("SHAPES", "").lower().split(",")
    return {name: shape(trial) for name, shape in SHAPES.items() if any(c in name.lower() for c in chosen)}


CASES = {"events/s": Case(shapes)}
