"""Draws the `old_snapshot` workload: `chart.py FIGURES.json CHART.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main(figures: str, chart: str) -> None:
    figure = Figure(figsize=(8, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for system, (run, *_) in json.loads(Path(figures).read_text())["old_snapshot"].items():
        ours = system == "pgjobs"
        axes.plot(
            run["jobs in each second"],
            label="django-pgjobs" if ours else system,
            linewidth=2.5 if ours else 1.5,
        )
    axes.set(xlabel="Seconds with an old snapshot held", ylabel="Jobs per second", ylim=0, xlim=0)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
