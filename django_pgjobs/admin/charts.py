"""The geometry of the overview's charts. As SVG made here, they need no script and no inline style."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from django.utils import timezone

from django_pgjobs.operations.activity import Step
from django_pgjobs.operations.times import spell

HEIGHT = 100


@dataclass(frozen=True)
class Chart:
    title: str
    summary: str
    # The value at the top of the chart.
    top: str
    # For each step, its tooltip and its stacked parts: (kind, y, height).
    bars: list[tuple[str, list[tuple[str, str, str]]]]
    first: str


def _ceiling(value: float) -> float:
    """The next round number."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10) if power * factor >= value)


def _chart(
    title: str,
    summary: str,
    labels: Sequence[str],
    stacks: Sequence[dict[str, float]],
    write: Callable[[float], str],
    unit: str = "",
    least: float = 1,
) -> Chart:
    top = _ceiling(max(least, *(sum(stack.values()) for stack in stacks)))
    bars = []
    for label, stack in zip(labels, stacks, strict=True):
        parts, y = [], float(HEIGHT)
        for kind, value in stack.items():
            if value:
                # One failure among thousands must still show.
                height = max(HEIGHT * value / top, 1.5)
                y -= height
                parts.append((kind, f"{y:.1f}", f"{height:.1f}"))
        bars.append(
            (f"{label}: {', '.join(f'{write(value)} {kind}' for kind, value in stack.items())}", parts)
        )
    return Chart(title, summary, f"{write(top)}{unit}", bars, labels[0])


def charts(steps: Sequence[Step]) -> list[Chart]:
    length = (steps[1].start - steps[0].start).total_seconds()
    pattern = "%H:%M:%S" if length < 60 else "%H:%M" if length == 60 else "%a %H:%M"
    starts = [timezone.localtime(s.start) if timezone.is_aware(s.start) else s.start for s in steps]
    labels = [start.strftime(pattern) for start in starts]
    count, per = "{:,.0f}".format, f" in {spell(length)}"
    claimed = sum(step.claimed for step in steps)
    return [
        _chart(
            "Throughput",
            f"{count(sum(step.succeeded for step in steps))} succeeded",
            labels,
            [{"succeeded": step.succeeded} for step in steps],
            count,
            per,
        ),
        _chart(
            "Failures",
            f"{count(sum(s.retrying for s in steps))} retried, {count(sum(s.dead for s in steps))} dead",
            labels,
            [{"dead": step.dead, "retrying": step.retrying} for step in steps],
            count,
            per,
        ),
        _chart(
            "Wait time",
            f"{spell(sum(step.waited for step in steps) / claimed)} on average" if claimed else "no jobs",
            labels,
            [{"wait": step.waited / step.claimed if step.claimed else 0} for step in steps],
            spell,
            least=0.01,
        ),
    ]
