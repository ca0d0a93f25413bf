"""Thirty minutes of jobs, retries, rules, a schedule and a topic; an old snapshot in the middle ten.

The producer keeps a fixed pace, so a queue that slows down shows as latency. Retention is one minute.
"""

import itertools
import time
from array import array
from contextlib import ExitStack

import psutil
from django.db import transaction

from benchmarks.harness import Case, Figures, Trial, check, percentile, stamp
from benchmarks.harness.system import scalar
from benchmarks.project.models import Row
from benchmarks.workloads._live import open_transaction
from django_pgjobs import Concurrency, Event, Ordered, Rate, Topic, Unique, enqueue_many, job

DJANGO_SETTINGS = {
    "PGJOBS": {"ARCHIVE_RETENTION": 60, "EVENT_RETENTION": 60},
    "LOGGING": {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"none": {"class": "logging.NullHandler"}},
        "loggers": {"django_pgjobs.jobs": {"handlers": ["none"], "propagate": False}},
    },
}
SECONDS = 1800
TICK = 0.1
EVENTS_PER_TICK = 100

topic = Topic("soak")


@job
def plain(n: int) -> None:
    stamp(n)


@job(takes_context=True, backoff=0)
def fails_once(context, n: int) -> None:
    if context.attempt == 1:
        raise ValueError(n)
    stamp(n)


@job(atomic=True)
def writes(n: int) -> None:
    Row.objects.create(n=n, email="")
    stamp(n)


@job(rules=[Concurrency(2, key=lambda n: n % 7), Rate(500, per=1)])
def limited(n: int) -> None:
    stamp(n)


@job(rules=[Ordered(key=lambda n: n % 3), Unique()])
def ordered(n: int) -> None:
    stamp(n)


@job
def scheduled() -> None:
    Row.objects.create(n=-1, email="")


@topic.subscribe("reader")
def read(events: list[Event]) -> None:
    for event in events:
        stamp(event.payload)


scheduled.schedule(every=5)

JOBS_PER_TICK = [plain] * 200 + [fails_once] * 10 + [writes] * 5 + [limited] * 5 + [ordered] * 2
PER_TICK = len(JOBS_PER_TICK) + EVENTS_PER_TICK


def produce(tick: int) -> None:
    numbers = itertools.count(tick * PER_TICK)
    with transaction.atomic():
        enqueue_many(kind.prepare(next(numbers)) for kind in JOBS_PER_TICK)
        topic.publish_many(itertools.islice(numbers, EVENTS_PER_TICK))


def sample(supervisor: int) -> dict[str, float]:
    family = psutil.Process(supervisor).children(recursive=True)
    tables = (
        "SELECT sum(pg_total_relation_size(oid)) / 1e6 FROM pg_class WHERE relkind = 'r' AND relname ~ '{}'"
    )
    return {
        # Without mapped files, among which are the harness's own start times.
        "memory, MB": sum((used := p.memory_info()).rss - used.shared for p in family) / 1e6,
        "connections": scalar(
            "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
        ),
        "job table, MB": float(scalar(tables.format("^pgjobs_job$"))),
        "all tables, MB": float(scalar(tables.format("^pgjobs_"))),
    }


def soak(trial: Trial) -> Figures:
    third = trial.size(round(SECONDS / TICK / 3))
    sent_at, samples = array("d"), []
    with trial.workers() as (worker,), ExitStack() as snapshot:
        trial.wait_until(lambda: scalar("SELECT count(*) FROM pgjobs_worker"), "the worker")
        began = time.monotonic()
        for tick in range(3 * third):
            if tick == third:
                snapshot.enter_context(open_transaction(trial))
            time.sleep(max(0, began + tick * TICK - time.monotonic()))
            sent_at.append(time.monotonic())
            produce(tick)
            if (tick + 1) % third == 0:
                samples.append(sample(worker.pid))
                snapshot.close()
        trial.wait_started(range(3 * third * PER_TICK))
        trial.wait_until(lambda: not trial.system.unfinished(), "the last outcomes to be recorded")

    written = Row.objects.filter(n__gte=0)
    expected = 3 * third * JOBS_PER_TICK.count(writes)
    check(
        written.count() == written.values("n").distinct().count() == expected, "A write is lost or doubled."
    )
    check(not scalar("SELECT count(*) FROM pgjobs_dead"), "A job is dead.")
    check(abs(Row.objects.filter(n=-1).count() - 3 * third * TICK / 5) <= 2, "The schedule missed its pace.")

    figures: Figures = {"jobs and events": 3 * third * PER_TICK}
    for part, name in enumerate(["before", "during", "after"]):
        numbers = range(part * third * PER_TICK, (part + 1) * third * PER_TICK)
        waits = [trial.starts[n] - sent_at[n // PER_TICK] for n in numbers]
        last = max(trial.starts[numbers.start : numbers.stop])
        measured = {
            "per second": len(numbers) / (last - sent_at[part * third]),
            "p50 ms": percentile(waits, 50) * 1000,
            "p99 ms": percentile(waits, 99) * 1000,
            **samples[part],
        }
        figures |= {f"{name}: {heading}": value for heading, value in measured.items()}
    return figures


CASES = {"pgjobs": Case(soak)}
