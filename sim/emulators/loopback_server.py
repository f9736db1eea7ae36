"""The base of every emulator that listens on a TCP port."""

import socket
import socketserver
import threading
from contextlib import suppress

ANY_LOOPBACK_PORT = ("127.0.0.1", 0)


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Gives each client a `handler` in a thread of its own, until `close`."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(
        self, handler: type[socketserver.BaseRequestHandler], address: tuple[str, int] = ANY_LOOPBACK_PORT
    ) -> None:
        super().__init__(address, handler)
        self.host, self.port = self.socket.getsockname()
        self.closing = threading.Event()
        self.clients: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._accept, name=f"{type(self).__name__} {self.port}", daemon=True)
        self._thread.start()

    def drop_connections(self) -> None:
        """Cut every client off, as a USB reset does. Their buffers are freed, and settings stay."""
        for client in list(self.clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Pull the plug. Safe to repeat."""
        if not self.closing.is_set():
            self.closing.set()
            socket.create_connection((self.host, self.port)).close()  # wakes the accepting thread
            self._thread.join()
            self.server_close()
            self.drop_connections()

    def process_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        self.clients.add(request)
        super().process_request(request, client_address)

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        try:
            with suppress(ConnectionError):
                super().finish_request(request, client_address)
        finally:
            self.clients.discard(request)

    def _accept(self) -> None:
        while not self.closing.is_set():
            self.handle_request()
