"""Milliseconds for each `pgjobs` subcommand, start-up included, and for a scrape of the metrics.

The large database has 500,000 queued, 50,000 dead and 1 million archived jobs, and the small one a tenth of
each. Target: growth, which is the time on the large over that on the small, of at most 10.
"""

import subprocess
import time

from django.test import RequestFactory

from benchmarks.harness import Case, Figures, Trial, check, scalar
from benchmarks.harness.system import MANAGE
from benchmarks.workloads.admin import execute, fill
from django_pgjobs import Topic

# Of twenty names, so a filter by it selects one job in twenty.
NAME = "benchmarks.workloads.admin.idle_7"

orders = Topic("orders")


@orders.subscribe("search")
def index(events) -> None:
    pass


def command(*words: object) -> float:
    began = time.perf_counter()
    done = subprocess.run(
        [*MANAGE, *map(str, words)], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    check(done.returncode == 0 or "doctor" in words, f"{words} failed: {done.stderr}")
    return (time.perf_counter() - began) * 1000


def scrape() -> float:
    from django_pgjobs.metrics import metrics_view

    began = time.perf_counter()
    check(b"pgjobs_jobs{" in metrics_view(RequestFactory().get("/")).content, "The metrics count no jobs.")
    return (time.perf_counter() - began) * 1000


def times(trial: Trial, share: float) -> dict[str, float]:
    execute("TRUNCATE pgjobs_job, pgjobs_dead, pgjobs_archive, pgjobs_tally")
    fill(*(trial.size(round(count * share)) for count in (500_000, 50_000, 1_000_000)))
    orders.publish_many({"n": n} for n in range(trial.size(round(200_000 * share))))
    trial.settle()
    queued, dead = (scalar(f"SELECT max(id) FROM {table}") for table in ("pgjobs_job", "pgjobs_dead"))
    subcommands = {
        "status": ["status"],
        "doctor": ["doctor"],
        "metrics": ["metrics"],
        "show ID": ["show", queued],
        "enqueue": ["enqueue", NAME, "n=1", "email=a"],
        "pause": ["pause", "mail"],
        "resume": ["resume", "mail"],
        "cancel ID": ["cancel", queued],
        "retry ID": ["retry", dead],
        "cancel --search --dry-run": ["cancel", "--search", "n=7", "--dry-run"],
        "move --name": ["move", "--name", NAME, "--to", "slow"],
        "cancel --name": ["cancel", "--name", NAME],
        "discard --name": ["discard", "--name", NAME],
        "retry --all": ["retry", "--all"],
        "rerun --name": ["rerun", "--name", NAME, "--status", "succeeded"],
        "rewind": ["rewind", "orders", "search", "--to", "1h"],
        "unsubscribe": ["unsubscribe", "orders", "search"],
    }
    return {
        "Django's shell, making one query": command(
            "shell",
            "--no-imports",
            "-c",
            "from django.db import connection as c; c.cursor().execute('SELECT')",
        ),
        "a scrape, in a running process": min(scrape(), scrape()),
        **{label: command("pgjobs", *words) for label, words in subcommands.items()},
    }


def measure(trial: Trial) -> Figures:
    command("pgjobs", "status")  # Python compiles what it imports for the first time.
    small, large = times(trial, 0.1), times(trial, 1)
    return {
        row: {"small": small[row], "large": large[row], "growth": large[row] / small[row]} for row in small
    }


CASES = {"pgjobs": Case(measure)}
