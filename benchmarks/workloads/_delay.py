"""A loopback proxy that holds every packet for a while: `python -m ... LISTEN_PORT SERVER_PORT SECONDS`."""

import queue
import socket
import sys
import threading
import time
from contextlib import suppress


def carry(source: socket.socket, target: socket.socket, delay: float) -> None:
    under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def receive() -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                under_way.put((time.monotonic() + delay, data))
        under_way.put((0, b""))

    def deliver() -> None:
        with suppress(OSError):
            while (packet := under_way.get())[1]:
                time.sleep(max(0, packet[0] - time.monotonic()))
                target.sendall(packet[1])
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    for work in (receive, deliver):
        threading.Thread(target=work, daemon=True).start()


def main(listen_port: str, server_port: str, delay: str) -> None:
    with socket.create_server(("127.0.0.1", int(listen_port))) as listener:
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", int(server_port)))
            carry(client, server, float(delay))
            carry(server, client, float(delay))


if __name__ == "__main__":
    main(*sys.argv[1:])
