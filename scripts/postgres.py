"""A private, throwaway PostgreSQL cluster for the tests, the benchmarks and the demo.

As a command, `python scripts/postgres.py CMD...` runs CMD with DATABASE_URL pointing at such a cluster,
unless DATABASE_URL is set already. PG_BIN chooses the directory of PostgreSQL's programs.
"""

import functools
import os
import pwd
import re
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

OLDEST_VERSION = 15
IS_ROOT = os.geteuid() == 0
# Root's home is closed to the unprivileged user that runs the server.
CONDA_PREFIX = (Path("/var/cache") if IS_ROOT else Path.home() / ".cache") / "django-pgjobs/postgresql"
USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)


class ClusterError(Exception):
    """PostgreSQL is missing, or one of its programs failed."""


class Cluster:
    """A cluster on a free loopback port. Entering creates and starts it; leaving deletes it.

    `settings` are server parameters, read at each start. The rest keep PostgreSQL's defaults.
    """

    host = "127.0.0.1"
    user = "postgres"
    data_dir: Path

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self.settings = dict(settings or {})
        self.bin_dir = binaries()
        self.port = free_port()
        self.password = secrets.token_hex(16)

    def __enter__(self) -> Self:
        # Not TMPDIR when root: the server's user may have no way into it.
        self.directory = Path(tempfile.mkdtemp(prefix="pgjobs-", dir="/tmp" if IS_ROOT else None))
        self.data_dir = self.directory / "data"
        self.log_file = self.directory / "server.log"
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory)

    @property
    def url(self) -> str:
        return self.url_for("postgres")

    def url_for(self, database: str) -> str:
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def start(self) -> None:
        """Start the server and return once it accepts connections."""
        settings = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": ""}
        options = shlex.join(f"--{name}={value}" for name, value in (settings | self.settings).items())
        try:
            self.tool("pg_ctl", "start", "--wait", "--log", self.log_file, "--options", options)
        except ClusterError as error:
            raise ClusterError(f"{error}\n{self.log_file.read_text()[-2000:]}") from None

    def stop(self, mode: str = "fast") -> None:
        """Stop the server if it runs. The mode "immediate" is a crash: the next start replays the WAL."""
        try:
            self.tool("pg_ctl", "status")
        except ClusterError:
            return
        self.tool("pg_ctl", "stop", "--wait", "--mode", mode)

    def restart(self, mode: str = "immediate") -> None:
        self.stop(mode)
        self.start()

    def tool(self, name: str, *args: str | Path, input: str = "") -> str:
        """Run one of PostgreSQL's programs against this cluster, as its owner, and return what it printed.

        It runs in `self.directory`, where it may write files.
        """
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PG")} | {
            "PGDATA": str(self.data_dir),
            "PGHOST": self.host,
            "PGPORT": str(self.port),
            "PGUSER": self.user,
            "PGPASSWORD": self.password,
            "HOME": str(self.directory),
            "LC_ALL": "C",
        }
        done = subprocess.run(
            [self.bin_dir / name, *args],
            input=input,
            capture_output=True,
            encoding="utf-8",
            cwd=self.directory,
            env=environment,
            **_owner(),
        )
        if done.returncode:
            raise ClusterError(f"{name} exited with status {done.returncode}:\n{done.stderr}")
        return str(done.stdout)

    def _create(self) -> None:
        password_file = self.directory / "password"
        password_file.write_text(self.password)
        if owner := _owner():
            for path in (password_file, self.directory):
                os.chown(path, owner["user"], owner["group"])
        login = (f"--username={self.user}", f"--pwfile={password_file}", "--auth=scram-sha-256")
        self.tool("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")


def free_port() -> int:
    with socket.create_server((Cluster.host, 0)) as listener:
        return int(listener.getsockname()[1])


def _owner() -> dict[str, Any]:
    """The `subprocess` arguments that leave root behind, since PostgreSQL refuses to run as root."""
    if not IS_ROOT:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


@functools.cache
def binaries() -> Path:
    """The directory of PostgreSQL's programs: PG_BIN, else the machine's newest, else a new installation."""
    if chosen := os.environ.get("PG_BIN"):
        if _version(Path(chosen)) < OLDEST_VERSION:
            raise ClusterError(
                f"PG_BIN={chosen} holds no PostgreSQL server, version {OLDEST_VERSION} or later."
            )
        return Path(chosen).absolute()
    if found := _newest_installed():
        return found
    _install()
    if found := _newest_installed():
        return found
    raise ClusterError(f"Install PostgreSQL {OLDEST_VERSION} or later, or set PG_BIN or DATABASE_URL.")


def _newest_installed() -> Path | None:
    places = [place for pattern in USUAL_PLACES for place in Path("/").glob(pattern)]
    places.append(CONDA_PREFIX / "bin")
    if on_path := shutil.which("postgres"):
        places.append(Path(on_path).resolve().parent)
    newest = max(places, key=_version)
    return newest if _version(newest) >= OLDEST_VERSION else None


def _version(directory: Path) -> int:
    """The major version of the server in `directory`, or 0 if it holds none."""
    if not (directory / "postgres").is_file():
        return 0
    match = re.search(r"\d+", subprocess.check_output([directory / "postgres", "--version"], text=True))
    return int(match[0]) if match else 0


def _install() -> None:
    commands: list[list[str]] = []
    conda = shutil.which("micromamba") or shutil.which("conda")
    if shutil.which("apt-get") and (IS_ROOT or (shutil.which("sudo") and not conda)):
        apt = [*([] if IS_ROOT else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        commands = [[*apt, "update"], [*apt, "install", "--yes", "postgresql"]]
    elif shutil.which("brew"):
        commands = [["brew", "install", "postgresql@17"]]
    elif conda:
        channel = ["--override-channels", "--channel", "conda-forge"]
        commands = [[conda, "create", "--yes", "--prefix", str(CONDA_PREFIX), *channel, "postgresql"]]
    for command in commands:
        print(
            f"No PostgreSQL {OLDEST_VERSION} or later found. Running: {shlex.join(command)}", file=sys.stderr
        )
        if subprocess.call(command, stdout=sys.stderr):
            raise ClusterError("Could not install PostgreSQL. Install it, or set PG_BIN or DATABASE_URL.")


def main(command: list[str]) -> int:
    if not command:
        raise SystemExit(__doc__)
    if os.environ.get("DATABASE_URL"):
        os.execvp(command[0], command)

    child: subprocess.Popen[bytes] | None = None

    def on_signal(number: int, frame: object) -> None:
        if child is None:
            raise SystemExit(128 + number)
        # A terminal has sent its Ctrl-C to the command too, and a second one often means "stop at once".
        if number != signal.SIGINT or not _in_foreground():
            child.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, on_signal)
    # Nothing in it outlives the command, and tests that run side by side each start workers.
    with Cluster({"fsync": "off", "max_connections": 400}) as cluster:
        child = subprocess.Popen(command, env=os.environ | {"DATABASE_URL": cluster.url})
        status = child.wait()
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (ClusterError, FileNotFoundError) as error:
        sys.exit(str(error))
