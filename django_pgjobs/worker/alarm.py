"""Waiting for a socket, or for word from another thread."""

import selectors
import socket
from contextlib import suppress

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Alarm:
    """Lets other threads and signal handlers end a wait. Ringing it twice costs no second system call."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        self.reader.setblocking(False)
        self._writer.setblocking(False)
        self._rung = False

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            with suppress(OSError):
                self._writer.send(b"!")

    def wait(self, seconds: float, also: int | None = None) -> None:
        if seconds > 0 and not self._rung:
            with _Selector() as selector:
                selector.register(self.reader, selectors.EVENT_READ)
                if also is not None:
                    selector.register(also, selectors.EVENT_READ)
                ready = selector.select(seconds)
            if not self._rung and all(key.fileobj is not self.reader for key, _ in ready):
                return
        self.reset()

    def reset(self) -> None:
        with suppress(BlockingIOError):
            self.reader.recv(4096)
        self._rung = False

    def close(self) -> None:
        self.reader.close()
        self._writer.close()
