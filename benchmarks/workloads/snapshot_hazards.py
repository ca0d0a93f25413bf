"""A million jobs from a live producer: with no old snapshot, with one, and with one and a further hazard."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial

from django.db import transaction
from django.utils import timezone

from benchmarks.harness import Case, Figures, Trial, check
from benchmarks.harness.starts import SLOTS
from benchmarks.project.work import payload
from benchmarks.systems.pgjobs import noop
from benchmarks.workloads._live import open_transaction, sustain
from django_pgjobs import enqueue_many

BASELINE = "no snapshot"

run_million = partial(sustain, seconds=10, jobs=1_000_000)


def locked_row(trial: Trial) -> Figures:
    lock_head = "SELECT FROM pgjobs_job ORDER BY id LIMIT 1 FOR UPDATE"
    return run_million(trial, open_transaction(trial, lock_head))


def past_due(trial: Trial) -> Figures:
    """One job in ten is due at a moment of the last minute: among the dead rows, or before them all."""
    chance = random.Random(1)

    def enqueue(numbers: range) -> None:
        late = noop.using(run_after=timezone.now() - timedelta(seconds=chance.uniform(0, 60)))
        enqueue_many((noop if n % 10 else late).prepare(**payload(n)) for n in numbers)

    return run_million(trial, open_transaction(trial), enqueue=enqueue)


def uncommitted_enqueue(trial: Trial) -> Figures:
    numbers = range(SLOTS - trial.size(500_000), SLOTS)

    @contextmanager
    def obstacle() -> Iterator[None]:
        # Another thread has another connection.
        with open_transaction(trial), ThreadPoolExecutor(1) as other:
            other.submit(transaction.set_autocommit, False).result()
            other.submit(trial.system.enqueue_many, "noop", numbers).result()
            trial.settle()
            yield
            other.submit(transaction.rollback).result()

    figures = run_million(trial, obstacle())
    check(not any(trial.starts[numbers.start :]), "A job ran although its transaction never committed.")
    return figures


CASES = {
    "no snapshot": Case(lambda trial: run_million(trial, nullcontext())),
    "old snapshot": Case(lambda trial: run_million(trial, open_transaction(trial))),
    "and a pending row locked": Case(locked_row),
    "and jobs arriving past due": Case(past_due),
    "and 500,000 jobs uncommitted": Case(uncommitted_enqueue),
}
