"""What the workloads of topics share. Event `n` has the payload `{"n": n, ...}`."""

from benchmarks.harness import Trial, stamp
from benchmarks.harness.system import MANAGE
from benchmarks.project.work import payload
from django_pgjobs import Event, Topic

BATCH = 5000
ONE_WORKER = (*MANAGE, "runworker", "--processes", "1", "--verbosity", "0")

topic = Topic("bench")


def publish(numbers: range) -> None:
    topic.publish_many(map(payload, numbers), type="created")


class Counter:
    """A handler that stamps slot k when it has had k batches' worth of events, and checks their order."""

    seen = 0

    def __call__(self, events: list[Event]) -> None:
        if (events[0].payload["n"], events[-1].payload["n"]) != (self.seen, self.seen + len(events) - 1):
            raise SystemExit("Events are missing or out of order.")
        self.seen += len(events)
        stamp(self.seen // BATCH)


def tenths(trial: Trial, full: int) -> int:
    """How many batches make a tenth of the run."""
    return max(2, trial.size(full) // BATCH // 10)


def rate(trial: Trial, first: int, last: int) -> float:
    """Events a second between the stamps of two batches."""
    return (last - first) * BATCH / (trial.starts[last] - trial.starts[first])
