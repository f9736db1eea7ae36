"""Switches transmitters off after a program died without doing so."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from firmware_interface.errors import DeviceError, InputError, RisTestbedError
from firmware_interface.pluto.radios import silence_radio
from firmware_interface.pluto.settings import PlutoSettings
from testbed.rig import unconfirmed
from testbed.rig.choices import RemoteDevice
from testbed.rig.left_on import WHEREABOUTS_FORMAT, Whereabouts, address_of, record_files, record_folder
from testbed.rig.nodes.client import silence_node
from testbed.rig.settings import RigSettings, load_rig


class Silenced(msgspec.Struct, frozen=True):
    radio: str
    silent: bool
    """Read back from the radio. If False, `error` says why not."""
    error: str = ""


def silence_rig(rig: str | Path | RigSettings) -> list[Silenced]:
    """Silence both radios, as the receiving one leaks too. One that fails does not stop the other's turn."""
    settings = load_rig(rig)
    outcomes = []
    if isinstance(settings.tx, PlutoSettings | RemoteDevice):
        outcomes.append(_silence_named("tx", settings.tx))
    if isinstance(settings.rx, PlutoSettings):
        outcomes.append(_silence_named("rx", settings.rx))
    return outcomes


def silence_uris(uris: Sequence[str]) -> list[Silenced]:
    radios = [PlutoSettings(uri=uri) for uri in uris]
    return [_silence_named("radio", radio) for radio in radios]


def silence_left_on() -> list[Silenced]:
    """Silence every transmitter that this user opened and has not closed silent, and take those off the record."""
    if not record_folder().is_dir():
        raise InputError(
            "you have opened no real transmitter on this computer, so there is no record of where one is: "
            "name yours with --rig FILE or --uri URI"
        )
    records, outcomes = _read_records()
    silent_serials = set()
    # Plutos first: the radio of a node that died on this host is among them, and the node then needs no answer.
    for record in sorted(records, key=lambda record: isinstance(record.device, RemoteDevice)):
        if isinstance(record.device, RemoteDevice) and record.serial and record.serial in silent_serials:
            record.forget()
            continue
        outcomes.append(_silence_recorded(record))
        if outcomes[-1].silent:
            silent_serials.add(record.serial)
    return outcomes


def forget_left_on() -> None:
    for path in record_files():
        path.unlink(missing_ok=True)


def confirm_silent(settings: RigSettings) -> None:
    """Try once more to silence the rig's transmitter if this process has failed to, and raise if that fails too."""
    for record in _read_records()[0]:
        is_in_doubt = record.device == settings.tx and record.file_name in unconfirmed.TRANSMITTERS
        if is_in_doubt and not (outcome := _silence_recorded(record)).silent:
            raise DeviceError(f"the transmitter cannot be confirmed silent, so unplug it. {outcome.error}", "tx")


def _read_records() -> tuple[list[Whereabouts], list[Silenced]]:
    """The records, and a failure for each that cannot be read."""
    records, failures = [], []
    for path in record_files():
        try:
            records.append(WHEREABOUTS_FORMAT.read(path))
        except (InputError, OSError) as error:
            if path.exists():  # its program may have just closed it
                failures.append(Silenced(f"tx ({path})", False, str(error)))
    return records, failures


def _silence_named(role: str, device: PlutoSettings | RemoteDevice) -> Silenced:
    outcome = _attempt(role, device, partial(_switch_off, role, device))
    for record in _read_records()[0] if outcome.silent else []:
        if record.address == address_of(device):
            with suppress(RisTestbedError):  # the record is of another radio, and stays
                _switch_off_recorded(record)
    return outcome


def _silence_recorded(record: Whereabouts) -> Silenced:
    return _attempt("tx", record.device, partial(_switch_off_recorded, record))


def _attempt(role: str, device: PlutoSettings | RemoteDevice, switch_off: Callable[[], None]) -> Silenced:
    radio = f"{role} ({address_of(device)})"
    try:
        switch_off()
    except RisTestbedError as error:
        return Silenced(radio, False, str(error))
    return Silenced(radio, True)


def _switch_off_recorded(record: Whereabouts) -> None:
    if isinstance(record.device, RemoteDevice):
        _switch_off("tx", record.device)
    else:
        try:
            _switch_off("tx", replace(record.device, serial=record.serial))
        except InputError as error:
            raise InputError(f"{error} Once you know where the radio is, give that with --uri.") from error
    record.forget()


def _switch_off(role: str, device: PlutoSettings | RemoteDevice) -> None:
    if isinstance(device, PlutoSettings):
        silence_radio(role, device)
        return
    try:
        silence_node(f"tx node {device.node}", device.node, None if device.keys is None else Path(device.keys))
    except DeviceError as error:
        raise DeviceError(f"{error}. If the node is dead, run `ris-testbed silence` on its host.", "tx") from error
