"""Probes for a worker that was started with `--health-file PATH`. They load neither Django nor a driver.

`python -m django_pgjobs.probe live PATH` exits 0 while the supervisor runs, whatever the database does.
`python -m django_pgjobs.probe ready PATH` exits 0 while the worker can also take jobs.
"""

import argparse
import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger("django_pgjobs.worker")

WRITE_SECONDS = 1
# How old the file may be for each probe.
OLDEST = {"live": 60, "ready": 5}


def write(path: str, ready: bool) -> None:
    draft = Path(f"{path}.new")
    draft.write_text(f"{'ready' if ready else 'live'} {time.monotonic()}\n")
    try:
        os.replace(draft, path)
    except OSError:
        draft.unlink()
        raise


class Reporter:
    """The supervisor's side. With no path it does nothing."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._ready = self._has_failed = False
        self._due_at = 0.0

    def report(self, ready: bool) -> None:
        if self._path is None or (ready == self._ready and time.monotonic() < self._due_at):
            return
        self._ready, self._due_at = ready, time.monotonic() + WRITE_SECONDS
        try:
            write(self._path, ready)
            self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                logger.error("The health file cannot be written: %s", error)
            self._has_failed = True

    def close(self) -> None:
        if self._path is not None:
            with suppress(OSError):
                os.unlink(self._path)


def problem(probe: str, path: str) -> str | None:
    try:
        state, written_at = Path(path).read_text().split()
        # A file from before a reboot can be from the future.
        age = abs(time.monotonic() - float(written_at))
    except OSError as error:
        return f"{error}. Is `runworker --health-file {path}` running?"
    except ValueError:
        return f"{path} is not a worker's health file."
    if age > OLDEST[probe]:
        return f"The worker last reported {age:.0f} s ago."
    if probe == "ready" and state != "ready":
        return "The worker is starting, stopping, or cannot reach its database."
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m django_pgjobs.probe", description=__doc__)
    parser.add_argument("probe", choices=OLDEST, type=str.lower)
    parser.add_argument("path")
    sys.exit(problem(**vars(parser.parse_args())))
