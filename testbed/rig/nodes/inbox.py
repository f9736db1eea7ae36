"""A node's socket. It is read even while a request runs, so that a coordinator is heard when it reconnects."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import zmq

from testbed.rig.nodes import messages
from testbed.rig.nodes.messages import Buffer

MAX_WAITING = 8

T = TypeVar("T")


class Inbox(Generic[T]):
    """The serving thread uses the socket itself, since handing each message to another thread would slow it.

    `on_arrival` is given each message's route and parts at once. What it returns waits for `take`, unless None.
    """

    def __init__(self, socket: zmq.Socket, on_arrival: Callable[[bytes, list[zmq.Frame]], T | None]) -> None:
        self._socket, self._on_arrival = socket, on_arrival
        self._lock = threading.RLock()
        self._waiting: deque[T] = deque()

    def take(self) -> T:
        with self._lock:
            while not self._waiting:
                self._receive()
            return self._waiting.popleft()

    def read_ahead(self) -> None:
        """From another thread: read what has arrived, unless the serving thread is doing so."""
        if self._lock.acquire(blocking=False):
            try:
                for _ in range(MAX_WAITING - len(self._waiting)):
                    if self._socket.poll(0):
                        self._receive()
            finally:
                self._lock.release()

    def send(self, route: bytes, message: Sequence[Buffer]) -> None:
        with self._lock:
            messages.send_in_parts(self._socket, message, [route])

    def _receive(self) -> None:
        route, *parts = messages.receive_parts(self._socket)
        if (arrival := self._on_arrival(route.bytes, parts)) is not None:
            self._waiting.append(arrival)
