"""5 million live events under an old snapshot. Targets: no dead rows, last tenth 0.9 as fast as the first."""

from django.db import connection

from benchmarks.harness import Case, Figures, Trial, scalar
from benchmarks.workloads._live import open_transaction
from benchmarks.workloads._topics import BATCH, ONE_WORKER, Counter, publish, rate, tenths, topic

topic.subscribe("counter", batch_size=BATCH)(Counter())

TABLES = "FROM pg_stat_user_tables WHERE relname ~ '^pgjobs_(event|position|subscription|declaration|epoch)'"


def old_snapshot(trial: Trial) -> Figures:
    tenth = tenths(trial, 5_000_000)
    last = tenth * 10 + 1
    with open_transaction(trial):
        with trial.process(*ONE_WORKER):
            for batch in range(last):
                publish(range(batch * BATCH, (batch + 1) * BATCH))
                if batch == 0:
                    trial.wait_started(range(1, 2))
            trial.wait_started(range(1, last + 1))
        # Backends report their counts when they end.
        connection.close()
        trial.wait_until(lambda: scalar(f"SELECT sum(n_tup_ins) {TABLES}") >= last * BATCH, "statistics")
        dead = scalar(f"SELECT sum(n_dead_tup + n_tup_upd + n_tup_del) {TABLES}")
    first, final = rate(trial, 1, tenth + 1), rate(trial, last - tenth, last)
    return {
        "first tenth, events/s": first,
        "last tenth, events/s": final,
        "last ÷ first": final / first,
        "dead rows": int(dead),
    }


CASES = {"pgjobs": Case(old_snapshot)}
