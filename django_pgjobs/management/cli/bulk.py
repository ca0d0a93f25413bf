"""`retry`, `cancel`, `discard`, `move` and `rerun`: an action on the jobs that ids or filters select."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.core.management.base import CommandError
from django.db.models import QuerySet

from django_pgjobs.management.cli.console import INTERRUPTED, NOT_DONE, Console
from django_pgjobs.models import ArchivedJob, DeadJob, Job
from django_pgjobs.models.jobs import JobRecord
from django_pgjobs.operations import actions, times
from django_pgjobs.operations.actions import Action
from django_pgjobs.operations.selection import Selection
from django_pgjobs.operations.words import (
    ARCHIVED,
    OPEN,
    clean_id,
    clean_status,
    clean_text,
    jobs_phrase,
    names_in_use,
    real_queue,
    spelled,
)

PROGRESS_SECONDS = 1
MOST_EXAMPLES = 10

_NOT_RUNNING = ("pending", "waiting", "retrying")
# For each table that a subcommand changes, the action and the statuses that it applies to.
Plan = Mapping[type[JobRecord], tuple[Action, tuple[str, ...]]]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="Only these jobs.")
    add("--name", action="append", help="A job's name, in which * stands for any text.")
    add("--queue", action="append", help="Queues, separated by commas.")
    add("--status", action="append", help="Statuses, separated by commas.")
    add("--error", action="append", metavar="TEXT", help="Part of the last error's class or message.")
    add("--search", action="append", metavar="TEXT", help="As in the admin: order_id=7, or any text.")
    add("--older-than", "--before", action="append", metavar="WHEN", help="A duration such as 2h, or a date.")
    add("--newer-than", "--since", action="append", metavar="WHEN", help="A duration, or a date.")
    add("--all", action="store_true", help="Every job that the command applies to.")
    add("--dry-run", action="store_true", help="Count the jobs and change nothing.")
    add("--yes", "-y", "--noinput", "--no-input", action="store_true", help="Do not ask at a terminal.")


def retry(console: Console, options: Namespace) -> None:
    plan: Plan = {DeadJob: (actions.RETRY, ("dead",))}
    # A filter that is meant for dead jobs must not also start those that are scheduled for next week.
    if options.ids or options.status:
        plan = {Job: (actions.RUN_NOW, _NOT_RUNNING), **plan}
    _run(console, options, plan, "retry", "Retried")


def cancel(console: Console, options: Namespace) -> None:
    _run(console, options, {Job: (actions.CANCEL, OPEN)}, "cancel", "Cancelled", ask=True)


def discard(console: Console, options: Namespace) -> None:
    _run(console, options, {DeadJob: (actions.DISCARD, ("dead",))}, "discard", "Discarded", ask=True)


def move(console: Console, options: Namespace) -> None:
    action = actions.move_to(real_queue(options.to, options.database))
    plan: Plan = {Job: (action, _NOT_RUNNING), DeadJob: (action, ("dead",))}
    _run(console, options, plan, "move", "Moved", ask=True)


def rerun(console: Console, options: Namespace) -> None:
    _run(console, options, {ArchivedJob: (actions.RERUN, ARCHIVED)}, "rerun", "Enqueued again", ask=True)


def _selection(options: Namespace) -> Selection:
    def given(name: str, separator: str | None = None) -> list[str]:
        values = getattr(options, name) or []
        values = [values] if isinstance(values, str) else values
        parts = [part for value in values for part in (value.split(separator) if separator else [value])]
        return [clean_text(part, f"--{name.replace('_', '-')}") for part in parts]

    if len(searches := given("search")) > 1:
        raise ValueError("Give --search once.")
    queues, names = names_in_use(options.database) if options.queue or options.name else ([], [])
    selection = Selection(
        ids=tuple(clean_id(part) for text in options.ids for part in text.strip(", ").split(",")) or None,
        statuses=tuple(map(clean_status, given("status", ","))),
        queues=tuple(spelled(queue, queues) for queue in given("queue", ",")),
        names=tuple(spelled(name, names) for name in given("name")),
        errors=tuple(given("error")),
        search="".join(searches),
        since=max(map(times.moment, given("newer_than")), default=None),
        before=min(map(times.moment, given("older_than")), default=None),
    )
    if selection == Selection() and not options.all:
        raise ValueError("Say which jobs: give ids, a filter such as --name or --older-than, or --all.")
    return selection


def _run(
    console: Console, options: Namespace, plan: Plan, verb: str, done: str, *, ask: bool = False
) -> None:
    selection, seen_at = _selection(options), actions.now(options.database)
    statuses = [status for _, applies_to in plan.values() for status in applies_to]
    if others := set(selection.statuses) - set(statuses):
        raise ValueError(f"`{verb}` does not apply to {min(others)} jobs, only to: {', '.join(statuses)}.")
    steps = [
        (action, selection.narrow(model._default_manager.using(options.database)))
        for model, (action, _) in plan.items()
    ]
    targets = [actions.targets(action, jobs, seen_at) for action, jobs in steps]
    matched = sum(jobs.count() for jobs in targets)
    changed, untouched = 0, set(selection.ids or ())

    if options.dry_run:
        console.say(f"Would {verb} {jobs_phrase(matched)}.")
        _list_examples(console, targets)
        if untouched:
            untouched -= {job_id for jobs in targets for job_id in jobs.values_list("id", flat=True)}
    else:
        if ask and matched and selection.ids is None and not options.yes:
            console.confirm(f"{verb.capitalize()} {jobs_phrase(matched)}?")
        batches = (ids for action, jobs in steps for ids in actions.perform(action, jobs, seen_at))
        for ids in _with_progress(console, batches, matched, options.verbosity):
            changed += len(ids)
            untouched.difference_update(ids)
        console.say(f"{done} {jobs_phrase(changed)}.")

    console.data(
        {"matched": matched, "changed": changed, "dry_run": options.dry_run, "unchanged": sorted(untouched)}
    )
    if untouched:
        listed = ", ".join(f"#{job_id}" for job_id in sorted(untouched)[:MOST_EXAMPLES])
        raise CommandError(
            f"Cannot {verb} {listed}{' and more' * (len(untouched) > MOST_EXAMPLES)}. "
            f"It applies to jobs that are {', '.join(statuses)}; `pgjobs show ID` says what a job is.",
            returncode=NOT_DONE,
        )


def _list_examples(console: Console, targets: Sequence[QuerySet[Any]]) -> None:
    examples = [row for jobs in targets for row in jobs.values_list("id", "name")[:MOST_EXAMPLES]]
    for job_id, name in examples[:MOST_EXAMPLES]:
        console.say(f"  {name} #{job_id}")


def _with_progress(
    console: Console, batches: Iterable[list[int]], matched: int, verbosity: int
) -> Iterator[list[int]]:
    changed, report_at = 0, time.monotonic() + PROGRESS_SECONDS
    try:
        for ids in batches:
            changed += len(ids)
            if time.monotonic() >= report_at and verbosity:
                console.aside(f"{changed:,} of {matched:,}")
                report_at = time.monotonic() + PROGRESS_SECONDS
            yield ids
    except KeyboardInterrupt:
        message = f"Interrupted after {jobs_phrase(changed)}. Run it again for the rest."
        raise CommandError(message, returncode=INTERRUPTED) from None
