"""What a running command shows to `ris-testbed monitor`, over PUB/SUB on loopback. Nothing scored travels here."""

import math
import secrets
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import msgspec
import numpy as np
import zmq

from firmware_interface.json_format import JsonFormat
from testbed.rig.nodes.messages import encode
from testbed.store.folders import write_atomically

if TYPE_CHECKING:
    from testbed.measure.frame_services import Reception
    from testbed.measure.tally import Tally
    from testbed.phy.models import LinkModel

ADDRESS_FILE = ".live"
INTERVAL_S = 0.05
HEARTBEAT_S = 0.25


class Reading(msgspec.Struct, frozen=True):
    """One look at the link. What it did not measure stays at its default."""

    time_s: float
    """`time.monotonic`, which the processes of one host share."""
    iq: np.ndarray | None = None
    symbols: np.ndarray | None = None
    ideal_symbols: np.ndarray | None = None
    esn0_db: float | None = None
    """NaN if no frame was found."""
    ser: float | None = None
    """Before any code."""
    per: float | None = None
    goodput_bps: float | None = None
    coded: bool = False
    subcarrier_offsets_hz: np.ndarray | None = None
    subcarrier_snr_db: np.ndarray | None = None
    symbols_sent: int = 0
    frames_sent: int = 0
    frames_lost: int = 0
    clipped: bool = False
    power_dbfs: float | None = None
    """The level, where it is not simply that of `iq`."""
    scenario: dict[str, float] = {}
    """Probability by class."""
    scenario_label: str = ""
    """The answer, which may be "unknown"."""


class Snapshot(msgspec.Struct, frozen=True):
    """The latest of everything."""

    title: str = ""
    rig: dict[str, Any] = {}
    """`Rig.describe`."""
    sample_rate_hz: float = 0.0
    point: dict[str, str] = {}
    points_done: int = 0
    points: int = 0
    fault: str = ""
    """The device fault being retried."""
    failed_device: str | None = None
    """The `DeviceError.device` of that fault."""
    scenario_note: str = ""
    pattern: np.ndarray | None = None
    reading: Reading | None = None
    values: dict[str, float] = {}
    """Any other numbers by name, such as those of a measurement of the user's."""
    values_time_s: float = -math.inf
    """`time.monotonic` when `values` were last shown."""
    prompt: str = ""
    """What a person has been asked to do, while the run waits for that."""
    level_source: str = "rx"
    """The receiver or analyser that the level comes from."""

    def updated(self, **fields: Any) -> Self:
        """Fields of `Reading` make a new one together, so that old and new values never mix."""
        measured = {name: fields.pop(name) for name in Reading.__struct_fields__ if name in fields}
        if measured:
            fields["reading"] = Reading(time.monotonic(), **measured)
        if "values" in fields:
            fields["values"] = {str(name): float(value) for name, value in fields["values"].items()}
            fields["values_time_s"] = time.monotonic()
        return msgspec.structs.replace(self, **fields)


def reception_fields(reception: "Reception", total: "Tally", model: "LinkModel") -> dict[str, Any]:
    """What to `show` of a train of frames. The error counts are those of `total`."""
    return {
        "iq": reception.snippet,
        "symbols": reception.symbols,
        "ideal_symbols": model.points,
        "esn0_db": reception.tally.esn0_db,
        "clipped": bool(reception.tally.clipped_captures),
        "ser": total.ser,
        "per": total.per,
        "goodput_bps": total.goodput_bps,
        "coded": bool(total.frames_coded),
        "subcarrier_offsets_hz": reception.subcarrier_offsets_hz,
        "subcarrier_snr_db": reception.subcarrier_snr_db,
        "symbols_sent": total.symbols,
        "frames_sent": total.frames_sent,
        "frames_lost": total.frames_lost,
    }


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
    """Shows values to `ris-testbed monitor FOLDER` while its `with` block lasts. The folder must exist.

    `show` only notes them. A thread sends them while anyone watches, and drops what a viewer has not taken.
    """

    def __init__(self, folder: str | Path) -> None:
        self._address_file = Path(folder, ADDRESS_FILE)
        self._topic = secrets.token_hex(8)
        self._snapshot = Snapshot()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._sender = threading.Thread(target=self._send, name="live feed", daemon=True)

    def __enter__(self) -> Self:
        self._socket = dropping_socket(zmq.XPUB)
        try:
            address = Address(bind_loopback(self._socket, 0), self._topic)
            write_atomically(self._address_file, ADDRESS_FORMAT.encode(address))
        except BaseException:
            self._socket.close()
            raise
        self._sender.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._sender.join()
        self._socket.close()
        self._address_file.unlink(missing_ok=True)

    def show(self, **fields: Any) -> None:
        """Takes fields of `Snapshot` and of `Reading`, from any thread. Arrays must not change afterwards."""
        with self._lock:
            self._snapshot = self._snapshot.updated(**fields)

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
                self._socket.send(topic + encode(sent))


def dropping_socket(kind: int, queued_messages: int = 2) -> zmq.Socket:
    """A PUB or SUB socket that holds little, and never delays closing."""
    socket: zmq.Socket = zmq.Context.instance().socket(kind)
    socket.hwm, socket.linger = queued_messages, 0
    return socket


def bind_loopback(socket: zmq.Socket, port: int) -> int:
    """Port 0 picks a free one. Returns the port."""
    socket.bind(f"tcp://127.0.0.1:{port}")
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
