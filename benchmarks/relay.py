"""A slow link to a server on loopback, so that bytes and round trips take the time that they do in a cloud.

It passes bytes on unread, which keeps it cheap. Over HTTP/1.1, a request starts whenever the client speaks after the
server has.
"""

from __future__ import annotations

import mmap
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_PIECE_BYTES = 1 << 20
_HANDSHAKES = 2  # round trips that open a connection: TCP and TLS 1.3
_SHORTEST_SLEEP = 0.002


class Traffic(NamedTuple):
    requests: int
    bytes_up: int
    bytes_down: int


class Lane:
    """One direction of the link, which all connections share."""

    def __init__(self, bytes_per_second: float) -> None:
        self.bytes_carried, self._rate, self._free_at, self._lock = 0, bytes_per_second, 0.0, threading.Lock()

    def carry(self, size: int) -> None:
        with self._lock:
            now = time.monotonic()
            self.bytes_carried += size
            self._free_at = max(self._free_at, now) + size / self._rate
            wait = self._free_at - now
        if wait > _SHORTEST_SLEEP:  # a shorter one stays owed
            time.sleep(wait)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, server_port: int, round_trip_seconds: float, bytes_per_second: float) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port, self._server_port, self._round_trip = self.server_address[1], server_port, round_trip_seconds
        self._up, self._down = Lane(bytes_per_second), Lane(bytes_per_second)
        self._requests, self._lock = 0, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def traffic(self) -> Traffic:
        return Traffic(self._requests, self._up.bytes_carried, self._down.bytes_carried)

    def finish_request(self, client: socket.socket, _: object) -> None:
        answered = threading.Event()
        answered.set()

        def ask(size: int) -> None:
            if answered.is_set():
                answered.clear()
                with self._lock:
                    self._requests += 1
                time.sleep(self._round_trip)
            self._up.carry(size)

        def answer(size: int) -> None:
            answered.set()
            self._down.carry(size)

        time.sleep(_HANDSHAKES * self._round_trip)
        with socket.create_connection(("127.0.0.1", self._server_port)) as server:
            (replies := threading.Thread(target=_pump, args=(server, client, answer), daemon=True)).start()
            _pump(client, server, ask)
            replies.join()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


def _pump(source: socket.socket, target: socket.socket, wait: Callable[[int], None]) -> None:
    piece = memoryview(mmap.mmap(-1, _PIECE_BYTES))  # whose pages cost nothing until they are used
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(piece):
            wait(size)
            target.sendall(piece[:size])
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
