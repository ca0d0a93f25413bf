"""Measure django-pgjobs beside other job queues, and print a table of ratios for each workload."""

import argparse
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType

import django

from benchmarks import workloads
from benchmarks.harness import SYSTEMS, Figures, report

WORKLOADS = [module.name for module in pkgutil.iter_modules(workloads.__path__) if module.name[0] != "_"]
HEADLINE = ["drain", "orm", "enqueue", "bulk_enqueue", "latency", "old_snapshot"]


def parse_arguments() -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return [name.strip() for name in text.lower().split(",")]

    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"'all', or some of {', '.join(WORKLOADS)} (default: {', '.join(HEADLINE)})",
    )
    add(
        "--systems",
        type=names,
        default=",".join(SYSTEMS[:4]),
        help=f"'all', or some of {','.join(SYSTEMS)} (default: the first four)",
    )
    add("--cases", type=names, default=[""], help="only rows whose name contains one of these, as in a,b")
    add("--scale", type=float, default=1.0, help="multiply every size and duration by this")
    add("--quick", dest="scale", action="store_const", const=0.05, help="a small size, for trying things")
    add("--repeat", type=int, default=1, help="run the cases in turn this often, and report medians")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    options = parser.parse_args()

    options.workloads = [name.lower().replace("-", "_") for name in options.workloads] or HEADLINE
    if options.workloads == ["all"]:
        options.workloads = WORKLOADS
    if options.systems == ["all"]:
        options.systems = SYSTEMS
    for chosen, known in ((options.workloads, WORKLOADS), (options.systems, SYSTEMS)):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(known)}.")
    if not options.scale > 0 or options.repeat < 1:
        parser.error("--scale and --repeat must be positive.")
    return options


def run_case(name: str, workload: ModuleType, case: str, scale: float) -> Figures | None:
    """The figures of one run, or None after printing why it failed."""
    environment = os.environ | {
        "BENCH_WORKLOAD": name,
        "BENCH_SYSTEM": workload.CASES[case].system,
        "BENCH_DJANGO_SETTINGS": json.dumps(getattr(workload, "DJANGO_SETTINGS", {})),
    }
    began = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, "-m", "benchmarks.harness.child", case, str(scale), figures.name]
        # In a group of its own, so that Ctrl-C reaches it once, from here, and it can clean up.
        with subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0) as child:
            try:
                child.wait()
            finally:
                child.terminate()
                child.wait()
        print(f"{name}, {case}: took {time.monotonic() - began:.0f} s", file=sys.stderr)
        if child.returncode:
            log.seek(0)
            print(log.read()[-6000:], file=sys.stderr)
            return None
        return json.load(figures)


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.project.settings"
    # Workload files import models, so Django needs a PostgreSQL alias. This process never connects to it.
    os.environ["DATABASE_URL"] = "postgresql:///unused"
    django.setup()
    print(f"{report.machine()}, scale {options.scale:g}", flush=True)

    results: dict[str, dict[str, list[Figures | None]]] = {}
    for name in options.workloads:
        workload = import_module(f"benchmarks.workloads.{name}")
        runs: dict[str, list[Figures | None]] = {
            label: []
            for label, case in workload.CASES.items()
            if case.system in options.systems and any(part in label.lower() for part in options.cases)
        }
        if not runs:
            continue
        for case in [*runs] * options.repeat:
            runs[case].append(run_case(name, workload, case, options.scale))
        table = report.table(runs, getattr(workload, "BASELINE", None))
        summary = (workload.__doc__ or "").partition("\n")[0]
        print(f"\n## {name}\n\n{summary}\n\n{table}\n", flush=True)
        results[name] = runs
        if options.json:
            options.json.write_text(json.dumps(results, indent=2))
    if not results:
        raise SystemExit("No case matches these workloads, systems and cases.")
    return int(any(None in figures for runs in results.values() for figures in runs.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
