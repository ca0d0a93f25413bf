"""`status`, `show`, `doctor` and `metrics`."""

import dataclasses
import signal
import textwrap
import time
from argparse import Namespace
from contextlib import suppress

from django.core.management.base import CommandError
from django.db import OperationalError, connections

from django_pgjobs.management.cli.console import NOT_DONE, Console
from django_pgjobs.operations import times
from django_pgjobs.operations.describe import describe
from django_pgjobs.operations.doctor import examine
from django_pgjobs.operations.stats import STATES, QueueStats, served, stats
from django_pgjobs.operations.values import readable
from django_pgjobs.operations.words import clean_id, queue_label
from django_pgjobs.topics.control import subscriptions

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(console: Console, options: Namespace) -> None:
    if options.watch is None:
        return _status(console, options.database, exact=True)
    pause = times.duration(options.watch).total_seconds()
    if pause < 0.1:
        raise ValueError("--watch needs an interval of at least 0.1 s.")
    output = console.command.stdout
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        while True:
            try:
                _status(console, options.database, exact=False, clear=output.isatty() and not console.as_json)
            except OperationalError as error:
                # An outage is when someone is watching.
                console.aside(f"The database does not answer: {error}")
                connections[options.database].close()
            console.say()
            output.flush()
            time.sleep(pause)
    return None


def _count(queue: QueueStats, state: str) -> str:
    return f"{'~' if state in queue.estimated else ''}{getattr(queue, state):,}"


def _status(console: Console, database: str, *, exact: bool, clear: bool = False) -> None:
    state, readers = stats(database=database, exact=exact), subscriptions(database)
    console.data(dataclasses.asdict(state) | {"totals": state.totals, "subscriptions": readers})
    if clear:
        console.command.stdout.write(_CLEAR_SCREEN, ending="")
    console.table(
        ["queue", *STATES, "oldest due", "workers"],
        [
            [
                queue_label(queue.name) + " (paused)" * queue.paused,
                *(_count(queue, name) for name in STATES),
                "-" if queue.oldest_due_seconds is None else times.spell(queue.oldest_due_seconds),
                queue.workers,
            ]
            for queue in state.queues.values()
        ],
    )
    console.say()
    if state.workers:
        console.table(
            ["worker", "queues", "processes", "threads", "running", "heartbeat"],
            [
                [
                    f"{worker.hostname}:{worker.pid}" + " (silent)" * (not worker.alive),
                    served(worker),
                    *(worker.processes, worker.threads, worker.running),
                    f"{times.spell(worker.silent_seconds)} ago",
                ]
                for worker in state.workers
            ],
            text_columns=2,
        )
    else:
        console.say("No worker is running.", "WARNING")
    if readers:
        console.say()
        console.table(
            ["subscription", "unread", "lag"],
            [
                [
                    f"{r.topic}/{r.name}" + " (failing)" * bool(r.error),
                    f"{r.unread:,}",
                    times.spell(r.lag_seconds),
                ]
                for r in readers
            ],
        )


def show(console: Console, options: Namespace) -> None:
    job = describe(clean_id(options.id), options.database)
    console.data(job)
    console.say(f"{job.name} #{job.id}: {job.status}", "MIGRATE_HEADING")
    for reason in job.reasons:
        console.say(reason.text)
    facts = {
        "Queue": queue_label(job.queue),
        "Priority": job.priority,
        "Attempts": job.attempts,
        **{label: f"{times.exactly(at)} ({times.relative(at)})" for label, at in job.moments.items()},
        "Worker": job.worker,
        "Progress": job.progress and " of ".join(str(part) for part in job.progress if part is not None),
        "Arguments": "\n".join(f"{name} = {readable(value)}" for name, value in job.arguments.items())
        or None,
        "Result": readable(job.result) if job.status == "succeeded" else None,
        "Meta": job.meta and readable(job.meta),
        "Run again as": job.rerun_as and f"#{job.rerun_as}",
    }
    console.say()
    for label, value in facts.items():
        if value is not None:
            console.say(f"{label:14}{textwrap.indent(str(value), ' ' * 14).lstrip()}")
    for error in job.errors:
        console.say()
        console.say(f"Attempt {error.attempt}, {error.at and times.exactly(error.at)}", "ERROR")
        console.say(textwrap.indent(error.traceback.rstrip() or f"{error.type}: {error.message}", "  "))


def doctor(console: Console, options: Namespace) -> None:
    findings = examine(stats(database=options.database, exact=False), subscriptions(options.database))
    problems = sum(finding.level != "note" for finding in findings)
    console.data({"ok": not problems, "findings": findings})
    for finding in findings:
        style = {"error": "ERROR", "warning": "WARNING"}.get(finding.level)
        console.say(f"{finding.level}: {finding.message}", style)
        console.say(f"  {finding.remedy}")
    if problems:
        raise CommandError(f"Found {problems} problem{'s' * (problems > 1)}.", returncode=NOT_DONE)
    console.say("No problems found.", "SUCCESS")


def metrics(console: Console, options: Namespace) -> None:
    from django_pgjobs.metrics import exposition

    console.command.stdout.write(exposition(options.database)[0].decode())
