"""An emulated bench's stage, served on a loopback port and reached from another process. Each call is a JSON line."""

import socket
import socketserver
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.stage import Stage
from firmware_interface.tiles import Position, Rotation
from sim.emulators.loopback_server import LoopbackServer

TIMEOUT_S = 60.0
_MAX_REQUEST_BYTES = 1 << 24


class _Turn(msgspec.Struct, tag=True):
    rotation_deg: Rotation


class _Move(msgspec.Struct, tag=True):
    name: str
    position_m: Position


class _Carry(msgspec.Struct, tag=True):
    present: bool


class _Sweep(msgspec.Struct, tag=True):
    frequencies_hz: list[float]
    source: str
    sink: str


class _StageReply(msgspec.Struct):
    refusal: str = ""
    gains: list[float] = []
    """Real and imaginary parts in turn."""


_Request = _Turn | _Move | _Carry | _Sweep


class EmulatorStage(Stage):
    """The stage at `address`, "127.0.0.1:port". Each call has its own connection, so there is nothing to close."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if host != "127.0.0.1" or not port.isdecimal() or int(port) > 0xFFFF:
            raise InputError(f'stage = "{address}" is not "127.0.0.1:port": copy what `ris-testbed emulate` prints')
        self.address = address
        self._server = host, int(port)

    def turn_panel(self, rotation_deg: Rotation) -> None:
        self._call(_Turn(_finite("rotation_deg", rotation_deg)))

    def move_antenna(self, name: str, position_m: Position) -> None:
        self._call(_Move(name, _finite("position_m", position_m)))

    def set_panel_present(self, present: bool) -> None:
        self._call(_Carry(bool(present)))

    def s21(self, frequencies_hz: ArrayLike, source: str = "tx", sink: str = "rx") -> NDArray[np.complex128]:
        reply = self._call(_Sweep(_finite("frequencies_hz", np.ravel(frequencies_hz)), source, sink))
        return np.array(reply.gains).view(np.complex128).reshape(np.shape(frequencies_hz) or 1)

    def _call(self, request: _Request) -> _StageReply:
        try:
            with socket.create_connection(self._server, TIMEOUT_S) as connection, connection.makefile("rb") as lines:
                connection.sendall(msgspec.json.encode(request) + b"\n")
                reply = msgspec.json.decode(lines.readline(), type=_StageReply)
        except (OSError, msgspec.DecodeError) as error:
            raise DeviceError(
                f"the emulated bench at {self.address} did not answer ({error}): start `ris-testbed emulate` again, "
                "and use the new rig file that it names"
            ) from error
        if reply.refusal:
            raise InputError(reply.refusal)
        return reply


def _finite(key: str, values: ArrayLike) -> Any:
    """As a list, since JSON has neither arrays nor NaN."""
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "fiu" or not np.isfinite(numbers).all():
        raise InputError(f"{key} = {str(values)[:60]} is not valid: give finite real numbers")
    return numbers.tolist()


class StageServer(LoopbackServer):
    """Serves `stage` at `address` until `close`."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        super().__init__(_Client)
        self.address = f"{self.host}:{self.port}"


class _Client(socketserver.StreamRequestHandler):
    server: StageServer

    def handle(self) -> None:
        try:
            reply = self._serve(msgspec.json.decode(self.rfile.readline(_MAX_REQUEST_BYTES), type=_Request))
        except (InputError, msgspec.DecodeError) as error:
            reply = _StageReply(refusal=str(error))
        self.wfile.write(msgspec.json.encode(reply) + b"\n")

    def _serve(self, request: _Request) -> _StageReply:
        stage = self.server.stage
        match request:
            case _Turn(rotation_deg):
                stage.turn_panel(rotation_deg)
            case _Move(name, position_m):
                stage.move_antenna(name, position_m)
            case _Carry(present):
                stage.set_panel_present(present)
            case _Sweep(frequencies_hz, source, sink):
                return _StageReply(gains=stage.s21(frequencies_hz, source, sink).view(np.float64).tolist())
        return _StageReply()
