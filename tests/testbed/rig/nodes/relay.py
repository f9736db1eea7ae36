"""A TCP relay on loopback, standing in for a network that is slow, drops its connections, or goes dead."""

import socket
import threading
import time
from contextlib import suppress

CHUNK_BYTES = 16384


class Relay:
    def __init__(self, address, rate_bit_s=None):
        host, port = address.removeprefix("tcp://").split(":")
        self._target, self._rate_bit_s = (host, int(port)), rate_bit_s
        self.node_address = address
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.carried_bytes = 0
        self._ends, self._lock = [], threading.Lock()
        self._down_until_s, self._dead = 0.0, False
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self, duration_s):
        """Close every connection, and each new one for `duration_s`. Returns at once."""
        with self._lock:
            self._down_until_s = time.monotonic() + duration_s
            for end in self._ends:
                _shut(end)

    def go_dead(self):
        """Carry nothing more and close nothing, like a pulled cable."""
        self._dead = True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop(float("inf"))
        _shut(self._listener)
        for end in (self._listener, *self._ends):
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._carry(self._listener.accept()[0])

    def _carry(self, near):
        with self._lock:
            if time.monotonic() < self._down_until_s:
                near.close()
                return
            far = socket.create_connection(self._target)
            self._ends += [near, far]
        for source, sink in ((near, far), (far, near)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        free_at_s = 0.0
        with suppress(OSError):
            while (chunk := source.recv(CHUNK_BYTES)) and not self._dead:
                if self._rate_bit_s:
                    # Up to 50 ms of a late wake-up is made good, so the rate holds on a busy machine.
                    free_at_s = max(free_at_s, time.monotonic() - 0.05) + 8 * len(chunk) / self._rate_bit_s
                    time.sleep(max(free_at_s - time.monotonic(), 0))
                sink.sendall(chunk)
                self.carried_bytes += len(chunk)
        if not self._dead:
            _shut(source)
            _shut(sink)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
