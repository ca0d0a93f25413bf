"""Talking to the person, or the script, that runs a subcommand."""

import sys
from collections.abc import Sequence
from typing import Any

import msgspec
from django.core.management.base import BaseCommand, CommandError

# Exit codes.
NOT_DONE = 1
BAD_INPUT = 2
NO_DATABASE = 3
INTERRUPTED = 130


def printable(text: object) -> str:
    """Errors and arguments are users' text, and must not send a terminal commands."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


class Console:
    def __init__(self, command: BaseCommand, as_json: bool) -> None:
        self.command = command
        self.as_json = as_json

    def data(self, value: Any) -> None:
        """With --json this is all of the standard output, one document to a line."""
        if self.as_json:
            self.command.stdout.write(msgspec.json.encode(value).decode())
            self.command.stdout.flush()

    def say(self, text: object = "", style: str | None = None) -> None:
        if not self.as_json:
            self.command.stdout.write(
                f"{printable(text)}\n", getattr(self.command.style, style) if style else None
            )

    def aside(self, text: object) -> None:
        self.command.stderr.write(printable(text), str)

    def table(
        self, headings: Sequence[str], rows: Sequence[Sequence[object]], *, text_columns: int = 1
    ) -> None:
        """Columns after the first `text_columns` are aligned as numbers."""
        lines = [[printable(cell).replace("\n", " ") for cell in row] for row in (headings, *rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for number, line in enumerate(lines):
            cells = (
                c.ljust(widths[i]) if i < text_columns else c.rjust(widths[i]) for i, c in enumerate(line)
            )
            self.say("  ".join(cells).rstrip(), None if number else "MIGRATE_LABEL")

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty()

    def confirm(self, question: str) -> None:
        """A script is never asked."""
        if not self.can_ask:
            return
        self.command.stderr.write(f"{printable(question)} [y/N] ", str, ending="")
        self.command.stderr.flush()
        if sys.stdin.readline().strip().lower() not in {"y", "yes"}:
            raise CommandError("Nothing was changed.", returncode=NOT_DONE)
