"""`--reload`: runs the worker in a new interpreter, and again whenever the project's code changes.

Django's own reloader ends its process at once, which would cut jobs short.
"""

import dataclasses
import logging
import sys
import time
from contextlib import suppress
from multiprocessing.sharedctypes import RawValue
from pathlib import Path
from typing import Any

from django.apps import apps
from django.utils.autoreload import iter_all_python_module_files

from django_pgjobs.worker import processes
from django_pgjobs.worker.config import Config
from django_pgjobs.worker.supervisor import Supervisor

logger = logging.getLogger("django_pgjobs.worker")

LOOK_SECONDS = 0.3


class _Sources:
    """The modules that were loaded at start-up, and every module of the project's own apps."""

    def __init__(self) -> None:
        self._modules = iter_all_python_module_files()
        folders = [Path(app.path) for app in apps.get_app_configs() if app.name != "django_pgjobs"]
        self._folders = [path for path in folders if not {"site-packages", "dist-packages"} & {*path.parts}]
        self._seen = self._look()

    def _look(self) -> dict[Path, int]:
        times = {}
        for path in self._modules.union(*(folder.rglob("*.py") for folder in self._folders)):
            with suppress(OSError):
                times[path] = path.stat().st_mtime_ns
        return times

    def changed(self) -> Path | None:
        earlier, self._seen = self._seen, self._look()
        return min((path for path, _ in earlier.items() ^ self._seen.items()), default=None)


def run(config: Config) -> int:
    """Returns the exit code."""
    sources, signals = _Sources(), 0
    # A terminal signals both processes, so the count is shared rather than each signal passed on.
    stops = RawValue("i", 0)

    def on_signal() -> None:
        nonlocal signals
        stops.value = signals = signals + 1

    with processes.stop_signals_handled(on_signal):
        while True:
            spawning = dataclasses.replace(config, start_method="spawn")
            worker = processes.start(spawning, f"{__name__}.main", config, stops)
            has_failed = False
            while not signals and (path := sources.changed()) is None:
                time.sleep(LOOK_SECONDS)
                if not has_failed and not worker.is_alive() and not signals:
                    has_failed = True
                    logger.error("The worker %s: waiting for a change", processes.describe_exit(worker))
            if not signals:
                logger.info("%s changed: restarting", path)
            stops.value = max(signals, 1)
            worker.join()
            stops.value = 0
            if signals:
                return int(worker.exitcode != 0)


def main(spawned_with: Config, config: Config, stops: Any) -> None:
    sys.exit(Supervisor(config, lambda: 2 if processes.is_orphan() else stops.value).run())
