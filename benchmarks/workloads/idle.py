"""What a worker at its default settings costs with nothing to do. Targets: 1% of a core, a few queries/s.

Processor time is summed over all of the worker's processes. Queries are counted in the server's log.
"""

import re
import time

import psutil
from django.db import connection

from benchmarks.harness import Case, Figures, Trial
from benchmarks.harness.system import MANAGE

POSTGRES_SETTINGS = {"log_statement": "all"}
# Until polling has slowed down and the first round of housekeeping is over.
SETTLE_SECONDS = 6


def idle(trial: Trial) -> Figures:
    seconds = max(trial.size(40), 10)
    with trial.process(*MANAGE, "runworker") as worker:
        trial.warm_up()
        connection.close()
        time.sleep(SETTLE_SECONDS)
        family = [supervisor := psutil.Process(worker.pid), *supervisor.children(recursive=True)]

        def spent() -> tuple[float, int]:
            log = trial.cluster.log_file.read_text()
            queries = len(re.findall(r"LOG:  (?:statement|execute)", log))
            return sum(sum(process.cpu_times()[:2]) for process in family), queries

        before = spent()
        time.sleep(seconds)
        cpu, queries = (after - earlier for after, earlier in zip(spent(), before, strict=True))
    return {"% of a core": 100 * cpu / seconds, "target, %": 1, "queries/s": queries / seconds}


CASES = {"pgjobs": Case(idle)}
