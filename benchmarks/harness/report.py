"""Figures as Markdown tables of ratios."""

import os
import platform
import statistics
import subprocess
from collections.abc import Iterator
from importlib.metadata import version

from tabulate import tabulate

from benchmarks.harness.cases import Figures
from scripts.postgres import binaries


def machine() -> str:
    postgres = subprocess.check_output([binaries() / "postgres", "--version"], text=True).split()[2]
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), PostgreSQL {postgres}, "
        f"Python {platform.python_version()}, Django {version('django')}"
    )


def table(runs: dict[str, list[Figures | None]], baseline: str | None) -> str:
    """A row per case, with the median of its runs. One failed run (None) fails the row.

    Ratios are pgjobs over each row, or each row over `baseline` if the workload names one.
    """
    rows = {row: _medians(figures) for row, figures in _rows(runs)}
    if len(rows) == 1 and (only := next(iter(rows.values()))):
        pairs = [(column, _number(value)) for column, value in only.items()]
        return tabulate(
            pairs, ["", *rows], tablefmt="pipe", disable_numparse=True, colalign=["left", "right"]
        )
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    reference = baseline or "pgjobs"
    lines = []
    for case, row in rows.items():
        line = {"": case if row else f"{case} FAILED"}
        for column in columns:
            value, other = row.get(column), rows.get(reference, {}).get(column)
            line[column] = "" if value is None else _number(value)
            if len(rows) > 1 and other:
                ratio = "" if not value else f"{value / other if baseline else other / value:.2f}"
                line[f"{column} ratio"] = ratio
        lines.append(line)
    ratio_heading = f"÷ {baseline}" if baseline else "pgjobs ÷ this"
    headings = {key: key for key in lines[0]} | {f"{column} ratio": ratio_heading for column in columns}
    alignment = ["left"] + ["right"] * (len(lines[0]) - 1)
    return tabulate(lines, headings, tablefmt="pipe", disable_numparse=True, colalign=alignment)


def _rows(runs: dict[str, list[Figures | None]]) -> Iterator[tuple[str, list[Figures | None]]]:
    """A case that returns `{row: figures}` has several rows."""
    for case, figures in runs.items():
        if all(run and isinstance(next(iter(run.values())), dict) for run in figures):
            yield from ((row, [run[row] for run in figures]) for row in figures[0])
        else:
            yield case, figures


def _medians(runs: list[Figures | None]) -> dict[str, float]:
    good = [run for run in runs if run is not None]
    if len(good) < len(runs):
        return {}
    numeric = [column for column, value in good[0].items() if not isinstance(value, list)]
    return {column: statistics.median(run[column] for run in good) for column in numeric}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
