"""An instrument behind a node. Its calls run in a thread there, so that a slow one holds up nothing else."""

import threading
import time
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from firmware_interface.contract import Clock, Device
from firmware_interface.errors import InputError, RisTestbedError
from firmware_interface.instrument import Instrument
from firmware_interface.settings import DeviceInfo
from testbed.rig.nodes.client import NodeClient, NodeRejoinedError
from testbed.rig.nodes.device_services import DeviceService
from testbed.rig.nodes.failures import RemoteFailure
from testbed.rig.nodes.plain_data import Packed, pack, unpack

WAIT_IN_NODE_S = 0.02
"""The longest that a call keeps the node from other requests, such as the one that stops a transmitter."""
GAP_S = 0.002
"""Between two waits, in which the coordinator's other threads get their turn at the connection."""

_turns: WeakKeyDictionary[Device, threading.Lock] = WeakKeyDictionary()
"""One call at a time for each instrument, even if the coordinator that began the last one has gone."""


class CallOutcome(msgspec.Struct):
    is_done: bool
    result: Packed = None
    failure: RemoteFailure | None = None


class InstrumentService(DeviceService):
    def __init__(self, device: Device, clock: Clock) -> None:
        super().__init__(device, clock)
        self._turn = _turns.setdefault(device, threading.Lock())
        self._running: futures.Future[CallOutcome] = futures.Future()

    @property
    def _instrument(self) -> Instrument:
        if not isinstance(self.device, Instrument):
            raise InputError(f"{self.device.key} is a {self.device.kind}, not an instrument")
        return self.device

    def calls(self) -> tuple[str, ...]:
        return self._instrument.calls()

    def transmits(self) -> bool:
        return self._instrument.transmits

    def silence(self) -> None:
        self._instrument.silence()

    def begin(self, call: str, positional: Packed, named: Packed) -> CallOutcome:
        if call not in self.calls():
            raise InputError(f"{self.device.key} has no call {call[:200]!r}: use one of {', '.join(self.calls())}")
        self._running = futures.Future()
        arguments = self._running, call, unpack(positional), unpack(named)
        threading.Thread(target=self._run, args=arguments, name=f"{self.device.key}.{call}", daemon=True).start()
        return self.wait()

    def wait(self) -> CallOutcome:
        if futures.wait([self._running], WAIT_IN_NODE_S).done:
            return self._running.result()
        return CallOutcome(False)

    def _run(
        self, outcome: futures.Future[CallOutcome], call: str, positional: list[Any], named: dict[str, Any]
    ) -> None:
        try:
            with self._turn:
                result = getattr(self.device, call)(*positional, **named)
            outcome.set_result(CallOutcome(True, pack(result, f"the result of {self.device.key}.{call}")))
        except RisTestbedError as error:
            outcome.set_exception(error)
        except BaseException as error:  # a bug in the user's class
            outcome.set_result(CallOutcome(True, failure=RemoteFailure.of(error)))


class RemoteInstrument(Instrument):
    """Has the hosted instrument's calls as its own methods. Each takes as long as it would on the node."""

    def __init__(self, client: NodeClient, name: str) -> None:
        super().__init__(f"{name} on {client.name}")
        self.key = name
        self._node = client.service(InstrumentService, name)
        self._turn = threading.Lock()
        self._calls, self.transmits = self._node.calls(), self._node.transmits()
        for call in self._calls:
            setattr(self, call, partial(self._call, call))

    def info(self) -> DeviceInfo:
        return self._node.info()

    def status(self) -> dict[str, str | float]:
        return self._node.status()

    def calls(self) -> tuple[str, ...]:
        return self._calls

    def _silence(self) -> None:
        with suppress(NodeRejoinedError):  # joining silences it
            self._node.silence()

    def _call(self, call: str, /, *positional: Any, **named: Any) -> Any:
        self._require_open()
        what = f"an argument of {self.key}.{call}"
        with self._turn:
            outcome = self._node.begin(call, pack(positional, what), pack(named, what))
            while not outcome.is_done:
                time.sleep(GAP_S)
                outcome = self._node.wait()
        if outcome.failure is not None:
            raise outcome.failure.as_error(f"by {self.name}")
        return unpack(outcome.result)
