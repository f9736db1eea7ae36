"""The coordinator's socket to one node, and what is known of the TCP connection under it."""

from collections.abc import Sequence
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from firmware_interface.errors import InputError
from testbed.rig.nodes import messages
from testbed.rig.nodes.keys import secure_coordinator
from testbed.rig.nodes.messages import Buffer

RECONNECT_INTERVAL_MS = 40
"""ZeroMQ waits up to twice this between attempts, which comes out of the lease's grace."""

_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_WATCHED = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | _REFUSED


class Connection:
    """For one thread at a time. Its attributes are as of the last `read_events` or `receive`."""

    def __init__(self, context: zmq.Context, address: str, keys: Path | None, send_deadline_s: float) -> None:
        self.is_up = False
        self.has_dropped = False
        """Set when a working connection ends, even if ZeroMQ has made another since. The owner clears it."""
        self.was_refused = False
        self.was_cut_off = False
        """A handshake ended without a reason, as it does for a wrong key, or at a tunnel whose far end is down."""
        self._socket = messages.open_socket(context, zmq.DEALER)
        self._socket.sndtimeo = round(1000 * send_deadline_s)
        self._socket.reconnect_ivl = RECONNECT_INTERVAL_MS
        self._socket.immediate = True  # never queue a request for a node that is not there yet
        self._events = messages.watch_connections(self._socket, _WATCHED)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._events, zmq.POLLIN)
        try:
            if keys is not None:
                secure_coordinator(self._socket, keys)
            self._socket.connect(address)
        except (InputError, zmq.ZMQError):
            self.close()
            raise

    def can_send(self) -> bool:
        """Whether `send` would return at once."""
        return self.is_up and bool(self._socket.poll(0, zmq.POLLOUT))

    def send(self, message: Sequence[Buffer]) -> None:
        """Queue `message`. Raises `zmq.Again` if the node cannot be reached by the deadline."""
        messages.send_in_parts(self._socket, message)

    def receive(self, timeout_ms: int) -> list[zmq.Frame] | None:
        """The next message, or None once the time is up or something has happened to the connection."""
        ready = dict(self._poller.poll(timeout_ms))
        if self._socket in ready:
            return messages.receive_parts(self._socket)
        if ready:
            self.read_events()
        return None

    def read_events(self) -> None:
        while self._events.poll(0):
            event = recv_monitor_message(self._events)["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.is_up, self.was_refused, self.was_cut_off = True, False, False
            elif event == zmq.EVENT_DISCONNECTED:
                self.has_dropped |= self.is_up
                self.is_up = False
            elif event & _REFUSED:
                self.was_refused = True
            else:
                self.was_cut_off = True

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._events.close(linger=0)
            self._socket.close()
