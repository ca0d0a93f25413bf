"""139 events a second into idle workers, from before the publish to the handler. Target: p99 under 10 ms."""

import time

from django.db import transaction

from benchmarks.harness import Case, Figures, Trial, percentile, stamp
from benchmarks.project.work import payload
from benchmarks.workloads._topics import topic
from benchmarks.workloads.latency import RATE, SECONDS
from django_pgjobs import Event

WARM_UP = 200


@topic.subscribe("stamps")
def stamps(events: list[Event]) -> None:
    for event in events:
        stamp(event.payload["n"])


def latency(trial: Trial) -> Figures:
    sent, numbers = {}, range(1, WARM_UP + trial.size(RATE * SECONDS))
    with trial.workers():
        topic.publish(payload(0))
        trial.wait_started(range(1))
        began = time.monotonic()
        for n in numbers:
            time.sleep(max(0, began + n / RATE - time.monotonic()))
            sent[n] = time.monotonic()
            with transaction.atomic():
                topic.publish(payload(n))
        trial.wait_started(numbers)
    delays = [(trial.starts[n] - sent[n]) * 1000 for n in numbers if n >= WARM_UP]
    return {"p50 ms": percentile(delays, 50), "p99 ms": percentile(delays, 99)}


CASES = {"pgjobs": Case(latency)}
