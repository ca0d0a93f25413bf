"""No-op jobs enqueued beforehand, from the first start until the last outcome is recorded."""

from benchmarks.harness import SYSTEMS, Figures, Trial, for_systems


def drain(trial: Trial) -> Figures:
    count = trial.size(trial.system.backlog)
    trial.system.enqueue_many("noop", range(count))
    return {"jobs/s": trial.drain(count)}


CASES = for_systems(SYSTEMS, drain)
