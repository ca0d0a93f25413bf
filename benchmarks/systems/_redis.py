"""A private Redis with no persistence, for the systems that use it as their broker."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from benchmarks.harness.system import System
from scripts.postgres import free_port

# Chosen by the first process to import this module, and inherited by its workers.
PORT = os.environ.setdefault("BENCH_REDIS_PORT", str(free_port()))
PASSWORD = os.environ.setdefault("BENCH_REDIS_PASSWORD", secrets.token_hex(16))
URL = f"redis://:{PASSWORD}@127.0.0.1:{PORT}/0"


class RedisSystem(System):
    @contextmanager
    def installed(self) -> Iterator[None]:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", PORT, "--requirepass", PASSWORD]
        with subprocess.Popen([*command, "--save", "", "--loglevel", "warning"]) as server:
            try:
                self.redis = Redis.from_url(URL, retry=Retry(ConstantBackoff(0.05), 100))
                self.redis.ping()
                yield
            finally:
                server.terminate()

    def enqueue(self, n: int) -> None:
        self.enqueue_many("noop", range(n, n + 1))
