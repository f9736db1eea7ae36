"""What crosses the wire: versioned MessagePack, with arrays as typed binary. Nothing is unpickled."""

import uuid
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import zmq

from firmware_interface.errors import DeviceError, InputError, MeasurementError, RisTestbedError

VERSION = 1
MAX_REQUEST_BYTES = 64 << 20
# Only a complete frame counts as a sign of life, so long messages go in parts.
PART_BYTES = 256 << 10
_MORE = int(zmq.SNDMORE)  # send_multipart spends longer on its flags than on a short message
HEARTBEAT_INTERVAL_MS = 250
HEARTBEAT_TIMEOUT_MS = 1500

Role = Literal["tx", "rx", "ris"]
ROLES: tuple[Role, ...] = ("tx", "rx", "ris")

SESSION = "session"
"""The service that every node has, with the methods "join", "leave", "ping" and "correct"."""


class NodeBusyError(DeviceError):
    """Another coordinator holds the node."""


class NotJoinedError(DeviceError):
    """The node does not know this coordinator: it restarted, or gave the coordinator up for gone."""


ERRORS: dict[str, type[RisTestbedError]] = {
    error.__name__: error
    for error in (NodeBusyError, NotJoinedError, InputError, DeviceError, MeasurementError, RisTestbedError)
}


class Header(msgspec.Struct):
    """The part of a request that no version changes."""

    version: int
    number: int = 0


class Request(msgspec.Struct):
    version: int
    number: int
    """Rises by one per request. A repeated number gets the stored reply, and does not act again."""
    coordinator: str
    role: Role | None
    service: str
    method: str
    arguments: msgspec.Raw


class Reply(msgspec.Struct):
    version: int
    number: int
    """That of the request, or 0 if it could not be read."""
    result: msgspec.Raw = msgspec.Raw(b"\xc0")
    error: str | None = None
    """A key of `ERRORS`."""
    message: str = ""


def _encode_numbers(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, complex):
        return value.real, value.imag
    raise TypeError(f"a {type(value).__name__} cannot be sent to or from a node")


def _decode_numbers(kind: Any, value: Any) -> Any:
    if kind is complex:
        return complex(*value)
    dtype, shape, data = value
    if not (isinstance(dtype, str) and np.dtype(dtype).kind in "biufc"):
        raise ValueError("an array holds numbers only")
    return np.frombuffer(data, dtype).reshape(shape).copy()


encode = msgspec.msgpack.Encoder(enc_hook=_encode_numbers).encode


def decoder(kind: Any) -> msgspec.msgpack.Decoder:
    return msgspec.msgpack.Decoder(kind, dec_hook=_decode_numbers)


def send_in_parts(socket: zmq.Socket, message: bytes, route: Sequence[bytes] = ()) -> None:
    view = memoryview(message)
    parts = [view[start : start + PART_BYTES] for start in range(0, len(view), PART_BYTES)]
    for address in route:
        socket.send(address, _MORE)
    for part in parts[:-1]:
        socket.send(part, _MORE)
    socket.send(parts[-1])


def open_socket(context: zmq.Context, kind: int) -> zmq.Socket:
    """A socket that notices a vanished peer. ZeroMQ beats in its own thread, so a busy process stays alive."""
    socket = context.socket(kind)
    socket.linger = 0
    socket.heartbeat_ivl = HEARTBEAT_INTERVAL_MS
    socket.heartbeat_timeout = HEARTBEAT_TIMEOUT_MS
    return socket


def watch_connections(socket: zmq.Socket, events: int) -> zmq.Socket:
    # pyzmq's default address comes from a file descriptor, and can clash with that of a socket still closing.
    return socket.get_monitor_socket(events, f"inproc://events-{uuid.uuid4().hex}")
