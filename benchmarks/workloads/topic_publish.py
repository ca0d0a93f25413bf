"""Publishing. Targets: in bulk, 0.8 of a bare insert; one at a time, no dearer with 20 subscribers than 1.

The bare insert encodes the same payloads unchecked, and puts them in the same table 10,000 to a statement.
The sides of each ratio take turns, and their medians are compared.
"""

import statistics
import time
from collections.abc import Callable

import msgspec
from django.db import connection, transaction

from benchmarks.harness import Case, Figures, Trial, check, scalar
from benchmarks.harness.system import chunks
from benchmarks.project.work import payload
from benchmarks.workloads._topics import publish
from django_pgjobs import Topic

narrow, wide = Topic("narrow"), Topic("wide")
narrow.subscribe("only")(len)
for number in range(20):
    wide.subscribe(f"subscriber-{number}")(len)

INSERT = r"""
    INSERT INTO pgjobs_event (topic, type, epoch, bytes, payload)
    SELECT 'bench', 'created', 1, 0, line::json FROM string_to_table(%s, E'\n') line
"""


def bare_insert(numbers: range) -> None:
    with transaction.atomic(), connection.cursor() as cursor:
        for some in chunks(numbers, 10_000):
            cursor.execute(INSERT, [b"\n".join(map(msgspec.json.encode, map(payload, some))).decode()])


def publish_one(topic: Topic) -> None:
    with transaction.atomic():
        topic.publish(payload(0), type="created")


def medians(rounds: int, *sides: Callable[[], None]) -> list[float]:
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, taken in zip(sides, times, strict=True):
            began = time.perf_counter()
            side()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken) for taken in times]


def publishing(trial: Trial) -> Figures:
    numbers, singles = range(trial.size(100_000)), trial.size(2000)
    one, twenty = medians(singles, lambda: publish_one(narrow), lambda: publish_one(wide))
    ours, bare = medians(5, lambda: publish(numbers), lambda: bare_insert(numbers))
    check(
        scalar("SELECT count(*) FROM pgjobs_event") == 10 * len(numbers) + 2 * singles, "Events are missing."
    )
    return {
        "bulk, events/s": len(numbers) / ours,
        "bare insert, events/s": len(numbers) / bare,
        "÷ bare insert": bare / ours,
        "1 subscriber, µs": one * 1e6,
        "20 subscribers, µs": twenty * 1e6,
    }


CASES = {"pgjobs": Case(publishing)}
