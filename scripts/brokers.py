"""Private Redis and RabbitMQ servers on loopback ports, for the tests and the benchmarks of relays."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from scripts.postgres import free_port

HOST = "127.0.0.1"
PASSWORD = "hunter2/secret"
IN_URL = quote(PASSWORD, safe="")


@contextmanager
def serving(port: int, *command: object, env: Mapping[str, object] | None = None) -> Iterator[None]:
    """Run a server, from when it listens on the port."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    process = subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True)
    try:
        give_up_at = time.monotonic() + 100
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > give_up_at:
                raise RuntimeError(f"{command[0]} did not start.")
            time.sleep(0.01)
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class RedisServer:
    program = shutil.which("redis-server")

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.url = f"redis://:{IN_URL}@{HOST}:{self.port}/0"

    @contextmanager
    def running(self) -> Iterator[None]:
        options = ["--bind", HOST, "--port", self.port, "--dir", self.folder, "--requirepass", PASSWORD]
        with serving(self.port, self.program, *options):
            yield


class RabbitMQServer:
    # The one on Debian's PATH is a wrapper that changes user.
    program = shutil.which("rabbitmq-server", path=f"/usr/lib/rabbitmq/bin:{os.environ['PATH']}")

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.url = f"amqp://relay:{IN_URL}@{HOST}:{self.port}/%2F"

    @contextmanager
    def running(self) -> Iterator[None]:
        folder, names = self.folder, free_port()
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{self.port}\ndistribution.listener.interface = {HOST}\n"
            f"default_user = relay\ndefault_pass = {PASSWORD}\nmax_message_size = 1000000\n"
        )
        env = {
            "HOME": folder,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": names,
            "RABBITMQ_NODENAME": "relay@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder / "log",
        }
        # Left to itself, Erlang would start a name server that outlives its caller.
        with serving(names, "epmd", env=env), serving(self.port, self.program, env=env):
            yield
