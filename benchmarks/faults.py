"""Real workers, and seeded faults to do to them. It needs no Django, so tests and benchmarks both use it.

with Faults(command, url, seed=1, heartbeat_timeout=2, cluster=cluster) as faults:
    for _ in range(20):
        time.sleep(0.3)
        faults.inject()
    ...  # Wait for the jobs to end: the workers run until the block does.
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
import psycopg

from scripts.postgres import Cluster

KINDS = (
    "kill_child",
    "kill_supervisor",
    "kill_host",
    "freeze_child",
    "freeze_host",
    "terminate_backends",
    "restart_server",
)


class Faults:
    """Keeps `workers` copies of `command` running against the database at `url`.

    `heartbeat_timeout` must be the workers' own setting. The server is only restarted if `cluster` is given,
    and that breaks the caller's connections too.
    """

    def __init__(
        self,
        command: Sequence[str],
        url: str,
        *,
        seed: int,
        heartbeat_timeout: float,
        cluster: Cluster | None = None,
        workers: int = 2,
        kinds: Iterable[str] = KINDS,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.injected: Counter[str] = Counter()
        self._command = command
        self._url = url
        self._env = {**os.environ, "DATABASE_URL": url, "PGAPPNAME": "pgjobs job", **(env or {})}
        self._random = random.Random(seed)
        self._freeze_for = heartbeat_timeout * 1.5
        self._cluster = cluster
        self._count = workers
        self._kinds = self._deal([kind for kind in kinds if cluster or kind != "restart_server"])
        self._running: list[subprocess.Popen[bytes]] = []
        self._killed: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        for _ in range(self._count):
            self._start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        for worker in self._running:
            worker.terminate()
        for worker in self._running + self._killed:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()

    def inject(self, kind: str | None = None) -> str:
        """Do one fault and return its kind. Frozen processes and the server are running again by then."""
        kind = kind or next(self._kinds)
        # A generator of its own, so that how many choices one fault makes does not change the next.
        getattr(self, f"_{kind}")(random.Random(self._random.random()))
        self.injected[kind] += 1
        return kind

    def check(self) -> None:
        """Raise if a worker has ended by itself."""
        for worker in self._running:
            if worker.poll() is not None:
                raise RuntimeError(f"Worker {worker.pid} exited with status {worker.returncode}.")

    def orphans(self) -> list[int]:
        """Processes of killed supervisors that are still alive."""
        groups, found = {worker.pid for worker in self._killed}, []
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) in groups and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process.pid)
        return found

    def _deal(self, kinds: list[str]) -> Iterator[str]:
        """Every kind comes once in each round, so a short run has them all."""
        while True:
            yield from self._random.sample(kinds, len(kinds))

    def _start(self) -> None:
        self._running.append(
            subprocess.Popen(
                self._command,
                cwd=Path(__file__).parent.parent,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                start_new_session=True,
            )
        )

    def _pick(self, dice: random.Random) -> tuple[subprocess.Popen[bytes], psutil.Process]:
        """A worker that has started up, and one of its processes: a child or its keeper."""
        worker, deadline = dice.choice(self._running), time.monotonic() + 60
        while len(children := psutil.Process(worker.pid).children()) < 2:
            self.check()
            if time.monotonic() > deadline:
                raise RuntimeError(f"Worker {worker.pid} has had no children for a minute.")
            time.sleep(0.02)
        return worker, dice.choice(children)

    def _replace(self, worker: subprocess.Popen[bytes]) -> None:
        worker.wait()
        self._running.remove(worker)
        self._killed.append(worker)
        self._start()

    def _kill_child(self, dice: random.Random) -> None:
        with suppress(psutil.NoSuchProcess):
            self._pick(dice)[1].kill()

    def _kill_supervisor(self, dice: random.Random) -> None:
        worker, _ = self._pick(dice)
        worker.kill()
        self._replace(worker)

    def _kill_host(self, dice: random.Random) -> None:
        worker, _ = self._pick(dice)
        os.killpg(worker.pid, signal.SIGKILL)
        self._replace(worker)

    def _freeze_child(self, dice: random.Random) -> None:
        with suppress(psutil.NoSuchProcess):
            _, child = self._pick(dice)
            child.suspend()
            time.sleep(self._freeze_for)
            child.resume()

    def _freeze_host(self, dice: random.Random) -> None:
        worker, _ = self._pick(dice)
        os.killpg(worker.pid, signal.SIGSTOP)
        try:
            time.sleep(self._freeze_for)
        finally:
            os.killpg(worker.pid, signal.SIGCONT)

    def _terminate_backends(self, dice: random.Random) -> None:
        """Some or all of the workers' connections, and nobody else's."""
        sql = """
            SELECT pid FROM pg_stat_activity
            WHERE datname = current_database() AND application_name ~ '^pgjobs'
        """
        self._pick(dice)
        with psycopg.connect(self._url, autocommit=True, application_name="faults") as connection:
            pids = connection.execute(sql).fetchall()
            for pid in dice.sample(pids, dice.randint(min(1, len(pids)), len(pids))):
                connection.execute("SELECT pg_terminate_backend(%s)", pid)

    def _restart_server(self, dice: random.Random) -> None:
        assert self._cluster is not None
        self._cluster.restart("immediate")
