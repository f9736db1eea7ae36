"""The coordinator's connection to one node. Every request has a deadline, and every error names the node."""

import math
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
import numpy as np
import zmq

from firmware_interface.contract import Kind
from firmware_interface.errors import DeviceError, InputError, RisTestbedError
from testbed.rig.nodes import messages
from testbed.rig.nodes.connection import Connection
from testbed.rig.nodes.deadline import Deadline
from testbed.rig.nodes.hosted_code import class_digest
from testbed.rig.nodes.joining import Joined, Joining, other_code_refusal
from testbed.rig.nodes.messages import Buffer, NodeBusyError, NotJoinedError, Reply, Request
from testbed.rig.nodes.roles import KIND_OF_ROLE, device_of_role
from testbed.rig.nodes.service import Service, is_own_service, request_type, service_name
from testbed.store.versions import versions

REQUEST_DEADLINE_S = 60.0
CONNECT_DEADLINE_S = 3.0
POLL_MS = 200
"""On Windows, Ctrl-C is noticed only between waits."""
KEEP_INTERVAL_S = 0.05
"""How often an idle connection is checked, well within the time for which a node keeps a lost lease."""
JOIN_RETRY_S = 0.1

S = TypeVar("S", bound=Service)
Around = Callable[[Callable[[], Any]], Any]

_decode_reply = messages.decoder(Reply).decode


class NodeRejoinedError(DeviceError):
    """The node is back and silent, but whatever it was doing was cut short."""


class Call(NamedTuple):
    device: str | None
    service: str
    method: str
    arguments: Any = None
    result: Any = None
    """The type of what the method returns."""
    deadline_s: float = REQUEST_DEADLINE_S
    """For the node's work, without the time that a long request or reply travels."""
    digest: str | None = None


class NodeClient:
    """Holds the node from construction to `close`.

    A node that lacks one of `devices` is refused. So is a node of other code, unless `any_code`.
    """

    def __init__(
        self,
        name: str,
        address: str,
        keys: Path | None = None,
        context: zmq.Context | None = None,
        devices: Sequence[str] = (),
        any_code: bool = False,
    ) -> None:
        self.name = name
        self.devices: dict[str, Kind] = {}
        """The kind of each device that the node hosts, by name."""
        self.has_stage = False
        """Whether the node hosts a whole simulated or emulated rig."""
        self.versions: dict[str, str] | None = None
        """The node's `testbed.store.versions.versions()` at the last join. None for a thread of this process."""
        self.after_rejoin: list[Callable[[], None]] = []
        """Called to restore the devices' settings on a node that had forgotten this coordinator."""
        self._address, self._keys, self._expected = address, keys, list(devices)
        self._version = messages.FIRST_VERSION if any_code else messages.VERSION
        self._context = context or zmq.Context.instance()
        self._coordinator = f"{platform.node()} (process {os.getpid()}, {uuid.uuid4().hex[:8]})"
        self._lock = threading.RLock()
        self._number = 0
        self._closed = threading.Event()
        self._has_answered = False
        self._restored = True
        self._has_code = False
        self._digests: dict[type[Service], str] = {}
        self.reachable = True
        """False from a failure to reach the node until it next answers."""
        self._is_remote = not address.startswith("inproc://")
        self._compares_code = self._is_remote and not any_code
        resume = Request(self._version, 0, self._coordinator, None, messages.SESSION, "resume", messages.NIL)
        self._resume = [messages.encode(resume)]
        self._connection = self._connect()
        try:
            self._join()
        except BaseException:
            self._connection.close()
            raise
        if self._is_remote:
            threading.Thread(target=self._keep_lease, name=f"lease of {name}", daemon=True).start()

    def service(
        self, service: type[S], device: str, deadline_s: float = REQUEST_DEADLINE_S, around: Around = operator.call
    ) -> S:
        """An object whose methods run those of `service` in the node. `around` is given each request to make."""
        if self._has_code and is_own_service(service) and service not in self._digests:
            self._digests[service] = class_digest(service)
        return cast(S, _Proxy(self, service, device, deadline_s, around, self._digests.get(service)))

    def ping(self) -> None:
        """Raise unless the node has held this coordinator's state since the last request."""
        self.call(Call(None, messages.SESSION, "ping"))

    def call(self, call: Call) -> Any:
        with self._lock:
            if self._closed.is_set():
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
            if self._closed.is_set():
                return
            self._closed.set()
            try:
                if self.reachable:
                    self._leave()
            finally:
                self._connection.close()

    def _device(self, call: Call) -> str | None:
        """The device that a failure of the node or its link is put down to."""
        if call.device is not None:
            return call.device
        hosted = list(self.devices) or self._expected
        if len(hosted) == 1:
            return hosted[0]
        return next((name for name in hosted if name == "tx" or self.devices.get(name) == "transmitter"), None)

    def _reported_error(self, reply: Reply, call: Call) -> RisTestbedError:
        kind, message = messages.ERRORS.get(str(reply.error), RisTestbedError), f"{self.name}: {reply.message}"
        if kind in (NodeBusyError, NotJoinedError):
            return kind(message, self._device(call))
        error = kind(message, reply.device) if kind is DeviceError else kind(message)
        if reply.trace:
            error.add_note(reply.trace)
        return error

    def _connect(self) -> Connection:
        try:
            return Connection(self._context, self._address, self._keys, CONNECT_DEADLINE_S)
        except (InputError, zmq.ZMQError) as error:
            raise InputError(f"{self.name}: {error}") from None

    def _reconnect(self) -> None:
        fresh = self._connect()
        self._connection.close()
        self._connection = fresh

    def _keep_lease(self) -> None:
        """ZeroMQ mends an idle connection by itself, but the node must be told whose the new one is."""
        while not self._closed.wait(KEEP_INTERVAL_S):
            if not self._lock.acquire(blocking=False):
                continue  # a request looks after its own connection
            try:
                if not self._closed.is_set():
                    self._resume_if_mended()
            finally:
                self._lock.release()

    def _resume_if_mended(self) -> None:
        self._connection.read_events()
        if self._connection.has_dropped and self._connection.can_send():
            with suppress(zmq.Again):
                self._connection.send(self._resume)
                self._connection.has_dropped = False

    def _join(self) -> None:
        stated = versions() if self._compares_code else None
        join = Call(None, messages.SESSION, "join", Joining(stated), Joined | list[str])
        joined = self._request_when_free(join)
        self._has_answered = True
        if isinstance(joined, list):
            joined = Joined({device_of_role(role): KIND_OF_ROLE[role] for role in joined}, {})
        if stated is not None and (refusal := other_code_refusal(joined.versions, stated)):
            self._leave()
            raise InputError(f"{self.name}: {refusal}")
        if missing := [name for name in self._expected if name not in joined.devices]:
            self._leave()
            hosted = ", ".join(joined.devices) or "no radio"
            raise InputError(f"{self.name} hosts {hosted}, not {missing[0]}: check its --devices")
        self.devices, self.has_stage, self._has_code = joined.devices, joined.has_stage, joined.has_code
        self.versions = joined.versions if self._compares_code else None

    def _request_when_free(self, join: Call) -> Any:
        # A coordinator that was just killed still holds the node for a moment.
        give_up_s = time.monotonic() + CONNECT_DEADLINE_S
        while True:
            try:
                return self._request(join)
            except NodeBusyError:
                if time.monotonic() > give_up_s:
                    raise
                time.sleep(JOIN_RETRY_S)

    def _leave(self) -> None:
        with suppress(DeviceError):
            self._request(Call(None, messages.SESSION, "leave", deadline_s=CONNECT_DEADLINE_S))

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
        request = Request(
            version=self._version,
            number=self._number,
            coordinator=self._coordinator,
            device=call.device,
            service=call.service,
            method=call.method,
            arguments=arguments,
            wants_notices=self._is_remote,
            digest=call.digest,
        )
        try:
            reply, attached = self._exchange([messages.encode(request), *attached], call)
        except BaseException as error:
            self.reachable = not isinstance(error, DeviceError)
            # Ctrl-C can leave half a message in the socket. The lease is not resumed, so a node that is stuck in
            # this request, and cannot be told to stop, silences itself.
            self._reconnect()
            raise
        self.reachable = True
        if reply.error is not None:
            raise self._reported_error(reply, call)
        try:
            return messages.decoder(call.result, attached).decode(reply.result)
        except msgspec.DecodeError as error:
            raise InputError(
                f"{self.name}: the result of {call.method} is not of the type that it is annotated with ({error}). "
                "Correct the annotation, and give both hosts the same source of the service."
            ) from None

    def _exchange(self, request: list[Buffer], call: Call) -> tuple[Reply, list[Buffer]]:
        deadline = Deadline(call.method, call.deadline_s)
        self._send(request, call, deadline)
        while True:
            left_s = deadline.left_s()
            if parts := self._connection.receive(math.ceil(min(1000 * left_s, POLL_MS))):
                message, attached = messages.join_parts(parts)
                reply = self._read_reply(message, call)
                if reply.number not in (self._number, 0):
                    continue
                if reply.notice is None:
                    return reply, attached
                if reply.notice in ("received", "compiling"):
                    deadline.begin_work()
                else:
                    deadline.begin_transfer(reply.size_bytes)
            elif left_s == 0:
                raise DeviceError(f"{self.name} {deadline.fault()}", self._device(call))
            elif self._connection.has_dropped:
                deadline.count_drop()
                if deadline.left_s() > 0:
                    self._send(request, call, deadline)  # the node acts only once on a repeated number

    def _read_reply(self, message: bytes, call: Call) -> Reply:
        try:
            return _decode_reply(message)
        except msgspec.DecodeError:
            raise DeviceError(f"{self.name} is not a ris-testbed node: check the address", self._device(call)) from None

    def _send(self, request: list[Buffer], call: Call, deadline: Deadline) -> None:
        try:
            if self._connection.has_dropped:
                self._reconnect()  # the old socket could still take the request and lose it
                self._connection.send(self._resume)  # the request may travel or wait for longer than the lease lasts
            self._connection.send(request)
        except zmq.Again:
            raise DeviceError(f"{self.name} {self._why_unreachable()}", self._device(call)) from None
        if self._is_remote and (size_bytes := messages.size_bytes(request)) > messages.PART_BYTES:
            deadline.begin_transfer(size_bytes)

    def _why_unreachable(self) -> str:
        self._connection.read_events()
        if self._connection.was_refused or (self._connection.was_cut_off and not self._has_answered):
            return (
                "refused the connection. If it runs with --keys, `keys` in the rig file must name "
                "a coordinator folder made with them; if it runs without, leave `keys` out"
            )
        return "does not answer: check that `ris-testbed node` runs there, and the network, address and firewall"


def silence_node(name: str, address: str, keys: Path | None = None) -> None:
    """Stop a node's transmitters, whatever code it runs: every version does so when joined, or reports why not."""
    NodeClient(name, address, keys, devices=["tx"], any_code=True).close()


class _Proxy:
    def __init__(
        self,
        client: NodeClient,
        service: type[Service],
        device: str,
        deadline_s: float,
        around: Around,
        digest: str | None,
    ) -> None:
        self._client, self._service, self._device, self._deadline_s = client, service, device, deadline_s
        self._around, self._digest = around, digest

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") or not hasattr(self._service, method):
            raise AttributeError(f"{self._service.__name__} has no request {method!r}")
        name = service_name(self._service)
        request = request_type(self._service, method)

        def call(*positional: Any, **named: Any) -> Any:
            bound = request.signature.bind(*positional, **named)
            bound.apply_defaults()
            for key in request.plain_arguments:
                bound.arguments[key] = _without_arrays(bound.arguments[key])
            made = Call(self._device, name, method, bound.arguments, request.result, self._deadline_s, self._digest)
            return self._around(partial(self._client.call, made))

        setattr(self, method, call)  # found at once from now on
        return call


def _without_arrays(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_arrays(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
