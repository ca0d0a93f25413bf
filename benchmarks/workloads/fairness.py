"""Whether prefetching costs fairness: slow jobs must spread over all threads, and urgent ones overtake.

Eight 1-second jobs on two processes of four threads need one second at best.
"""

import time
from functools import partial

from benchmarks.harness import Case, Figures, Trial, check, stamp
from benchmarks.project.work import payload
from benchmarks.systems.pgjobs import noop
from django_pgjobs import enqueue_many, job


@job
def one_second(n: int) -> None:
    stamp(n)
    time.sleep(1)


def slow_jobs(trial: Trial, noops: int) -> Figures:
    with trial.workers("--threads", "4"):
        first = trial.warm_up()
        fast = range(first, first + round(noops * trial.scale))
        slow = range(fast.stop, fast.stop + 8)
        trial.system.enqueue_many("noop", fast)
        # They queue behind the no-op jobs, so that they are claimed while prefetch is at its deepest.
        enqueued = time.monotonic()
        enqueue_many(one_second.prepare(n) for n in slow)
        ended = trial.wait_finished(slow.stop)
    turn_came = min(min(trial.starts[slow.start : slow.stop]), max(trial.starts[: fast.stop]))
    return {"all eight done, s": ended - max(enqueued, turn_came)}


def urgent_job(trial: Trial) -> Figures:
    count = max(50_000, trial.size(200_000))
    trial.system.enqueue_many("noop", range(count))
    with trial.workers():
        trial.wait_started(range(count // 10))
        enqueued = time.monotonic()
        noop.using(priority=10).enqueue(**payload(count))
        trial.wait_finished(count + 1)
    started = trial.starts[count]
    overtaken = sum(other > started for other in trial.starts[:count])
    check(overtaken, "The urgent job ran last.")
    return {"start, ms": (started - enqueued) * 1000, "jobs overtaken": overtaken}


CASES = {
    "eight 1 s jobs, idle workers": Case(partial(slow_jobs, noops=0)),
    "eight 1 s jobs, after 100,000 no-ops": Case(partial(slow_jobs, noops=100_000)),
    "high priority behind a backlog": Case(urgent_job),
}
