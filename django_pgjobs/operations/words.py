"""Ids, statuses and names, as operators type them and as they are shown."""

import re
from collections.abc import Iterable

from django_pgjobs import codec, conf
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.names import clean_queue
from django_pgjobs.models import Status
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.records import UNROUTED
from django_pgjobs.store.reports import counts, reading

LONGEST_TEXT = 500
# How the nameless queue is shown and typed.
UNROUTED_LABEL = "(unrouted)"

# The statuses of the job table, and of the archive.
OPEN = ("pending", "waiting", "running", "retrying")
ARCHIVED = ("succeeded", "cancelled", "expired")


def queue_label(queue: str) -> str:
    return UNROUTED_LABEL if queue == UNROUTED else queue


def jobs_phrase(count: int) -> str:
    return f"{count:,} job{'' if count == 1 else 's'}"


def clean_text(text: str, what: str) -> str:
    """An empty filter is most likely an unset variable in a script."""
    text = text.strip()
    if not 0 < len(text) <= LONGEST_TEXT or not codec.is_storable(text):
        raise ValueError(f"{what} must be 1 to {LONGEST_TEXT} characters of text, not {text!r:.60}.")
    return text


def clean_id(text: str) -> int:
    digits = text.strip().removeprefix("#")
    if not re.fullmatch(r"[0-9]{1,19}", digits) or int(digits) >= 2**63:
        raise ValueError(f"A job's id is a whole number, not {text!r:.60}.")
    return int(digits)


def clean_status(text: str) -> str:
    status = text.strip().lower().replace("canceled", "cancelled")
    if status not in Status.values:
        raise ValueError(f"{text!r:.60} is not a status. {conf.suggest(text, Status.values)}")
    return status


def names_in_use(database: str | None) -> tuple[list[str], list[str]]:
    """The queues and the names of jobs that are declared or have been seen lately."""
    with reading(connection_for(database), by_index=True) as cursor:
        pairs = counts.names_in_use(cursor)
    pairs += [(job.policy.queue, job.name) for job in registry.all_jobs()]
    queues = {queue_label(queue) for queue, _ in pairs if queue is not None}
    return sorted(queues), sorted({name for _, name in pairs if name is not None})


def spelled(word: str, known: Iterable[str]) -> str:
    """The known name that differs from `word` in letter case alone, if there is just one."""
    alike = [name for name in known if name.casefold() == word.casefold()]
    return alike[0] if len(alike) == 1 else word


def real_queue(text: str, database: str | None) -> str:
    """A queue to put jobs in or to pause. A slip of letter case must not make one that no worker serves."""
    queue = spelled(clean_queue(text), names_in_use(database)[0])
    if queue.casefold() == UNROUTED_LABEL:
        raise ValueError(f"{UNROUTED_LABEL} is not a queue: it holds jobs until a worker gives them theirs.")
    return queue
