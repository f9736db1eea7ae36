"""What a running command shows to `ris-testbed monitor`, over PUB/SUB on loopback. Nothing scored travels here."""

import threading
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import zmq

from testbed.folders import write_atomically
from testbed.nodes.messages import encode

ADDRESS_FILE = ".live"
INTERVAL_S = 0.05
VERSION = 1


class Snapshot(msgspec.Struct):
    """The latest of everything. A field stays at its default until it has been measured."""

    version: int = VERSION
    title: str = ""
    rig: dict[str, Any] = {}
    """`Rig.describe`."""
    sample_rate_hz: float = 0.0
    point: dict[str, str] = {}
    points_done: int = 0
    points: int = 0
    fault: str = ""
    """The device fault being retried. It names its node."""
    pattern: np.ndarray | None = None
    readings: int = 0
    """Rises whenever the fields below are renewed."""
    iq: np.ndarray | None = None
    symbols: np.ndarray | None = None
    esn0_db: float | None = None
    ser: float | None = None
    power_dbfs: float | None = None
    scenario: dict[str, float] = {}
    """Probability by class."""


class LiveFeed:
    """`show` only notes values. A thread sends them, and drops what a slow viewer has not taken."""

    def __init__(self, folder: Path) -> None:
        self._address_file = folder / ADDRESS_FILE
        self._snapshot = Snapshot()
        self._closing = threading.Event()
        self._sender = threading.Thread(target=self._send, daemon=True)

    def __enter__(self) -> Self:
        self._socket = zmq.Context.instance().socket(zmq.XPUB)
        self._socket.sndhwm, self._socket.linger = 2, 0
        try:
            port = self._socket.bind_to_random_port("tcp://127.0.0.1")
            write_atomically(self._address_file, f"tcp://127.0.0.1:{port}".encode())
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
        for name, value in fields.items():
            setattr(self._snapshot, name, value)
        self._snapshot.readings += not fields.keys().isdisjoint(("iq", "power_dbfs", "scenario"))

    def _send(self) -> None:
        watched = closing = False
        while not closing:
            closing = self._closing.wait(INTERVAL_S)
            while self._socket.poll(0):
                watched = self._socket.recv()[:1] == b"\x01"  # XPUB reports the first viewer in and the last out
            if watched:
                self._socket.send(encode(self._snapshot))
