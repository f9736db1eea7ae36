"""A set of open devices, by name and kind."""

import copy
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import Self, TypeVar, cast

from firmware_interface.contract import Clock, Device, Kind, Panel, Receiver, Transmitter
from firmware_interface.errors import InputError
from firmware_interface.instrument import Instrument
from firmware_interface.stage import Stage

NamedDevice = TypeVar("NamedDevice", bound=Device)

MAIN_DEVICES = {"tx": "a transmitter", "rx": "a receiver", "panel": "a panel"}
CHOOSING = ", or choose named radios with --tx and --rx, or with `rig.using`"


def require_devices(present: Collection[str], feature: str, *needed: str) -> None:
    """Refuse `feature` on a rig whose devices, by name, lack one of `needed`."""
    if missing := [name for name in needed if name not in present]:
        wanted = " and ".join(f"{MAIN_DEVICES.get(name, 'a device')} `{name}`" for name in missing)
        may_choose = "panel" not in missing and set(present) - set(MAIN_DEVICES)
        raise InputError(
            f"{feature} needs {wanted}, and this rig has {', '.join(present) or 'no device'}: "
            f"add what is missing to the rig file{CHOOSING if may_choose else ''} (see docs/rigs.md)"
        )


class ByName(dict[str, NamedDevice]):
    """The devices of one kind. Asking for another name gives an error that lists them."""

    def __init__(self, kind: Kind, devices: Mapping[str, Device]) -> None:
        super().__init__({name: cast(NamedDevice, one) for name, one in devices.items() if one.kind == kind})
        self._kind = kind

    def __missing__(self, name: str) -> NamedDevice:
        if str(name).lower() in self:  # a rig file's names may be in any letter case
            return self[name.lower()]
        others = f"use {' or '.join(self)}, or add it" if self else "add it"
        raise InputError(f"this rig has no {self._kind} `{name}`: {others} to the rig file (see docs/rigs.md)")


class Devices:
    """Everything a measurement needs, whatever the backend. Names are unique across the kinds."""

    def __init__(self, devices: Mapping[str, Device], clock: Clock, stage: Stage | None = None) -> None:
        self.devices = dict(devices)
        for name, device in devices.items():
            device.key = name
        self.clock = clock
        self.stage = stage
        """The bench of a simulated or emulated rig. A real one has None."""
        self.transmitters = ByName[Transmitter]("transmitter", devices)
        self.receivers = ByName[Receiver]("receiver", devices)
        self.instruments = ByName[Instrument]("instrument", devices)
        self._panels = ByName[Panel]("panel", devices)
        self.tx_name, self.rx_name = "tx", "rx"
        """The radios that `tx` and `rx` stand for."""

    @property
    def tx(self) -> Transmitter:
        return self.transmitters[self.tx_name]

    @property
    def rx(self) -> Receiver:
        return self.receivers[self.rx_name]

    @property
    def panel(self) -> Panel:
        return self._panels["panel"]

    def has(self, name: str) -> bool:
        return self.resolve(name) in self.devices

    def require(self, feature: str, *names: str) -> None:
        """Raise an InputError that names `feature`, unless these devices are there."""
        require_devices(self.devices, feature, *map(self.resolve, names))

    def resolve(self, name: str) -> str:
        """The device's own name: that of "tx" and "rx" changes with `using`."""
        return {"tx": self.tx_name, "rx": self.rx_name}.get(name.lower(), name.lower())

    def using(self, tx: str | None = None, rx: str | None = None) -> Self:
        """The same open devices, with these radios as `tx` and `rx`, so that any measurement runs between them."""
        view = copy.copy(self)
        if tx is not None:
            view.tx_name = self.transmitters[tx].key
        if rx is not None:
            view.rx_name = self.receivers[rx].key
        return view

    def silence(self) -> None:
        """Stop every transmitter for good, and then each instrument that transmits, which may be slower."""
        with ExitStack() as stack:  # one that fails must not leave the others on
            for instrument in self.instruments.values():
                stack.callback(instrument.silence)
            for transmitter in self.transmitters.values():
                stack.callback(transmitter.stop)
