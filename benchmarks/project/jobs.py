"""Lets `runworker` discover the jobs, subscribers and schedules that the current workload declares."""

import os
from importlib import import_module

if os.environ.get("BENCH_SYSTEM") == "pgjobs":
    import_module("benchmarks.systems.pgjobs")
    import_module(f"benchmarks.workloads.{os.environ['BENCH_WORKLOAD']}")
