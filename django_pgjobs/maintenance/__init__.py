"""Housekeeping, which runs on a thread of each worker's keeper process."""

import threading


def run(database: str, stop: threading.Event) -> None:
    stop.wait()
