"""What is wrong, and what to do about it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from django_pgjobs import conf
from django_pgjobs.jobs import registry
from django_pgjobs.models import Schedule, Service
from django_pgjobs.operations.stats import Stats
from django_pgjobs.operations.times import spell
from django_pgjobs.operations.words import jobs_phrase
from django_pgjobs.store.connections import tightest_connection_limit
from django_pgjobs.store.databases import connection_for
from django_pgjobs.store.records import UNROUTED, Cursor
from django_pgjobs.store.reports import counts, health, reading
from django_pgjobs.topics.control import SubscriptionState

# A snapshot is old after this many seconds, or this many transactions.
OLD_SECONDS = 60
OLD_TRANSACTIONS = 50_000
LONG_WAIT_SECONDS = 15 * 60
# The job table is bloated when it is past this size, and larger than its jobs could be: a row that is
# not moved out of line is at most 2 kB, and pages are filled under half way.
BLOAT_BYTES = 64 * 2**20
BYTES_PER_JOB = 5000

Level = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    # A note is worth knowing, but nothing is wrong yet.
    level: Level
    code: str
    message: str
    remedy: str


def examine(state: Stats, subscriptions: Sequence[SubscriptionState]) -> list[Finding]:
    """The worst first."""
    with reading(connection_for(state.database), by_index=True) as cursor:
        findings = [
            *_queues(state),
            *_silent_workers(state),
            *_unknown_jobs(cursor),
            *_old_sessions(cursor),
            *_old_slots_and_prepared(cursor),
            *_bloat(cursor, state),
            *_connections(cursor, state),
            *_services_and_schedules(state.database),
            *_subscriptions(subscriptions),
        ]
    return sorted(findings, key=lambda finding: ("error", "warning", "note").index(finding.level))


def _queues(state: Stats) -> Iterator[Finding]:
    for queue in state.queues.values():
        which = (
            "The queue of jobs enqueued by name" if queue.name == UNROUTED else f"The queue {queue.name!r}"
        )
        due = f"{jobs_phrase(queue.due)} due"
        if queue.paused:
            remedy = "Resume it in the admin or with `manage.py pgjobs resume`."
            yield Finding(
                "warning" if queue.due else "note", "paused", f"{which} is paused, with {due}.", remedy
            )
        elif queue.unfinished and not queue.workers:
            remedy = "Start `manage.py runworker`, add the queue to a worker's --queues, or move the jobs."
            message = f"{which} has no worker, and {due if queue.due else 'jobs for later'}."
            yield Finding("error" if queue.due else "warning", "no-worker", message, remedy)
        elif (age := queue.oldest_due_seconds or 0) > LONG_WAIT_SECONDS:
            message = f"{which} is {spell(age)} behind, with {due}."
            yield Finding("warning", "backlog", message, "Add workers, --processes or --threads.")


def _silent_workers(state: Stats) -> Iterator[Finding]:
    for worker in state.workers:
        if not worker.alive:
            yield Finding(
                "warning",
                "silent-worker",
                f"The worker {worker.hostname}:{worker.pid} has been silent "
                f"for {spell(worker.silent_seconds)}, and holds {jobs_phrase(worker.running)}.",
                "Check its host. Any other worker takes its jobs back and removes it.",
            )


def _unknown_jobs(cursor: Cursor) -> Iterator[Finding]:
    refused = counts.put_off(cursor)
    remedy = "Deploy code that defines it, add the old name to the job's `aliases`, or cancel the jobs."
    for name, count, reason in refused:
        grace = spell(conf.settings().UNKNOWN_JOB_GRACE)
        message = f"Workers cannot run {name!r}, and put off {jobs_phrase(count)} for up to {grace}: {reason}"
        yield Finding("error", "unknown-job", message, remedy)
    # Only a note, since the workers' code may define more than this process's.
    for name, module in counts.next_in_line(cursor):
        if all(name != known for known, *_ in refused) and registry.find(name, module) is None:
            yield Finding(
                "note", "unknown-job", f"{name!r} is queued, but this code does not define it.", remedy
            )


def _level(seconds: float | None, transactions: int) -> Level:
    return "warning" if (seconds or 0) >= OLD_SECONDS or transactions >= OLD_TRANSACTIONS else "note"


def _holds(seconds: float | None, transactions: int) -> str:
    since = "" if seconds is None else f" for {spell(seconds)}"
    return f"has held vacuum back{since} ({transactions:,} transactions), so the job table grows."


def _old_sessions(cursor: Cursor) -> Iterator[Finding]:
    for pid, user, application, state, is_standby, seconds, transactions in health.old_sessions(cursor):
        level = _level(seconds, transactions)
        if level == "note" and (is_standby or (state == "active" and (seconds or 0) < 1)):
            continue
        details = ", ".join(filter(None, [f"user {user}", application and repr(application), state]))
        remedy = (
            "End the long query on the standby, or turn off its hot_standby_feedback."
            if is_standby
            else f"Let it finish, or end it: SELECT pg_terminate_backend({pid});"
        )
        yield Finding(
            level, "old-session", f"Session {pid} ({details}) {_holds(seconds, transactions)}", remedy
        )


def _old_slots_and_prepared(cursor: Cursor) -> Iterator[Finding]:
    for name, active, transactions in health.old_slots(cursor):
        if not active or transactions >= OLD_TRANSACTIONS:
            remedy = (
                "End the long query on its standby, or turn off hot_standby_feedback there."
                if active
                else f"Start its standby, or drop it: SELECT pg_drop_replication_slot('{name}');"
            )
            yield Finding(
                "warning", "old-slot", f"The replication slot {name} {_holds(None, transactions)}", remedy
            )
    for name, seconds, transactions in health.prepared_transactions(cursor):
        yield Finding(
            _level(seconds, transactions),
            "prepared-transaction",
            f"The prepared transaction {name} {_holds(seconds, transactions)}",
            f"Finish it: COMMIT PREPARED {name}; or ROLLBACK PREPARED {name};",
        )


def _bloat(cursor: Cursor, state: Stats) -> Iterator[Finding]:
    size, dead_rows, autovacuum = health.job_table(cursor)
    jobs = sum(state.totals.values()) - state.totals["dead"]
    if size > max(BLOAT_BYTES, jobs * BYTES_PER_JOB):
        yield Finding(
            "warning",
            "bloat",
            f"The job table is {size / 2**20:,.0f} MB for {jobs_phrase(jobs)} and {dead_rows:,} dead rows.",
            "End whatever holds vacuum back and keep a worker running: it gives the space back by itself.",
        )
    if not autovacuum:
        remedy = "ALTER SYSTEM SET autovacuum = on; SELECT pg_reload_conf();"
        yield Finding("warning", "autovacuum", "Autovacuum is off.", remedy)


def _connections(cursor: Cursor, state: Stats) -> Iterator[Finding]:
    limit, allowed, used = tightest_connection_limit(cursor)
    budget = sum(worker.max_connections for worker in state.workers if worker.alive)
    if max(used, budget) > 0.8 * allowed:
        yield Finding(
            "warning",
            "connections",
            f"{used} of the {allowed} connections that {limit} allows are open. Workers may take {budget}.",
            f"Lower the workers' --processes or --threads, put PgBouncer in front, or raise {limit}.",
        )


def _services_and_schedules(database: str) -> Iterator[Finding]:
    for name, error in Service.objects.using(database).exclude(error="").values_list("name", "error"):
        message = f"The housekeeping service {name!r} failed: {error}"
        yield Finding("warning", "housekeeping", message, "The workers' logs have the details.")
    failing = Schedule.objects.using(database).filter(enabled=True).exclude(last_error="")
    for name, error in failing.values_list("name", "last_error"):
        yield Finding(
            "error", "schedule", f"The schedule {name!r} cannot run: {error}", "Correct or disable it."
        )


def _subscriptions(subscriptions: Sequence[SubscriptionState]) -> Iterator[Finding]:
    for state in subscriptions:
        which = f"The subscription {state.topic}/{state.name}"
        removal = f"`manage.py pgjobs unsubscribe {shlex.join([state.topic, state.name])}`"
        if state.error:
            remedy = "Mend its handler or its broker. It carries on by itself."
            yield Finding("warning", "subscription-error", f"{which} is failing: {state.error}", remedy)
        if state.lag_seconds > LONG_WAIT_SECONDS:
            holds = state.lag_seconds > conf.settings().EVENT_RETENTION
            keeps = ", and keeps old events from being dropped" if holds else ""
            yield Finding(
                "error" if holds else "warning",
                "subscription-lag",
                f"{which} is {spell(state.lag_seconds)} behind{keeps}.",
                f"Run its consumer, give it more shards, or remove it: {removal}.",
            )
        elif not state.declared and state.kind != "sql":
            message = f"{which} is not in this code, and events are kept until it has read them."
            level: Level = "warning" if state.lag_seconds > OLD_SECONDS else "note"
            yield Finding(level, "subscription-unknown", message, f"If it is gone for good: {removal}.")
