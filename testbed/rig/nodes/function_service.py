"""The node's side of `testbed.rig.beside`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from firmware_interface.contract import Clock, Device
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from firmware_interface.settings import TransmitLimits
from firmware_interface.stage import Stage
from testbed.rig.nodes.failures import RemoteFailure
from testbed.rig.nodes.lent_devices import LentClock, LentRadio, LentTransmitter, lent
from testbed.rig.nodes.plain_data import Packed, pack, unpack
from testbed.rig.nodes.service import WholeNodeService


class Loan(msgspec.Struct):
    """The devices that a function gets."""

    names: list[str]
    tx_name: str
    rx_name: str
    limits: dict[str, TransmitLimits]
    """The coordinator's, for each transmitter."""

    def devices(self, devices: Mapping[str, Device], clock: Clock, stage: Stage | None) -> Devices:
        given = Devices({name: devices[name] for name in self.names}, clock, stage)
        given.tx_name, given.rx_name = self.tx_name, self.rx_name
        return given


class RadioChange(msgspec.Struct):
    """What a function did to a radio, of which the coordinator keeps its own account."""

    tuned_hz: dict[str, float]
    gain_db: float | None
    was_taken: bool


class FunctionOutcome(msgspec.Struct):
    result: Packed
    failure: RemoteFailure | None
    changes: dict[str, RadioChange]


class FunctionService(WholeNodeService):
    def run(self, name: str, digest: str, point: Packed, loan: Loan) -> FunctionOutcome:
        function, hosted, is_held = self.node.own_function(name, digest), self.node.devices, self.node.is_held
        if missing := set(loan.names) - set(hosted.devices):
            raise InputError(f"it hosts {', '.join(hosted.devices)}, not {min(missing)[:200]}")
        devices = {key: lent(hosted.devices[key], is_held, loan.limits.get(key)) for key in loan.names}
        result, failure = None, None
        try:
            given = loan.devices(devices, LentClock(hosted.clock, is_held), hosted.stage)
            result = pack_result(function(given, unpack(point)), name)
        except BaseException as error:  # `sys.exit` in the function must not end the node's thread
            failure = RemoteFailure.of(error)
        changes = {
            key: RadioChange(
                radio.tuned_hz, radio.chosen_gain_db, isinstance(radio, LentTransmitter) and radio.was_taken
            )
            for key, radio in devices.items()
            if isinstance(radio, LentRadio)
        }
        return FunctionOutcome(result, failure, changes)


def pack_result(result: Any, name: str) -> Packed:
    if not isinstance(result, Mapping):
        raise InputError(
            f"{name} returned a value of type {type(result).__name__}: return numbers and arrays by name, "
            'such as {"evm_db": -21.0}'
        )
    return pack(result, f"the result of {name}")
