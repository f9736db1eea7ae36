"""The coordinator's connection to one node. Every request has a deadline, and every error names the node."""

import operator
import os
import platform
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from firmware_interface.errors import DeviceError, InputError, RisTestbedError
from testbed.nodes import messages
from testbed.nodes.keys import secure_coordinator
from testbed.nodes.messages import Buffer, NodeBusyError, NotJoinedError, Reply, Request, Role
from testbed.nodes.service import Service, request_type, service_name

REQUEST_DEADLINE_S = 60.0
CONNECT_DEADLINE_S = 3.0
POLL_MS = 200
"""On Windows, Ctrl-C is noticed only between waits."""

S = TypeVar("S", bound=Service)
Around = Callable[[Callable[[], Any]], Any]

_decode_reply = messages.decoder(Reply).decode
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL


class NodeRejoinedError(DeviceError):
    """The node is back and silent, but whatever it was doing was cut short."""


class Call(NamedTuple):
    role: Role | None
    service: str
    method: str
    arguments: Any = None
    result: Any = None
    """The type of what the method returns."""
    deadline_s: float = REQUEST_DEADLINE_S


class NodeClient:
    """Holds the node from construction to `close`. `roles` are those expected of it, for the errors of joining."""

    def __init__(
        self,
        name: str,
        address: str,
        keys: Path | None = None,
        context: zmq.Context | None = None,
        roles: Sequence[Role] = (),
    ) -> None:
        self.name = name
        self.roles = list(roles)
        """Those that the node hosts."""
        self.after_rejoin: list[Callable[[], None]] = []
        """Called to restore the devices' settings on a node that had forgotten this coordinator."""
        self._address, self._keys = address, keys
        self._context = context or zmq.Context.instance()
        self._coordinator = f"{platform.node()} (process {os.getpid()}, {uuid.uuid4().hex[:8]})"
        self._lock = threading.RLock()
        self._number = 0
        self._closed = False
        self._restored = True
        self.reachable = True
        """False from a failure to reach the node until it next answers."""
        self._connect()
        try:
            self.roles = self._join()
        except BaseException:
            self._disconnect()
            raise

    def service(
        self, service: type[S], role: Role, deadline_s: float = REQUEST_DEADLINE_S, around: Around = operator.call
    ) -> S:
        """An object whose methods run those of `service` in the node. `around` is given each request to make."""
        return cast(S, _Proxy(self, service, role, deadline_s, around))

    def ping(self) -> None:
        """Raise unless the node has held this coordinator's state since the last request."""
        self.call(Call(None, messages.SESSION, "ping"))

    def call(self, call: Call) -> Any:
        with self._lock:
            if self._closed:
                raise DeviceError(
                    f"{self.name} is closed: use it inside the `with open_rig(...)` block", self._device(call)
                )
            if self._restored:
                with suppress(NotJoinedError):
                    return self._request(call)
            self._rejoin()
            raise NodeRejoinedError(
                f"{self.name} restarted or lost the connection. It has rejoined with its settings restored, "
                "but sends nothing and holds no model: repeat the measurement.",
                self._device(call),
            )

    def close(self) -> None:
        """Let the node go. One that cannot be told notices the closed connection, and silences itself."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            try:
                if self.reachable:
                    with suppress(DeviceError):
                        self._request(Call(None, messages.SESSION, "leave", deadline_s=CONNECT_DEADLINE_S))
            finally:
                self._disconnect()

    def _device(self, call: Call) -> str | None:
        """The device that a failure of the node or its link is put down to."""
        if call.role is not None:
            return messages.DEVICE_OF_ROLE[call.role]
        if len(self.roles) == 1:
            return messages.DEVICE_OF_ROLE[self.roles[0]]
        return "tx" if "tx" in self.roles else None

    def _reported_error(self, reply: Reply, call: Call) -> RisTestbedError:
        kind, message = messages.ERRORS.get(str(reply.error), RisTestbedError), f"{self.name}: {reply.message}"
        if kind in (NodeBusyError, NotJoinedError):
            return kind(message, self._device(call))
        return kind(message, reply.device) if kind is DeviceError else kind(message)

    def _connect(self) -> None:
        self._socket = messages.open_socket(self._context, zmq.DEALER)
        self._socket.sndtimeo = round(1000 * CONNECT_DEADLINE_S)
        self._socket.immediate = True  # never queue a request for a node that is not there yet
        self._events = messages.watch_connections(self._socket, zmq.EVENT_DISCONNECTED | _REFUSED)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._events, zmq.POLLIN)
        try:
            if self._keys is not None:
                secure_coordinator(self._socket, self._keys)
            self._socket.connect(self._address)
        except (InputError, zmq.ZMQError) as error:
            self._disconnect()
            raise InputError(f"{self.name}: {error}") from None

    def _disconnect(self) -> None:
        self._socket.disable_monitor()
        self._events.close(linger=0)
        self._socket.close()

    def _reconnect(self) -> None:
        self._disconnect()
        self._connect()

    def _join(self) -> list[Role]:
        # A coordinator that was just killed still holds the node for a moment.
        give_up_s = time.monotonic() + CONNECT_DEADLINE_S
        while True:
            try:
                return self._request(Call(None, messages.SESSION, "join", result=list[Role]))
            except NodeBusyError:
                if time.monotonic() > give_up_s:
                    raise
                time.sleep(0.1)

    def _rejoin(self) -> None:
        self._join()
        self._restored = True
        try:
            for restore in self.after_rejoin:
                restore()
        except BaseException:
            self._restored = False  # or the next request would run on the node's own tuning, uncorrected
            raise

    def _request(self, call: Call) -> Any:
        self._number += 1
        attached: list[Buffer] = []
        arguments = msgspec.Raw(messages.encode(call.arguments, attached))
        request = Request(messages.VERSION, self._number, self._coordinator, *call[:3], arguments)
        try:
            reply, attached = self._exchange([messages.encode(request), *attached], call)
        except BaseException as error:
            self.reachable = not isinstance(error, DeviceError)
            if isinstance(error, DeviceError):
                error.device = self._device(call)
            self._reconnect()  # Ctrl-C can leave half a message in the socket
            raise
        self.reachable = True
        if reply.error is not None:
            raise self._reported_error(reply, call)
        return messages.decoder(call.result, attached).decode(reply.result)

    def _exchange(self, request: list[Buffer], call: Call) -> tuple[Reply, list[Buffer]]:
        give_up_s = time.monotonic() + call.deadline_s
        self._send(request)
        while (left_s := give_up_s - time.monotonic()) > 0 or self._socket.poll(0):
            ready = dict(self._poller.poll(min(max(round(1000 * left_s), 1), POLL_MS)))
            if self._socket in ready:
                message, attached = messages.join_parts(messages.receive_parts(self._socket))
                try:
                    reply = _decode_reply(message)
                except msgspec.DecodeError:
                    raise DeviceError(f"{self.name} is not a ris-testbed node: check the address") from None
                if reply.number in (self._number, 0):
                    return reply, attached
            elif ready:
                # The connection dropped. The old socket could still take the request and lose it, so use a new one.
                self._reconnect()
                self._send(request)  # the node acts only once on a repeated number
        raise DeviceError(
            f"{self.name} did not answer {call.method} within {call.deadline_s:g} s: check its device and its log"
        )

    def _send(self, request: list[Buffer]) -> None:
        try:
            messages.send_in_parts(self._socket, request)
        except zmq.Again:
            if self._read_events() & _REFUSED:
                raise DeviceError(
                    f"{self.name} refused the connection. If it runs with --keys, `keys` in the rig file must name "
                    "a coordinator folder made with them; if it runs without, leave `keys` out"
                ) from None
            raise DeviceError(
                f"{self.name} does not answer: check that `ris-testbed node` runs there, and the address and firewall"
            ) from None

    def _read_events(self) -> int:
        seen = 0
        while self._events.poll(0):
            seen |= recv_monitor_message(self._events)["event"]
        return seen


class _Proxy:
    def __init__(
        self, client: NodeClient, service: type[Service], role: Role, deadline_s: float, around: Around
    ) -> None:
        self._client, self._service, self._role, self._deadline_s = client, service, role, deadline_s
        self._around = around

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") or not hasattr(self._service, method):
            raise AttributeError(f"{self._service.__name__} has no request {method!r}")
        name = service_name(self._service)
        request = request_type(name, method)

        def call(*positional: Any, **named: Any) -> Any:
            bound = request.signature.bind(*positional, **named)
            bound.apply_defaults()
            made = Call(self._role, name, method, bound.arguments, request.result, self._deadline_s)
            return self._around(partial(self._client.call, made))

        return call
