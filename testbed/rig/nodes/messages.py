"""What crosses the wire: versioned MessagePack, with arrays as typed binary. Nothing is unpickled."""

import uuid
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Literal

import msgspec
import numpy as np
import zmq

from firmware_interface.errors import DeviceError, InputError, MeasurementError, RisTestbedError

VERSION = 2
FIRST_VERSION = 1
"""Every node takes "join", "resume" and "leave" in this version too, so that any program can silence any node."""
MAX_REQUEST_BYTES = 64 << 20
# Only a complete frame counts as a sign of life, so long messages go in parts.
PART_BYTES = 256 << 10
_MORE = int(zmq.SNDMORE)  # pyzmq's multipart calls spend longer on their flags than on a short message
HEARTBEAT_INTERVAL_MS = 250
HEARTBEAT_TIMEOUT_MS = 1500
NIL = msgspec.Raw(b"\xc0")

Buffer = bytes | memoryview

SESSION = "session"
"""The service that every node has, with the methods "join", "resume", "pause", "leave", "ping" and "correct"."""


class NodeBusyError(DeviceError):
    """Another coordinator holds the node."""


class NotJoinedError(DeviceError):
    """The node does not know this coordinator: it restarted, or gave the coordinator up for gone."""


ERRORS: dict[str, type[RisTestbedError]] = {
    error.__name__: error
    for error in (NodeBusyError, NotJoinedError, InputError, DeviceError, MeasurementError, RisTestbedError)
}


class RequestHeader(msgspec.Struct):
    """The part of a request that no version changes."""

    version: int
    number: int = 0


class Request(msgspec.Struct, rename={"device": "role"}, omit_defaults=True):
    version: int
    number: int
    """Rises by one per request. A repeated number gets the stored reply, and does not act again."""
    coordinator: str
    device: str | None
    """Its name in the rig file. None for the whole node, or for the device that the service's role names."""
    service: str
    method: str
    arguments: msgspec.Raw
    wants_notices: bool = False
    """Whether the node says when a long request has arrived, and when a long reply sets out."""
    digest: str | None = None
    """The digest of a service of the user's, which the node must hold with the same code."""


class Reply(msgspec.Struct):
    version: int
    number: int
    """The request's number, or 0 if it could not be read."""
    result: msgspec.Raw = NIL
    error: str | None = None
    """A key of `ERRORS`."""
    message: str = ""
    device: str | None = None
    """The device that a `DeviceError` blames."""
    notice: Literal["received", "compiling", "sending"] | None = None
    """If set, the reply itself is still to come."""
    size_bytes: int = 0
    """The size of the reply that "sending" announces."""
    trace: str = ""
    """The traceback of an error that is none of `ERRORS`."""


def _encode_numbers(attached: list[Buffer] | None, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        if attached is None or len(data) <= PART_BYTES:
            return value.dtype.str, value.shape, data
        attached.append(data)
        return value.dtype.str, value.shape, len(attached) - 1
    if isinstance(value, complex | np.complexfloating):
        return float(value.real), float(value.imag)
    if isinstance(value, np.floating):
        return float(value)  # `item` leaves a long double as it is
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} cannot be sent to or from a node")


def _decode_numbers(attached: Sequence[Buffer], kind: Any, value: Any) -> Any:
    if kind is complex:
        return complex(value) if isinstance(value, int | float) else complex(*value)
    dtype, shape, data = value
    if not (isinstance(dtype, str) and np.dtype(dtype).kind in "biufc"):
        raise ValueError("an array holds numbers only")
    if isinstance(data, bytes):
        return np.frombuffer(data, dtype).reshape(shape).copy()
    if not (isinstance(data, int) and 0 <= data < len(attached)):
        raise ValueError("an array's bytes are missing")
    return np.frombuffer(attached[data], dtype).reshape(shape)


def encode(value: Any, attached: list[Buffer] | None = None) -> bytes:
    """Given `attached`, large arrays go there uncopied, and the message holds their places in it."""
    return msgspec.msgpack.encode(value, enc_hook=partial(_encode_numbers, attached))


def decoder(kind: Any, attached: Sequence[Buffer] = ()) -> msgspec.msgpack.Decoder:
    if not attached:
        return _decoder_of_short_messages(kind)
    return msgspec.msgpack.Decoder(kind, dec_hook=partial(_decode_numbers, attached))


@lru_cache(1024)
def _decoder_of_short_messages(kind: Any) -> msgspec.msgpack.Decoder:
    return msgspec.msgpack.Decoder(kind, dec_hook=partial(_decode_numbers, ()))


def size_bytes(message: Sequence[Buffer] | Sequence[zmq.Frame]) -> int:
    return sum(map(len, message))


def send_in_parts(socket: zmq.Socket, buffers: Sequence[Buffer], route: Sequence[bytes] = ()) -> None:
    """Send a message and its attached arrays, with an empty part between each and the next."""
    if len(buffers) == 1 and len(buffers[0]) <= PART_BYTES:
        for part_of_route in route:
            socket.send(part_of_route, _MORE)
        socket.send(buffers[0])
        return
    parts: list[Buffer] = [*route]
    for buffer in buffers:
        view = memoryview(buffer)
        parts += [*(view[start : start + PART_BYTES] for start in range(0, len(view), PART_BYTES)), b""]
    for part in parts[:-2]:
        socket.send(part, _MORE, copy=False)
    socket.send(parts[-2], copy=False)


def receive_parts(socket: zmq.Socket) -> list[zmq.Frame]:
    parts = [socket.recv(copy=False)]
    while parts[-1].more:
        parts.append(socket.recv(copy=False))
    return parts


def join_parts(parts: Sequence[zmq.Frame]) -> tuple[bytes, list[Buffer]]:
    """The message and the arrays that `send_in_parts` was given, the arrays in writable memory of their own."""
    if len(parts) == 1:
        return parts[0].bytes, []
    groups: list[list[memoryview]] = [[]]
    for part in parts:
        if len(part):
            groups[-1].append(part.buffer)
        else:
            groups.append([])
    # Unlike a bytearray, a long numpy array gets huge pages, and so fewer page faults.
    return b"".join(groups[0]), [np.concatenate(group).data for group in groups[1:] if group]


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
