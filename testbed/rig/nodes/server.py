"""A node: answers one coordinator's requests on the devices that it hosts."""

import logging
import threading
import uuid
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import msgspec
import zmq
from zmq.auth.thread import ThreadAuthenticator

from calibration.corrections import Corrections, corrected
from firmware_interface.contract import Clock, Device
from firmware_interface.devices import Devices
from firmware_interface.errors import DeviceError, InputError, RisTestbedError
from firmware_interface.stage import Stage
from testbed.rig.nodes import messages
from testbed.rig.nodes.addresses import is_loopback
from testbed.rig.nodes.compiling import after_each_compilation
from testbed.rig.nodes.failures import own_traceback
from testbed.rig.nodes.hosted_code import HostedCode
from testbed.rig.nodes.inbox import Inbox
from testbed.rig.nodes.joining import Joined, Joining, other_code_refusal
from testbed.rig.nodes.keys import check_node_keys, secure_node
from testbed.rig.nodes.lease import Lease
from testbed.rig.nodes.lent_devices import lent
from testbed.rig.nodes.messages import Buffer, Reply, Request
from testbed.rig.nodes.roles import KIND_OF_ROLE, ROLE_OF_KIND, device_of_role
from testbed.rig.nodes.service import Service, WholeNode, WholeNodeService, find_service, is_own_service, request_type
from testbed.store.versions import versions

STOP_DEADLINE_S = 10.0

_IN_EVERY_VERSION = {(messages.SESSION, method) for method in ("join", "resume", "leave")}

_log = logging.getLogger(__name__)
_decode_header = messages.decoder(messages.RequestHeader).decode
_decode_request = messages.decoder(Request).decode
_decode_joining = messages.decoder(Joining | None).decode


class _Arrival(NamedTuple):
    route: bytes
    request: Request
    attached: list[Buffer]
    connection: int | None


class _Refusal(NamedTuple):
    """A message that is no request."""

    route: bytes
    number: int
    error: Exception


class Node:
    """Serves from its own thread until closed. It silences its transmitters, but the caller closes the devices.

    With no `bind`, it is reachable only inside this process, through `context`.
    """

    def __init__(
        self,
        devices: Mapping[str, Device],
        clock: Clock,
        bind: str | None = None,
        keys: Path | None = None,
        stage: Stage | None = None,
        code: HostedCode | None = None,
    ) -> None:
        if bind is not None:
            check_bind(bind, keys)
            versions()  # now, while the source on the disk is still the source that runs
        self._uncorrected = self._hosted = Devices(devices, clock, stage)
        self.devices = {name: device.kind for name, device in devices.items()}
        """The kind of each hosted device, by its name."""
        self.code = code or HostedCode()
        self._services: dict[tuple[str | None, str, str | None], Service] = {}
        self._last_reply: tuple[str, int, list[Buffer]] | None = None
        self._stopping = threading.Event()
        self._authenticator: ThreadAuthenticator | None = None
        self.context = zmq.Context()
        self._socket = messages.open_socket(self.context, zmq.ROUTER)
        self._lease = Lease(self._socket, self._silence)
        self._inbox = Inbox(self._socket, self._on_arrival)
        self._own_address = f"inproc://node-{uuid.uuid4().hex}"
        try:
            self.address = self._bind(bind, keys)
        except BaseException:
            self._close_sockets()
            raise
        name = f"{'+'.join(devices)} node"
        self._threads = [threading.Thread(target=self._serve, name=name, daemon=True)]
        if bind is not None:
            watch = partial(self._lease.watch, self._stopping, self._inbox.read_ahead)
            self._threads.append(threading.Thread(target=watch, daemon=True))
        for thread in self._threads:
            thread.start()

    def _bind(self, address: str | None, keys: Path | None) -> str:
        # Past this size ZeroMQ drops the connection unread; up to it, the sender gets a reply that says why.
        self._socket.maxmsgsize = 4 * messages.MAX_REQUEST_BYTES
        self._socket.rcvhwm = 8
        if keys is not None:
            admitted = secure_node(self._socket, keys)
            warnings.filterwarnings("ignore", "Proactor event loop")  # on Windows, pyzmq announces its own remedy
            self._authenticator = ThreadAuthenticator(self.context)
            self._authenticator.start()
            self._authenticator.configure_curve(location=str(admitted))
        self._socket.bind(self._own_address)
        if address is None:
            return self._own_address
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            raise InputError(f"cannot listen on {address}: {error}. Choose another --bind.") from None
        return self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def close(self) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        try:
            self._silence()
        finally:
            with self.context.socket(zmq.DEALER) as wake_up:
                wake_up.connect(self._own_address)
                wake_up.send(b"")
                for thread in self._threads:
                    thread.join(STOP_DEADLINE_S)
            if not any(thread.is_alive() for thread in self._threads):
                self._close_sockets()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_sockets(self) -> None:
        if self._authenticator is not None:
            self._authenticator.stop()
        self._socket.disable_monitor()
        self._lease.close()
        self.context.destroy(linger=0)

    def _silence(self) -> None:
        self._hosted.silence()

    def _is_held(self) -> bool:
        return self._lease.is_held() and not self._stopping.is_set()

    def _serve(self) -> None:
        while not self._stopping.is_set():
            self._answer(self._inbox.take())

    def _on_arrival(self, route: bytes, parts: list[zmq.Frame]) -> _Arrival | _Refusal | None:
        """Do what cannot wait for the request in progress, and return what can."""
        number = 0
        try:
            if (size_bytes := messages.size_bytes(parts)) > messages.MAX_REQUEST_BYTES:
                raise InputError(f"a request of {size_bytes} bytes is over the limit of {messages.MAX_REQUEST_BYTES}")
            message, attached = messages.join_parts(parts)
            header = _decode_header(message)
            number = header.number
            if header.version not in (messages.VERSION, messages.FIRST_VERSION):
                raise InputError(_other_protocol(header.version))
            request = _decode_request(message)
            if header.version != messages.VERSION and (request.service, request.method) not in _IN_EVERY_VERSION:
                raise InputError(_other_protocol(header.version))
            connection = None if self.address == self._own_address else cast(int, parts[0].get(zmq.SRCFD))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return _Refusal(route, number, InputError(f"malformed request: {error}"))
        except Exception as error:
            return _Refusal(route, number, error)
        if (request.service, request.method) == (messages.SESSION, "resume"):
            self._lease.resume(request.coordinator, connection)
            return None
        if request.wants_notices and size_bytes > messages.PART_BYTES:
            self._inbox.send(route, [messages.encode(Reply(messages.VERSION, number, notice="received"))])
        return _Arrival(route, request, attached, connection)

    def _answer(self, arrival: _Arrival | _Refusal) -> None:
        if self._stopping.is_set():
            return
        if isinstance(arrival, _Refusal):
            self._inbox.send(arrival.route, _error_reply(arrival.number, arrival.error))
            return
        route, request, attached, connection = arrival
        compiling = Reply(messages.VERSION, request.number, notice="compiling")
        try:
            with after_each_compilation(lambda: self._inbox.send(route, [messages.encode(compiling)])):
                reply = self._answer_once(request, attached, connection)
        except Exception as error:
            reply = _error_reply(request.number, error)
        if request.wants_notices and (size_bytes := messages.size_bytes(reply)) > messages.PART_BYTES:
            notice = Reply(messages.VERSION, request.number, notice="sending", size_bytes=size_bytes)
            self._inbox.send(route, [messages.encode(notice)])
        self._inbox.send(route, reply)

    def _answer_once(self, request: Request, attached: list[Buffer], connection: int | None) -> list[Buffer]:
        if (request.service, request.method) == (messages.SESSION, "join"):
            return _reply(request.number, self._join(request, connection))
        self._lease.require(request.coordinator, connection)
        if (request.service, request.method) == (messages.SESSION, "pause"):
            self._pause()
            return _reply(request.number, None)
        if self._last_reply is None or self._last_reply[:2] != (request.coordinator, request.number):
            self._last_reply = None  # it may hold a long capture
            try:
                reply = _reply(request.number, self._act(request, attached))
            except (Exception, SystemExit) as error:  # a service of the user's must not end this thread
                reply = _error_reply(request.number, error)
            self._last_reply = request.coordinator, request.number, reply
            if not self._is_held():
                self._silence()  # the request may have started the transmitter after the watch stopped it
        return self._last_reply[2]

    def _join(self, request: Request, connection: int | None) -> Joined | list[str]:
        """Give each coordinator the same start: no models, no corrections, and quiet transmitters."""
        try:
            joining = _decode_joining(request.arguments)
        except msgspec.DecodeError as error:
            raise InputError(f"malformed arguments to join: {error}") from None
        self._lease.acquire(request.coordinator, connection)
        if refusal := _refusal_to_join(request.version, joining):
            self._lease.release()  # which silences, in case that is what the coordinator came for
            raise InputError(f"{refusal} Its transmitter is silent." if self._hosted.transmitters else refusal)
        self._services.clear()
        self._hosted = self._uncorrected
        # A node inside the coordinator's process shares its devices with it, and leaves them as they are.
        if self.address != self._own_address:
            self._silence()
            for tx in self._hosted.transmitters.values():
                tx.borrow_gain(tx.ranges().gain_db.low)
        if request.version == messages.FIRST_VERSION:
            kinds = set(self.devices.values())
            if any(instrument.transmits for instrument in self._hosted.instruments.values()):
                kinds.add("transmitter")  # which is what `ris-testbed silence` looks for
            return [role for kind, role in ROLE_OF_KIND.items() if kind in kinds]
        return Joined(self.devices, versions(), self._hosted.stage is not None, bool(self.code.files))

    def _pause(self) -> None:
        """A paused lease does not end, so it is granted only once every transmitter is known to be silent."""
        with ExitStack() as stack:  # one that fails must not leave the others on
            for tx in self._hosted.transmitters.values():
                stack.callback(tx.pause)
        self._lease.pause()

    def _correct(self, name: str | None, corrections: Corrections) -> None:
        """Put the coordinator's profile between a device and every service, until the next join."""
        devices = self._hosted.devices
        if name not in devices or devices[name] is not self._uncorrected.devices[name]:
            raise InputError(f"it has no uncorrected {name} to correct")
        devices = devices | {name: corrected(devices[name], corrections)}
        self._hosted = Devices(devices, self._hosted.clock, self._hosted.stage)
        self._services.clear()

    def _act(self, request: Request, attached: list[Buffer]) -> Any:
        if (request.service, request.method) == (messages.SESSION, "ping"):
            return None
        if (request.service, request.method) == (messages.SESSION, "leave"):
            return self._lease.release()
        if (request.service, request.method) == (messages.SESSION, "correct"):
            return self._correct(request.device, messages.decoder(Corrections).decode(request.arguments))
        service = self._service_for(request)
        try:
            kind = request_type(type(service), request.method).arguments
            arguments = messages.decoder(kind, attached).decode(request.arguments)
        except msgspec.DecodeError as error:
            raise InputError(f"malformed arguments to {request.method}: {error}") from None
        return getattr(service, request.method)(**msgspec.structs.asdict(arguments))

    def _service_for(self, request: Request) -> Service:
        key = request.device, request.service, request.digest
        if key not in self._services:
            self._services[key] = self._start_service(request)
        return self._services[key]

    def _start_service(self, request: Request) -> Service:
        if self.code.files and not request.service.startswith("testbed."):
            service = self.code.service(request.service.partition(":")[2], request.digest or "")
        else:
            service = find_service(request.service)
        role = getattr(service, "role", "")
        name = request.device or device_of_role(role)
        if name not in self.devices:
            raise InputError(f"it hosts {', '.join(self.devices)}, not {name[:200] or 'a device without a name'}")
        device = self._hosted.devices[name]
        if (kind := KIND_OF_ROLE.get(role, device.kind)) != device.kind:
            raise InputError(f"{service.__name__} works beside a {kind}, and {name} is none: name another device")
        if issubclass(service, WholeNodeService):
            return service(device, WholeNode(self._hosted, self.code.function, self.code.own_class, self._is_held))
        if is_own_service(service) and device.kind == "transmitter" and self.address != self._own_address:
            device = lent(device, self._is_held)
        return service(device, self._hosted.clock)


def _other_protocol(version: int) -> str:
    return (
        f"the request is of protocol version {version} and the node speaks {messages.VERSION}: "
        "install the same ris-testbed version on both hosts"
    )


def _refusal_to_join(version: int, joining: Joining | None) -> str | None:
    if joining == Joining():
        return None
    if version != messages.VERSION:
        return f"{_other_protocol(version)}."
    return other_code_refusal(versions(), joining.versions if joining else None)


def check_bind(address: str, keys: Path | None) -> None:
    if not is_loopback(address) and keys is None:
        raise InputError(
            f"{address} is not a loopback address such as 127.0.0.1, so anyone on the network could transmit. "
            "Make keys with `ris-testbed keys FOLDER` and pass --keys FOLDER/node."
        )
    if keys is not None:
        check_node_keys(keys)


def _reply(number: int, result: Any) -> list[Buffer]:
    attached: list[Buffer] = []
    return [messages.encode(Reply(messages.VERSION, number, msgspec.Raw(messages.encode(result, attached)))), *attached]


def _error_reply(number: int, error: BaseException) -> list[Buffer]:
    trace = ""
    if not isinstance(error, RisTestbedError):
        _log.error("a request failed", exc_info=error)
        trace, error = own_traceback(error), RisTestbedError(f"{type(error).__name__}: {error}")
    kind = next(name for name, kind in messages.ERRORS.items() if isinstance(error, kind))
    device = error.device if isinstance(error, DeviceError) else None
    return [
        messages.encode(Reply(messages.VERSION, number, error=kind, message=str(error), device=device, trace=trace))
    ]
