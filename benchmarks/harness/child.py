"""Runs one case in a process and a cluster of its own, and writes its figures to a file."""

import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

import django
from django.core.management import call_command

from benchmarks.harness import Trial, starts
from scripts.postgres import Cluster


def main(case: str, scale: str, figures_file: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster = Cluster()
    os.environ["DATABASE_URL"] = cluster.url
    django.setup()
    workload = import_module(f"benchmarks.workloads.{os.environ['BENCH_WORKLOAD']}")
    system = import_module(f"benchmarks.systems.{os.environ['BENCH_SYSTEM'].replace('-', '_')}").Adapter()
    cluster.settings |= getattr(workload, "POSTGRES_SETTINGS", {})
    with cluster, starts.created():
        call_command("migrate", run_syncdb=True, verbosity=0)
        with system.installed():
            os.sync()  # The new cluster's files would otherwise be written out during the run.
            figures = workload.CASES[case].measure(Trial(system, cluster, float(scale)))
    Path(figures_file).write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
