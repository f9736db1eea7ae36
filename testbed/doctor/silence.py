"""Switches transmitters off after a program died without doing so."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import cast

import msgspec

from firmware_interface.contract import Transmitter
from firmware_interface.errors import DeviceError, RisTestbedError
from firmware_interface.pluto.radios import silence_radio
from firmware_interface.pluto.settings import PlutoSettings
from testbed.rig.backends import open_devices
from testbed.rig.settings import RemoteDevice, RigSettings, load_rig


class Silenced(msgspec.Struct, frozen=True):
    radio: str
    silent: bool
    """Read back from the radio. If False, `error` says why not."""
    error: str = ""


def silence_rig(rig: str | Path | RigSettings) -> list[Silenced]:
    """Silence both radios, as the receiving one leaks too. One that fails does not stop the other's turn."""
    settings = load_rig(rig)
    ends = {"tx": settings.tx, "rx": settings.rx}
    outcomes = [_silence(role, end) for role, end in ends.items() if isinstance(end, PlutoSettings)]
    if isinstance(settings.tx, RemoteDevice):
        outcomes.insert(0, _attempt(f"tx ({settings.tx.node})", partial(_stop_through_node, settings)))
    return outcomes


def silence_uris(uris: Sequence[str]) -> list[Silenced]:
    radios = [PlutoSettings(uri=uri) for uri in uris]
    return [_silence("radio", radio) for radio in radios]


def _silence(role: str, radio: PlutoSettings) -> Silenced:
    return _attempt(f"{role} ({radio.uri})", partial(silence_radio, role, radio))


def _attempt(radio: str, switch_off: Callable[[], object]) -> Silenced:
    try:
        switch_off()
    except RisTestbedError as error:
        return Silenced(radio, False, str(error))
    return Silenced(radio, True)


def _stop_through_node(settings: RigSettings) -> None:
    try:
        with ExitStack() as stack:
            cast(Transmitter, open_devices(settings, stack, ["tx"]).devices["tx"]).stop()
    except DeviceError as error:
        raise DeviceError(f"{error}. If the node is dead, run `ris-testbed silence` on its host.") from error
