"""One consumer, 5 million events behind. Targets: 600,000/s, 0.7 of a bare loop, even speed, flat memory.

The bare loop reads the same table by id in batches of 5,000, and decodes every column and payload.
"""

import time

import msgspec
import psutil
import psycopg

from benchmarks.harness import Case, Figures, Trial, check
from benchmarks.workloads._topics import BATCH, ONE_WORKER, Counter, publish, rate, tenths, topic

topic.subscribe("counter", batch_size=BATCH)(Counter())

ROWS = "SELECT id, type, key, payload, published_at FROM pgjobs_event WHERE id > %s ORDER BY id LIMIT %s"


def bare_loop(trial: Trial, count: int) -> float:
    with psycopg.connect(trial.cluster.url, autocommit=True) as connection:
        psycopg.types.json.set_json_loads(msgspec.json.decode, connection)
        began, after, seen = time.monotonic(), 0, 0
        while seen < count:
            rows = connection.execute(ROWS, [after, BATCH], binary=True).fetchall()
            after, seen = rows[-1][0], seen + len(rows)
        return seen / (time.monotonic() - began)


def catch_up(trial: Trial) -> Figures:
    tenth = tenths(trial, 5_000_000)
    last = tenth * 10
    publish(range(last * BATCH))
    trial.settle()
    memory = []
    with trial.process(*ONE_WORKER) as supervisor:
        launched = time.monotonic()
        for batch in (tenth, last):
            trial.wait_until(lambda batch=batch: trial.starts[batch], f"batch {batch}", interval=0.05)
            memory.append(max(c.memory_info().rss for c in psutil.Process(supervisor.pid).children()) / 2**20)
    check(all(trial.starts[1 : last + 1]), "A batch is missing.")
    speed, bare = rate(trial, 1, last), bare_loop(trial, min(last * BATCH, 2_000_000))
    return {
        "events/s": speed,
        "bare loop, events/s": bare,
        "÷ bare loop": speed / bare,
        "launch to first batch, s": trial.starts[1] - launched,
        "last ÷ first tenth": rate(trial, last - tenth, last) / rate(trial, 1, tenth + 1),
        "MB at 10%": memory[0],
        "MB at the end": memory[1],
    }


CASES = {"pgjobs": Case(catch_up)}
