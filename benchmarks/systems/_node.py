"""Drives a Node.js system through its `.js` file. `_node.js` is the other end."""

import json
import os
import struct
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness import starts
from benchmarks.harness.system import PROCESSES, System

HERE = Path(__file__).parent
START = struct.Struct("dd")  # A job's number and when it started.


class NodeSystem(System):
    script: str

    @contextmanager
    def installed(self) -> Iterator[None]:
        if not (HERE.parent / "node_modules").exists():
            subprocess.run(
                ["npm", "install", "--no-package-lock", "--engine-strict"], cwd=HERE.parent, check=True
            )
        command, pipe = ["node", HERE / self.script, "produce"], subprocess.PIPE
        with (
            tempfile.TemporaryDirectory() as directory,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as self.producer,
        ):
            self.fifo = f"{directory}/starts"
            os.mkfifo(self.fifo)
            threading.Thread(target=self._copy_starts, daemon=True).start()
            self._ask("install")
            yield

    def worker_commands(self, job: str) -> list[list[str]]:
        return [["node", str(HERE / self.script), "work", self.fifo]] * PROCESSES

    def enqueue_many(self, job: str, numbers: range) -> None:
        self._ask("enqueueMany", numbers.start, numbers.stop)

    def time_enqueues(self, numbers: range) -> list[tuple[float, float]]:
        return self._ask("timeEnqueues", numbers.start, numbers.stop)

    def _ask(self, *request: object) -> Any:
        print(json.dumps(request), file=self.producer.stdin)
        return json.loads(self.producer.stdout.readline())

    def _copy_starts(self) -> None:
        """Node.js cannot map the shared file, so its workers send their start times in batches."""
        slots, fifo = starts.slots(), os.open(self.fifo, os.O_RDWR)
        while data := os.read(fifo, 4096 * START.size):
            for n, started in START.iter_unpack(data):
                slots[int(n)] = started
