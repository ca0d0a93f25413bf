"""What the tests of workers share."""

import socket
import threading
from contextlib import suppress

import psutil
from django.db import connection
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support import database_url


def pgjobs(**settings):
    return {"PGJOBS": settings}


# Short enough to wait out, and long enough for a loaded machine.
QUICK_HEARTBEAT = pgjobs(HEARTBEAT_TIMEOUT=3)


def settings_with(folder, code):
    """The environment for a worker whose settings module also runs `code`."""
    (folder / "extended_settings.py").write_text(f"from tests.settings import *\n{code}\n")
    return {"PYTHONPATH": str(folder), "DJANGO_SETTINGS_MODULE": "extended_settings"}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def sql(statement, *params):
    with connection.cursor() as cursor:
        cursor.execute(statement, params or None)
        return cursor.fetchall() if cursor.description is not None else None


def backends(role="", where="true"):
    """The server processes of the workers' connections."""
    found = sql(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        f" AND starts_with(application_name, %s) AND {where}",
        f"pgjobs {role}",
    )
    return {pid for (pid,) in found}


def terminate(pids):
    assert pids
    sql("SELECT pg_terminate_backend(pid, 10000) FROM unnest(%s) pid", list(pids))


def error_types(handle):
    return [error.type.rpartition(".")[2] for error in handle.refresh().errors]


class Proxy:
    """A network between a worker and the test database, which can fail."""

    def __init__(self):
        target = conninfo_to_dict(database_url())
        self._target = target["host"], int(target.get("port", 5432))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = make_conninfo(
            database_url(), host="127.0.0.1", port=self._listener.getsockname()[1], sslmode="disable"
        )
        self.is_down = False
        # The next answer that holds these bytes is lost, and its connection with it.
        self.lose_reply_with = None
        self._sockets = []
        self._silent = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def fall_silent(self):
        """The open connections stay open, and carry nothing any more."""
        self._silent.update(self._sockets)

    def go_down(self):
        self.is_down = True
        self._cut(*self._sockets)

    def close(self):
        self._cut(self._listener, *self._sockets)
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_down:
                    client.close()
                    continue
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for ends in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, is_reply):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_reply and self.lose_reply_with and self.lose_reply_with in data:
                    self.lose_reply_with = None
                    break
                if source not in self._silent:
                    sink.sendall(data)
        self._cut(source, sink)

    @staticmethod
    def _cut(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
