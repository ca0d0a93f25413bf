"""`manage.py pgjobs`. The subcommands are in `management/cli/`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError, ProgrammingError

from django_pgjobs.exceptions import JobNotFound
from django_pgjobs.management.cli import bulk, changes, reports
from django_pgjobs.management.cli.console import BAD_INPUT, NO_DATABASE, NOT_DONE, Console, printable
from django_pgjobs.management.commands import runworker
from django_pgjobs.store.databases import connection_for, migration_advice
from django_pgjobs.topics.control import UnknownSubscription


def _options_of(command: BaseCommand, top: ArgumentParser) -> ArgumentParser:
    """Django's own options may follow a subcommand. Their defaults must not undo those given before it."""
    parser = command.create_parser("", "", add_help=False)
    shared = {action.dest for action in top._actions}
    for action in parser._actions:
        if action.dest in shared:
            action.default = SUPPRESS
    return parser


class Command(BaseCommand):
    help = "Shows and changes jobs, queues and subscriptions."
    # A check that fails in some other app must not get in the way during an incident.
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        subcommands = parser.add_subparsers(title="subcommands", metavar="SUBCOMMAND", required=True)
        djangos = _options_of(BaseCommand(), parser)

        def add(run: Callable[[Console, Namespace], None], summary: str) -> ArgumentParser:
            sub: ArgumentParser = subcommands.add_parser(
                run.__name__, help=summary, description=summary, parents=[djangos], allow_abbrev=False
            )
            sub.formatter_class = parser.formatter_class
            sub.set_defaults(run=run)
            sub.add_argument("--database", metavar="ALIAS", help="The database whose queue is meant.")
            if run is not reports.metrics:
                sub.add_argument("--json", action="store_true", help="Print JSON.")
            return sub

        add(reports.status, "Count the jobs of each queue, and list workers and subscriptions.").add_argument(
            "--watch",
            nargs="?",
            const="2s",
            metavar="INTERVAL",
            help="Repeat until interrupted (default 2s).",
        )
        add(reports.show, "Show one job, and why it is not running.").add_argument("id")
        add(reports.doctor, "Say what is wrong and how to mend it. Exits 1 if anything is.")
        add(reports.metrics, "Print the Prometheus metrics.")

        option = add(changes.enqueue, "Enqueue a job.").add_argument
        option("name")
        option(
            "arguments", nargs="*", help="name=value, a JSON object, or - to read one from standard input."
        )
        option("--kwargs", metavar="JSON", help="Arguments as a JSON object.")
        option("--queue")
        option("--priority", type=int)
        option("--run-after", metavar="WHEN", help="A duration such as 10m, or a date.")
        option("--dry-run", action="store_true", help="Check the call and enqueue nothing.")

        bulk.add_arguments(add(bulk.retry, "Retry dead jobs. With ids or --status, also run later jobs now."))
        bulk.add_arguments(add(bulk.cancel, "Cancel jobs that have not ended."))
        bulk.add_arguments(add(bulk.discard, "Give up on dead jobs."))
        bulk.add_arguments(add(bulk.rerun, "Enqueue archived jobs again, as new jobs."))
        bulk.add_arguments(move := add(bulk.move, "Move jobs that are not running to another queue."))
        move.add_argument("--to", required=True, metavar="QUEUE")

        add(changes.pause, "Stop workers from starting a queue's jobs.").add_argument("queues", nargs="+")
        add(changes.resume, "Let a paused queue run again.").add_argument("queues", nargs="+")

        rewind = add(changes.rewind, "Deliver a topic's events to a subscription again.")
        for sub in (rewind, add(changes.unsubscribe, "Remove a subscription.")):
            sub.add_argument("topic")
            sub.add_argument("name")
            sub.add_argument("--yes", "-y", action="store_true", help="Do not ask at a terminal.")
        rewind.add_argument("--to", required=True, metavar="WHEN", help="A duration such as 2h, or a date.")

        worker = _options_of(runworker.Command(), parser)
        subcommands.add_parser("worker", help="The same as runworker.", parents=[worker]).set_defaults(
            run=None
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if (run := options.pop("run")) is None:
            runworker.Command().execute(**options)
            return
        try:
            options["database"] = connection_for(options["database"]).alias
            with migration_advice():
                run(Console(self, options.get("json", False)), Namespace(**options))
        except (JobNotFound, UnknownSubscription) as error:
            raise CommandError(printable(error), returncode=NOT_DONE) from None
        except (ImproperlyConfigured, ValueError) as error:
            raise CommandError(printable(error), returncode=BAD_INPUT) from None
        except OperationalError as error:
            raise CommandError(f"The database failed: {error}", returncode=NO_DATABASE) from None
        except ProgrammingError as error:
            raise CommandError(error, returncode=NO_DATABASE) from None
