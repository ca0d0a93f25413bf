"""One file per workload, each found by its `CASES`."""
