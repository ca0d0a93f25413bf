"""What installing the app adds to `django.setup()`. Targets: under 30 ms, and no connection."""

import json
import statistics
import subprocess
import sys

from benchmarks.harness import Case, Figures, Trial, check

RUNS = 15
ADMIN = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "messages", "sessions")]

PROGRAM = """
import json, sys, time
import dj_database_url, django
from django.conf import settings
from django.db.backends.signals import connection_created

settings.configure(INSTALLED_APPS=sys.argv[1:], DATABASES={"default": dj_database_url.config()})
opened = []
connection_created.connect(lambda **kwargs: opened.append(1), weak=False)
began = time.perf_counter()
django.setup()
print(json.dumps([time.perf_counter() - began, len(opened)]))
"""


def set_up(apps: list[str]) -> float:
    seconds, connections = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *apps]))
    check(connections == 0, "django.setup() opened a connection.")
    return seconds * 1000


def case(others: list[str], added: list[str]) -> Case:
    def measure(trial: Trial) -> Figures:
        set_up([*others, *added])  # Writes the bytecode.
        pairs = [(set_up(others), set_up([*others, *added])) for _ in range(max(5, trial.size(RUNS)))]
        return {
            "ms without": statistics.median(before for before, _ in pairs),
            "ms added": statistics.median(after - before for before, after in pairs),
        }

    return Case(measure)


CASES = {
    "with the admin": case(ADMIN, ["rangefilter", "django_pgjobs"]),
    "without the admin": case(ADMIN[1:], ["django_pgjobs"]),
}
