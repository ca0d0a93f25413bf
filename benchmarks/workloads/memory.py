"""Resident memory over a million jobs: the producer that enqueues them from a generator, and a worker child.

"Bare Django" is the same project without django-pgjobs, set up and connected to the database.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import psutil
from django.conf import settings

from benchmarks.harness import Case, Figures, Trial

BARE_DJANGO = """
import django, psutil
django.setup()
from benchmarks.project.models import Row
Row.objects.exists()
print(psutil.Process().memory_info().rss)
"""
MB = 2**20


def memory(trial: Trial) -> Figures:
    count = trial.size(1_000_000)
    before = psutil.Process().memory_info().rss / MB
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    trial.system.enqueue_many("noop", range(count))
    producer_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    samples = []
    with trial.workers() as [supervisor]:
        for tenth in range(1, 11):
            trial.wait_started(range(count * (tenth - 1) // 10, count * tenth // 10))
            samples.append(max(map(resident, psutil.Process(supervisor.pid).children(recursive=True))))
        trial.wait_finished(count)
    return {
        "producer's growth, MB": producer_peak - before,
        "bare Django, MB": bare_django(),
        "child at 10%, MB": samples[0],
        "child at the end, MB": samples[-1],
        "child's peak, MB": max(samples),
    }


def resident(process: psutil.Process) -> float:
    """Leaves out the harness's table of start times, which every job writes to."""
    return sum(area.rss for area in process.memory_maps() if area.path != os.environ["BENCH_STARTS"]) / MB


def bare_django() -> float:
    apps = [app for app in settings.INSTALLED_APPS if app != "django_pgjobs"]
    environment = os.environ | {"BENCH_DJANGO_SETTINGS": json.dumps({"INSTALLED_APPS": apps})}
    return int(subprocess.check_output([sys.executable, "-c", BARE_DJANGO], env=environment)) / MB


CASES = {"pgjobs": Case(memory)}
