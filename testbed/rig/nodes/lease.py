"""Which coordinator holds a node, and what happens when it vanishes."""

import logging
import threading
import time
from collections.abc import Callable

import zmq
from zmq.utils.monitor import recv_monitor_message

from firmware_interface.errors import DeviceError
from testbed.rig.nodes.messages import NodeBusyError, NotJoinedError, watch_connections

# With the heartbeat's 1.75 s, this keeps a lost coordinator's transmitter on for under 3 s.
RECONNECT_GRACE_S = 0.7
WATCH_INTERVAL_S = 0.05
SILENCE_RETRY_S = 1.0

_log = logging.getLogger(__name__)


class Lease:
    """Held for as long as the holder's connection is up. Its own thread watches, so a long request cannot delay it.

    A connection is known by its file descriptor; one inside the process is None, and cannot vanish.
    """

    def __init__(self, socket: zmq.Socket, silence: Callable[[], None]) -> None:
        self._events = watch_connections(socket, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._silence = silence
        self._lock = threading.RLock()
        self._connections: set[int | None] = {None}
        self._holder: str | None = None
        self._holder_connection: int | None = None
        self._lost_at_s: float | None = None
        self._may_be_on_air = False
        self._is_paused = False

    def acquire(self, coordinator: str, connection: int | None) -> None:
        with self._lock:
            self._read_events()
            is_away = self._is_paused and self._lost_at_s is not None
            if self._holder not in (None, coordinator) and not is_away:
                raise NodeBusyError(f"it is held by {self._holder}: wait for that command to end, or stop it")
            self._holder, self._is_paused = coordinator, False
            self._follow(connection)

    def require(self, coordinator: str, connection: int | None) -> None:
        with self._lock:
            if coordinator != self._holder:
                raise NotJoinedError("this coordinator does not hold it: join first")
            if self._is_paused and self._lost_at_s is not None:
                self._lost_at_s = time.monotonic()  # the time to reconnect starts when the pause ends
            self._is_paused = False
            if connection != self._holder_connection or self._lost_at_s is not None:
                self._read_events()
                # A request may have waited while the holder resumed on a newer connection.
                if connection in self._connections:
                    self._follow(connection)

    def resume(self, coordinator: str, connection: int | None) -> None:
        """Note the holder's new connection. A lease that has ended stays so, and the next request is told."""
        with self._lock:
            if coordinator == self._holder:
                self._read_events()
                self._follow(connection)

    def pause(self) -> None:
        """Keep the lease of a holder that is silent and suspended until its next request, or until another joins."""
        with self._lock:
            self._is_paused = True

    def is_held(self) -> bool:
        return self._holder is not None

    def release(self) -> None:
        with self._lock:
            self._holder = self._lost_at_s = None
            self._may_be_on_air = True
            self._silence()
            self._may_be_on_air = False

    def watch(self, stopping: threading.Event, listen: Callable[[], None]) -> None:
        """Run until `stopping`, releasing the lease of a holder that does not reconnect. `listen` may `resume` it."""
        while not stopping.wait(WATCH_INTERVAL_S):
            listen()
            with self._lock:
                self._read_events()
                expired = self._lost_at_s is not None and time.monotonic() - self._lost_at_s > RECONNECT_GRACE_S
                if (expired and not self._is_paused) or (self._may_be_on_air and self._holder is None):
                    try:
                        self.release()
                    except DeviceError as error:
                        _log.error("could not silence the transmitter, trying again: %s", error)
                        stopping.wait(SILENCE_RETRY_S)

    def close(self) -> None:
        self._events.close(linger=0)

    def _follow(self, connection: int | None) -> None:
        self._holder_connection = connection
        self._lost_at_s = None if connection in self._connections else self._lost_at_s or time.monotonic()

    def _read_events(self) -> None:
        while self._events.poll(0):
            event = recv_monitor_message(self._events)
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._connections.add(int(event["value"]))
                continue
            self._connections.discard(int(event["value"]))
            if self._holder is not None and event["value"] == self._holder_connection:
                self._lost_at_s = self._lost_at_s or time.monotonic()
