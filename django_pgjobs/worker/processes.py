"""Starting and ending the worker's processes, by fork or by spawn."""

import multiprocessing
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import django
import psutil
from django.conf import settings
from django.core.cache import close_caches
from django.db import connections
from django.utils.module_loading import import_string

from django_pgjobs.store.connections import worker_settings
from django_pgjobs.worker import logs
from django_pgjobs.worker.config import Config

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A process that is not ready after this long is given up on.
START_SECONDS = 60
# Programs that a job runs inherit this variable, so they can be found after their parent has died.
_ANCESTOR = "PGJOBS_PROCESS"


def _mask_stop_signals(blocked: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK, STOP_SIGNALS)


def start(config: Config, target: str, *args: object) -> BaseProcess:
    """Call the function at the dotted path `target` with `config` and `args`, in a new process.

    Stop signals wait there until it calls `handle_stop_signals`.
    """
    if config.start_method == "fork":
        _close_sockets()
    elif sys.platform != "win32":
        # Starting this helper unblocks the stop signals, so it must not happen below.
        resource_tracker.ensure_running()
    context: Any = multiprocessing.get_context(config.start_method)
    # A test runner renames the databases after the settings are loaded.
    names = {alias: database["NAME"] for alias, database in connections.settings.items()}
    process: BaseProcess = context.Process(target=_enter, args=(config, names, target, args), name=target)
    _mask_stop_signals(True)
    try:
        process.start()
    finally:
        _mask_stop_signals(False)
    return process


def _close_sockets() -> None:
    """Two processes on one socket would read each other's replies, and a pool's threads die in a fork."""
    connection: Any
    for connection in connections.all(initialized_only=True):
        connection.close()
        if connection.vendor == "postgresql":
            connection.close_pool()
    close_caches()


def _enter(config: Config, names: dict[str, str], target: str, args: tuple[object, ...]) -> None:
    os.environ[_ANCESTOR] = f"{os.getppid()}/{os.getpid()}"
    if config.start_method != "fork":
        for alias, name in names.items():
            settings.DATABASES[alias]["NAME"] = name
        django.setup()
        logs.set_up(config.verbosity)
        import_string("django_pgjobs.jobs.registry.discover")()
        _close_sockets()
    connections.settings[config.database].update(worker_settings(config.database, "job"))
    try:
        import_string(target)(config, *args)
    finally:
        logs.flush()


def pipe() -> tuple[Connection, Connection]:
    return multiprocessing.Pipe()


def handle_stop_signals(handler: Callable[[], None]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: handler())
    _mask_stop_signals(False)


@contextmanager
def stop_signals_handled(handler: Callable[[], None]) -> Iterator[None]:
    earlier = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    handle_stop_signals(handler)
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


def restore_signals_after_fork() -> None:
    """Processes that a job forks must be stoppable in the usual way."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: [signal.signal(n, signal.SIG_DFL) for n in STOP_SIGNALS])


def is_orphan() -> bool:
    parent = multiprocessing.parent_process()
    if parent is None:
        return False
    # Forked siblings keep the pipe behind `is_alive()` open, and Windows never changes a parent's id.
    return not parent.is_alive() if sys.platform == "win32" else os.getppid() != parent.pid


def is_suspended(process: BaseProcess) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
    return False


def describe_exit(process: BaseProcess) -> str:
    code = process.exitcode or 0
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names.get(code, f'signal {-code}')}" if code < 0 else f"exited with code {code}"


def kill_family(head: psutil.Process) -> None:
    """Kill a process, unless it is this one, and whatever it started."""
    family = [head]
    with suppress(psutil.Error):
        family += head.children(recursive=True)
    # The head goes first, or its jobs would record the deaths of their subprocesses as failures.
    for member in family:
        if member.pid != os.getpid():
            with suppress(psutil.Error):
                member.kill()


def kill(process: BaseProcess) -> None:
    """End a process, and whatever its jobs started."""
    if process.is_alive():
        with suppress(psutil.Error):
            kill_family(psutil.Process(process.pid))
        process.kill()
    process.join()


def kill_leftovers(ended: BaseProcess) -> None:
    """End the processes that its jobs had started, since those jobs are about to run again."""
    mark = f"{os.getpid()}/{ended.pid}"
    # They can fork while they are being listed.
    for _ in range(5):
        has_forks = sys.platform == "linux" and not wait([ended.sentinel], 0.01)
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(_ANCESTOR) == mark or (has_forks and _is_fork(process, ended)):
                    kill_family(process)
        if not has_forks:
            return


def _is_fork(process: psutil.Process, origin: BaseProcess) -> bool:
    """A fork does not show the changed environment, but it holds the writing end of the sentinel's pipe."""
    name = f"pipe:[{os.fstat(origin.sentinel).st_ino}]"
    for file in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if os.readlink(file) == name and _is_for_writing(process, file.name):
                # Another job's fork may have caught the pipe too, but is no orphan. Process 1 adopts orphans.
                return os.getpid() == 1 or psutil.Process() not in process.parents()
    return False


def _is_for_writing(process: psutil.Process, descriptor: str) -> bool:
    """The mode of the link would say so on Linux, but not in gVisor."""
    flags = re.search(r"flags:\s*(\d+)", Path(f"/proc/{process.pid}/fdinfo/{descriptor}").read_text())
    return flags is not None and bool(int(flags[1], 8) & os.O_WRONLY)
