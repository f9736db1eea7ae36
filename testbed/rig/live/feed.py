"""Sends snapshots over PUB/SUB on loopback."""

import secrets
import threading
import time
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import zmq

from firmware_interface.json_format import JsonFormat
from testbed.rig import unconfirmed
from testbed.rig.live.endings import forget_ending, note_ending
from testbed.rig.live.snapshot import Snapshot
from testbed.rig.nodes.messages import encode
from testbed.store.folders import write_atomically

ADDRESS_FILE = ".live"
INTERVAL_S = 0.05
HEARTBEAT_S = 0.25
LINGER_S = 1.0
"""For how long a point stays on show, with its own reading, while the next has none. Short points would only blink."""


class Address(msgspec.Struct, frozen=True):
    """The address file. It names no host, so a folder from elsewhere cannot send a viewer off loopback."""

    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    topic: str
    """Starts each message. A killed run leaves its file behind, and another run may get its port."""

    @staticmethod
    def read(folder: Path) -> "Address | None":
        path = folder / ADDRESS_FILE
        try:
            return ADDRESS_FORMAT.decode(path.read_bytes(), str(path))
        except FileNotFoundError:
            return None


ADDRESS_FORMAT = JsonFormat("live feed", 1, Address)


class LiveFeed:
    """Shows values to `ris-testbed monitor FOLDER` while its `with` block lasts. It makes the folder if need be.

    `show` only notes them. A thread sends them while anyone watches, and drops what a viewer has not taken. The last
    values, and how the block ended, stay on show afterwards.
    """

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self._address_file = self._folder / ADDRESS_FILE
        self._topic = secrets.token_hex(8)
        self._snapshot = self._last_with_reading = Snapshot()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._sender = threading.Thread(target=self._send, name="live feed", daemon=True)

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        forget_ending(self._folder)
        self._socket = dropping_socket(zmq.XPUB)
        try:
            address = Address(bind_loopback(self._socket, 0), self._topic)
            write_atomically(self._address_file, ADDRESS_FORMAT.encode(address))
        except BaseException:
            self._socket.close()
            raise
        self._sender.start()
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, *_: object) -> None:
        self._closing.set()
        self._sender.join()
        self._socket.close()
        try:
            note_ending(self._folder, error, self._snapshot)
        finally:
            self._address_file.unlink(missing_ok=True)

    def show(self, **fields: Any) -> None:
        """Takes fields of `Snapshot` and of `Reading`, from any thread. Arrays must not change afterwards."""
        with self._lock:
            self._snapshot = self._snapshot.updated(**fields)
            if self._snapshot.reading:
                self._last_with_reading = self._snapshot

    def _on_show(self) -> Snapshot:
        with self._lock:
            latest, last = self._snapshot, self._last_with_reading
        if latest.reading is None and last.reading and time.monotonic() - last.reading.time_s < LINGER_S:
            latest = latest.updated(point=last.point, pattern=last.pattern, reading=last.reading)
        return latest.updated(warnings=list(unconfirmed.TRANSMITTERS.copy().values()))

    def _send(self) -> None:
        topic, sent, sent_s = self._topic.encode(), None, 0.0
        watched = closing = False
        while not closing:
            closing = self._closing.wait(INTERVAL_S)
            while self._socket.poll(0):
                # XPUB reports the first viewer in and the last one out.
                if (event := self._socket.recv())[1:] == topic:
                    watched = event[0] == 1
            if watched and (sent is not self._snapshot or time.monotonic() - sent_s > HEARTBEAT_S):
                sent, sent_s = self._snapshot, time.monotonic()
                self._socket.send(topic + encode(self._on_show()))


def dropping_socket(kind: int, queued_messages: int = 2) -> zmq.Socket:
    """A PUB or SUB socket that holds little, and never delays closing."""
    socket: zmq.Socket = zmq.Context.instance().socket(kind)
    socket.hwm, socket.linger = queued_messages, 0
    return socket


def bind_loopback(socket: zmq.Socket, port: int) -> int:
    """Port 0 picks a free one. Returns the port."""
    socket.bind(f"tcp://127.0.0.1:{port}")
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
