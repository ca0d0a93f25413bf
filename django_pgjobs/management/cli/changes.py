"""`enqueue`, `pause`, `resume`, `rewind` and `unsubscribe`."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django_pgjobs import codec, conf
from django_pgjobs.exceptions import NotJson
from django_pgjobs.jobs import control, registry
from django_pgjobs.jobs.enqueue import enqueue_one
from django_pgjobs.jobs.names import clean_job_name
from django_pgjobs.management.cli.console import Console
from django_pgjobs.operations import times
from django_pgjobs.operations.words import names_in_use, real_queue, spelled
from django_pgjobs.topics import control as topics


def _arguments(words: list[str]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for word in words:
        if match := re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL):
            given = {match[1]: match[2]}
            with suppress(NotJson):
                given = {match[1]: codec.decode(match[2])}
        else:
            try:
                given = codec.decode(sys.stdin.read() if word == "-" else word)
            except NotJson as error:
                raise ValueError(f"Give arguments as name=value or as a JSON object. {error}.") from None
            if not isinstance(given, dict):
                raise ValueError("Give arguments by name: as name=value or as a JSON object.")
        if twice := given.keys() & arguments.keys():
            raise ValueError(f"The argument {min(twice)!r} is given twice.")
        arguments |= given
    return arguments


def enqueue(console: Console, options: Namespace) -> None:
    names = [job.name for job in registry.all_jobs()]
    name = spelled(clean_job_name(options.name), names)
    if (job := registry.find(name)) is None:
        raise ValueError(f"No job is named {name!r}. {conf.suggest(name, names)}")
    overrides: dict[str, Any] = {"database": options.database}
    if options.queue is not None:
        overrides["queue"] = real_queue(options.queue, options.database)
    if options.priority is not None:
        overrides["priority"] = options.priority
    if (when := options.run_after) is not None:
        overrides["run_after"] = (
            int(when) if re.fullmatch(r"\d{1,7}", when) else times.moment(when, future=True)
        )
    arguments = _arguments([*options.arguments, *filter(None, [options.kwargs])])
    try:
        job.parameters.check(arguments)
    except TypeError as error:
        raise ValueError(str(error)) from None
    prepared = job.using(**overrides).prepare_named(arguments)
    job_id = None if options.dry_run else enqueue_one(prepared).id
    console.data({"id": job_id, "name": job.name, "queue": prepared.queue})
    what = f"Would enqueue {job.name}" if options.dry_run else f"Enqueued {job.name} #{job_id}"
    console.say(f"{what} in the queue {prepared.queue!r}.")


def _switch(console: Console, options: Namespace, change: Callable[..., bool], state: str) -> None:
    known = names_in_use(options.database)[0]
    queues = [real_queue(part, options.database) for text in options.queues for part in text.split(",")]
    changed = [queue for queue in queues if change(queue, database=options.database)]
    console.data({"queues": queues, "changed": changed})
    for queue in queues:
        console.say(f"The queue {queue!r} {'is now' if queue in changed else 'was already'} {state}.")
        if queue not in known:
            console.aside(f"No job is known to use the queue {queue!r}. {conf.suggest(queue, known)}")


def pause(console: Console, options: Namespace) -> None:
    _switch(console, options, control.pause, "paused")


def resume(console: Console, options: Namespace) -> None:
    _switch(console, options, control.resume, "running")


def rewind(console: Console, options: Namespace) -> None:
    to = times.moment(options.to)
    if not options.yes:
        console.confirm(f"Deliver again to {options.topic}/{options.name} all since {times.exactly(to)}?")
    unread = topics.rewind(options.topic, options.name, to, options.database)
    console.data({"unread": unread})
    console.say(f"Rewound to {times.exactly(to)}. Unread events: {unread:,}.")


def unsubscribe(console: Console, options: Namespace) -> None:
    if not options.yes:
        console.confirm(f"Remove {options.topic}/{options.name}, and give up its unread events?")
    topics.remove(options.topic, options.name, options.database)
    console.data({"removed": True})
    console.say(f"Removed {options.topic}/{options.name}.")
