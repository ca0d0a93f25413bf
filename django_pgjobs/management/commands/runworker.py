"""`manage.py runworker`."""

import argparse
import dataclasses
import logging
import multiprocessing
import sys
from contextlib import closing
from typing import Any

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError
from django.db.migrations.executor import MigrationExecutor

from django_pgjobs import conf, maintenance, probe
from django_pgjobs.durations import seconds
from django_pgjobs.jobs import registry
from django_pgjobs.jobs.names import clean_queue
from django_pgjobs.store.databases import connection_for
from django_pgjobs.worker import logs, processes, reload
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.link import Link
from django_pgjobs.worker.supervisor import Supervisor

logger = logging.getLogger("django_pgjobs.worker")


class Command(BaseCommand):
    help = "Runs jobs until it is stopped."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--queues", help="Serve only these queues, separated by commas. By default, every queue.")
        add("--exclude-queues", help="Never serve these queues.")
        add("--processes", type=int, help=f"Processes that run jobs (default {Config.processes}).")
        add(
            "--threads", type=int, help=f"Threads in each (default {Config.threads}); 1 uses its main thread."
        )
        add("--burst", action="store_true", help="Exit once nothing is due, unread or running.")
        add("--reload", action="store_true", help="Restart when the code changes. For development.")
        add(
            "--shutdown-timeout",
            type=float,
            metavar="S",
            help=f"Seconds that jobs get to finish (default {Config.shutdown_timeout:g}).",
        )
        add("--max-jobs", type=int, metavar="N", help="Replace a process after this many jobs.")
        add("--max-memory", type=int, metavar="MB", help="Replace a process that has grown past this.")
        add("--database", metavar="ALIAS", help="The database whose queue to serve.")
        add("--health-file", metavar="PATH", help="Keep this file for `python -m django_pgjobs.probe`.")
        add(
            "--start-method",
            choices=[name for name in ("fork", "spawn") if name in multiprocessing.get_all_start_methods()],
            help=f"How processes are started (default {Config.start_method}).",
        )

    def execute(self, *args: Any, **options: Any) -> Any:
        # Until the supervisor takes over there is nothing to finish. A container's first process would
        # ignore a signal that it has no handler for.
        with processes.stop_signals_handled(sys.exit):
            return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            config = _config(options)
        except (ImproperlyConfigured, TypeError, ValueError) as error:
            raise CommandError(error) from None
        logs.set_up(config.verbosity)
        registry.discover()
        _check_health_file(config)
        _check_database(config)
        _warn_of_unknown_queues(config)
        logger.info(
            "Serving %s on the database %r with %d processes of %d threads, and at most %d connections",
            "every queue" if config.queues is None else ", ".join(config.queues),
            config.database,
            config.processes,
            config.threads,
            config.max_connections,
        )
        if config.burst:
            maintenance.run_once(config.database)
        if code := reload.run(config) if config.reload else Supervisor(config).run():
            sys.exit(code)


def _config(options: dict[str, Any]) -> Config:
    given = {f.name: options[f.name] for f in dataclasses.fields(Config) if options.get(f.name) is not None}
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if name in {"queues", "exclude_queues"}:
            parts = value.split(",") if isinstance(value, str) else value
            given[name] = tuple(dict.fromkeys(clean_queue(part, flag) for part in parts if part.strip()))
        elif name in {"processes", "threads"}:
            conf.whole_number(value, flag, high=1000)
        elif name in {"max_jobs", "max_memory"}:
            conf.whole_number(value, flag)
        elif name == "shutdown_timeout":
            seconds(value, flag, zero=True)
    config = Config(**{**given, "database": connection_for(options["database"]).alias})
    if config.queues is not None and not set(config.queues) - set(config.exclude_queues):
        raise ValueError("--queues leaves no queue to serve.")
    if config.reload and config.burst:
        raise ValueError("--reload cannot be used with --burst, which exits by itself.")
    return config


def _check_health_file(config: Config) -> None:
    if config.health_file is not None:
        try:
            probe.write(config.health_file, ready=False)
        except OSError as error:
            raise CommandError(f"--health-file cannot be written: {error}") from None


def _check_database(config: Config) -> None:
    """A database that is down is waited for, except in a burst."""
    connection = connection_for(config.database)
    try:
        # Django's own connection could wait for minutes, on its pool or on a host that does not answer.
        with closing(Link(config.database, "start-up")) as link:
            link.cursor()
        executor = MigrationExecutor(connection)
        is_behind = executor.migration_plan(executor.loader.graph.leaf_nodes("django_pgjobs"))
        has_tables = "pgjobs_job" in connection.introspection.table_names()
    except (psycopg.OperationalError, OperationalError) as error:
        if config.burst:
            raise CommandError(f"Cannot connect to the database {config.database!r}: {error}") from None
        return
    finally:
        connection.close()
    if is_behind or not has_tables:
        raise CommandError(
            f"The tables of django-pgjobs are missing or out of date in the database {config.database!r}: "
            f"run `manage.py migrate --database {config.database}`."
        )


def _warn_of_unknown_queues(config: Config) -> None:
    known = {job.policy.queue for job in registry.all_jobs()} | {"default"}
    for queue in (*(config.queues or ()), *config.exclude_queues):
        if queue not in known:
            logger.warning("No job is declared with the queue %r. %s", queue, conf.suggest(queue, known))
