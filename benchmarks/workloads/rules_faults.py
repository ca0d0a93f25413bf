"""Every rule on four worker processes, through 100 faults. Target: no breach of any kind.

Jobs write their own start and end times to a file. A trigger notes when each claim ended, because a run stops
counting once its claim is lost. Jobs also fail, snooze, time out, die and are retried, and are cancelled.
"""

import bisect
import itertools
import os
import random
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from django.db import connection, transaction

from benchmarks.faults import Faults
from benchmarks.harness import Case, Figures, Trial, check, scalar
from django_pgjobs import (
    Abort,
    Concurrency,
    Debounce,
    Ordered,
    Rate,
    Snooze,
    Throttle,
    Unique,
    enqueue_many,
    job,
)
from django_pgjobs.jobs import control
from django_pgjobs.models import ArchivedJob, DeadJob, Job

HEARTBEAT_TIMEOUT = 2
DJANGO_SETTINGS = {"PGJOBS": {"HEARTBEAT_TIMEOUT": HEARTBEAT_TIMEOUT}}
RATE, PER_KEY, IN_GROUP = 50, 2, 3
WINDOW = 0.5

NOTE_CLAIMS = """
    CREATE TABLE ended_claim (job bigint, began timestamptz, ended timestamptz);
    CREATE FUNCTION note_claim() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN INSERT INTO ended_claim VALUES (OLD.id, OLD.started_at, clock_timestamp()); RETURN NULL; END $$;
    CREATE TRIGGER note_claim AFTER UPDATE OF claim OR DELETE ON pgjobs_job
    FOR EACH ROW WHEN (OLD.claim IS NOT NULL) EXECUTE FUNCTION note_claim();
"""


def _job(kind: str, *rules, **options):
    def work(context, log: str, key: int) -> None:
        started = time.time()
        line = f"{kind} {key} {context.id} {os.getpid()} {started}"
        _append(log, f"{line} inf")
        try:
            fate = random.random()
            time.sleep(0.004 * random.random())
            for _ in range(100 if fate < 0.001 else 0):
                time.sleep(0.01)
            if fate < 0.03:
                raise ValueError("Planned")
            if fate < 0.06:
                raise Snooze(0.01)
            # An ordered job that is retried after its death runs out of order by design.
            if fate < 0.07 and kind == "limited":
                raise Abort("Planned")
        finally:
            _append(log, f"{line} {time.time()}")

    options |= {"max_attempts": 1000, "backoff": 0.01, "timeout": 0.5, "takes_context": True}
    return job(work, name=f"{__name__}.{kind}", rules=rules, **options)


def _append(log: str, line: str) -> None:
    with open(log, "a") as file:
        file.write(f"{line}\n")


limited = _job("limited", Concurrency(PER_KEY, key="{key}"))
ordered = _job("ordered", Ordered(key="{key}"))
rated = _job("rated", Rate(RATE, per=WINDOW, group="api"), Concurrency(IN_GROUP, group="pool"))
combined = _job(
    "combined", Ordered(key="{key}"), Rate(RATE, per=WINDOW, group="api"), Concurrency(IN_GROUP, group="pool")
)
child = _job("child", Concurrency(IN_GROUP, group="pool"), atomic=True)
unique = _job("unique", Unique(), Concurrency(1, key="{key}"))
exclusive = _job("exclusive", Unique(while_running=True))
debounced = _job("debounced", Debounce(0.05, max_wait=0.5))
throttled = _job("throttled", Throttle(0.5))


@dataclass
class Run:
    kind: str
    key: int
    id: int
    start: float
    end: float


class Load:
    """Enqueues rounds of jobs, and then judges how they ran."""

    def __init__(self, log: Path, seed: int) -> None:
        self.log, self.dice = str(log), random.Random(seed)
        self.ids: set[int] = set()
        self.parents: dict[int, list[int]] = {}
        # Each must be followed by a start of its key.
        self.requests: list[tuple[str, int, float]] = []
        with connection.cursor() as cursor:
            cursor.execute(NOTE_CLAIMS)

    def add(self, size: int) -> None:
        dice, log = self.dice, self.log
        mix = dice.choices([limited, ordered, rated, combined], [50, 42, 3, 2], k=size)
        handles = enqueue_many(
            (one.using(priority=1) if dice.random() < 0.1 else one).prepare(log, dice.randrange(12))
            for one in mix
        )
        self.ids |= {handle.id for handle in handles}
        for _ in range(size // 50):
            parents = dice.sample(handles, 3)
            self.parents[child.using(depends_on=parents).enqueue(log, 0).id] = [
                parent.id for parent in parents
            ]
            arguments = f"json_build_object('log', '{log}', 'key', {dice.randrange(12)})"
            self.ids.add(scalar(f"SELECT pgjobs_enqueue('{ordered.name}', {arguments})"))
        control.cancel([handle.id for handle in dice.sample(handles, size // 100)])
        self.retry_dead()
        barrier = threading.Barrier(2)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(self._merge, [[0, 1], [1, 0]], [barrier] * 2))

    def _merge(self, keys: list[int], barrier: threading.Barrier) -> None:
        """Two of these take the same keys in opposite orders. A deadlock would be raised here."""
        try:
            with transaction.atomic():
                for key in keys:
                    for merging in (unique, exclusive, debounced, throttled):
                        self.ids.add(merging.enqueue(self.log, key).id)
                    if key == keys[0]:
                        barrier.wait(60)
                self.requests += [
                    (kind, key, time.time()) for kind in ("unique", "debounced") for key in keys
                ]
        finally:
            connection.close()

    def retry_dead(self) -> None:
        control.revive(list(DeadJob.objects.values_list("id", flat=True)))

    def wait(self, patience: float) -> None:
        """Until every job has ended, or none has for `patience` seconds."""
        left, changed_at = None, time.monotonic()
        while left != 0 and time.monotonic() < changed_at + patience:
            time.sleep(0.2)
            self.retry_dead()
            now_left = scalar("SELECT (SELECT count(*) FROM pgjobs_job) + (SELECT count(*) FROM pgjobs_dead)")
            if now_left != left:
                left, changed_at = now_left, time.monotonic()

    def runs(self) -> list[Run]:
        """One for each claim under which a job started, cut off where the claim ended."""
        claims = defaultdict(list)
        with connection.cursor() as cursor:
            cursor.execute("SELECT job, began, ended FROM ended_claim ORDER BY began")
            for job_id, began, ended in cursor.fetchall():
                claims[job_id].append((began.timestamp(), ended.timestamp()))
        ends = dict(line.rsplit(" ", 1) for line in Path(self.log).read_text().splitlines())
        runs = {}
        for line, end in ends.items():
            kind, key, job_id, _, started = line.split()
            own, start = claims[int(job_id)], float(started)
            index = bisect.bisect(own, (start,)) - 1
            if own and start < own[index][1]:
                runs[job_id, index] = Run(kind, int(key), int(job_id), start, min(float(end), own[index][1]))
        return sorted(runs.values(), key=lambda run: run.start)

    def breaches(self, runs: list[Run]) -> dict[str, int]:
        by_key = defaultdict(list)
        for run in runs:
            by_key[run.kind, run.key].append(run)
        limits = {"limited": PER_KEY, "ordered": 1, "combined": 1, "unique": 1, "exclusive": 1}
        pool = [run for run in runs if run.kind in {"rated", "combined", "child"}]
        starts = [run.start for run in pool if run.kind != "child"]
        lines = [line for (kind, _), line in by_key.items() if kind in {"ordered", "combined"}]
        last_end = {run.id: run.end for run in runs}
        archived = Counter(ArchivedJob.objects.values_list("id", flat=True))
        return {
            "over a concurrency limit": _over(pool, IN_GROUP)
            + sum(_over(own, limits[kind]) for (kind, _), own in by_key.items() if kind in limits),
            "over the rate": sum(b - a < WINDOW for a, b in zip(starts, starts[RATE:], strict=False)),
            "out of order": sum(b.id < a.id for line in lines for a, b in itertools.pairwise(line)),
            "before a parent": sum(
                run.start < last_end.get(parent, float("inf"))
                for run in runs
                for parent in self.parents.get(run.id, ())
            ),
            "merged and never run": sum(
                not any(run.start > at for run in by_key[kind, key][-1:]) for kind, key, at in self.requests
            ),
            "left waiting": Job.objects.count(),
            "not archived once": sum(archived[job_id] != 1 for job_id in self.ids | self.parents.keys()),
        }


def _over(runs: Iterable[Run], limit: int) -> int:
    return sum(running > limit for running in _running_at_each_start(runs))


def _running_at_each_start(runs: Iterable[Run]) -> Iterator[int]:
    ends: list[float] = []
    for run in runs:
        ends = [end for end in ends if end > run.start] + [run.end]
        yield len(ends)


def measure(trial: Trial) -> Figures:
    command = trial.system.worker_commands("noop")[0]
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder, "runs"), seed=1)
        with Faults(
            command, trial.cluster.url, seed=1, heartbeat_timeout=HEARTBEAT_TIMEOUT, cluster=trial.cluster
        ) as faults:
            for _ in range(max(7, trial.size(100))):
                load.add(1000)
                time.sleep(0.3)
                faults.inject()
                connection.close()
            load.wait(patience=30)
        runs = load.runs()
    breaches = load.breaches(runs) | {
        "deadlocks": trial.cluster.log_file.read_text().count("deadlock detected")
    }
    figures = {"faults": faults.injected.total(), "jobs": ArchivedJob.objects.count(), "runs": len(runs)}
    check(not any(breaches.values()), f"Rules were breached: {figures | breaches}")
    return figures | breaches


CASES = {"pgjobs": Case(measure)}
