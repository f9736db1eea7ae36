"""Runs a function of the user's in the process that holds a device, so that only its results cross the network."""

import math
from collections.abc import Callable, Mapping
from typing import Any, cast

from firmware_interface.contract import Radio
from testbed.rig.choices import RemoteDevice
from testbed.rig.nodes.function_service import FunctionService, Loan, RadioChange, pack_result
from testbed.rig.nodes.hosted_code import function_digest
from testbed.rig.nodes.plain_data import pack, unpack
from testbed.rig.rig import Rig
from testbed.store.own_code import OwnCode, own_code


def run_beside(
    rig: Rig, device: str, function: Callable[..., Any] | str | OwnCode, point: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return `function(devices, point)`, a dict of numbers and arrays, from the process that holds `device`.

    `devices` has `tx`, `rx`, `panel`, `receivers`, `transmitters`, `instruments` and `clock` as a rig does, but only
    those of that process. A node must have been started with `--code` and the function's file. The function may be
    named as "file.py:name", and may take any time.
    """
    code = own_code(function, "function")
    rig.require(code.name, device)
    address = _node_of(rig, rig.resolve(device))
    names = [name for name in rig.devices if _node_of(rig, name) == address]
    limits = {name: tx.limits for name, tx in rig.transmitters.items() if name in names}
    loan, packed = Loan(names, rig.tx_name, rig.rx_name, limits), pack(dict(point or {}), "the point")
    if address is None:
        # Packed here too, so that a function which works on one host works on two.
        return unpack(pack_result(code(loan.devices(rig.devices, rig.clock, rig.stage), unpack(packed)), code.name))
    # A request to a receiver is refused if a transmitter elsewhere dropped out during it.
    asked = next((name for name in names if name in rig.receivers), names[0])
    service = rig.service(FunctionService, device=asked, deadline_s=math.inf)
    outcome = service.run(code.name, function_digest(code), packed, loan)
    for name, change in outcome.changes.items():
        _follow(rig, name, change)
    if outcome.failure is not None:
        raise outcome.failure.as_error(f"on the node at {address}, which has {', '.join(names)}")
    return unpack(outcome.result)


def _node_of(rig: Rig, name: str) -> str | None:
    stated = rig.settings.devices[name]
    return stated.node if isinstance(stated, RemoteDevice) else None


def _follow(rig: Rig, name: str, change: RadioChange) -> None:
    """Make the same choices through the rig, which then knows them as it would those of a local function.

    The radio already has both the carrier and the rate, so their order cannot take it out of the allowed band.
    """
    radio = cast(Radio, rig.devices[name])
    if "frequency_hz" in change.tuned_hz:
        radio.set_frequency(change.tuned_hz["frequency_hz"])
    if "sample_rate_hz" in change.tuned_hz:
        radio.set_sample_rate(change.tuned_hz["sample_rate_hz"])
    if change.gain_db is not None:
        radio.set_gain(radio.ranges().gain_db.nearest(change.gain_db))
    if change.was_taken:
        rig.transmitters[name].owner = None
