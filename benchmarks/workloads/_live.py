"""A live producer that keeps the workers busy, for the old-snapshot workloads."""

import bisect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import psycopg

from benchmarks.harness import Figures, Trial

BATCHES_AHEAD = 20


@contextmanager
def open_transaction(trial: Trial, sql: str = "SELECT 1") -> Iterator[None]:
    """Run `sql` in a REPEATABLE READ transaction, and hold that open."""
    with psycopg.connect(trial.cluster.url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute(sql)
        yield


def sustain(
    trial: Trial,
    obstacle: AbstractContextManager[object],
    *,
    seconds: float,
    jobs: int = 0,
    enqueue: Callable[[range], None] | None = None,
) -> Figures:
    """Keep a backlog in front of the workers, with `obstacle` in place, for at least this long and this many.

    The obstacle goes up once the first jobs are enqueued, and comes down before the last are awaited.
    """
    batch_size = min(1000, trial.system.backlog // BATCHES_AHEAD)
    window = 5 * min(1, trial.scale)
    slots, count = trial.starts, 0
    waiting: list[int] = []  # The last job of each batch, until it starts.

    def has_room() -> bool:
        waiting[:] = [n for n in waiting if not slots[n]]
        return len(waiting) < BATCHES_AHEAD

    def add_batch() -> None:
        nonlocal count
        numbers = range(count, count + batch_size)
        if enqueue:
            enqueue(numbers)
        else:
            trial.system.enqueue_many("noop", numbers)
        count = numbers.stop
        waiting.append(numbers[-1])

    while has_room():
        add_batch()
    last = count + jobs * trial.scale  # The backlog that is left at the end does not count as run.
    trial.settle()
    with ExitStack() as held:
        held.enter_context(obstacle)
        with trial.workers():
            deadline = trial.wait_until(has_room, "the first jobs") + seconds * trial.scale
            while (ended := trial.wait_until(has_room, "progress")) < deadline or count < last:
                add_batch()
            held.close()
            trial.wait_finished(count)

    times = sorted(slots[:count])

    def rate(start: float, length: float) -> float:
        return (bisect.bisect_left(times, start + length) - bisect.bisect_left(times, start)) / length

    return {
        "first 5 s, jobs/s": rate(times[0], window),
        "last 5 s, jobs/s": rate(ended - window, window),
        "jobs run": bisect.bisect_left(times, ended),
        "jobs in each second": [rate(times[0] + second, 1) for second in range(int(ended - times[0]))],
    }
