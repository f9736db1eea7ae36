"""Switches transmitters off after a program died without doing so."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import msgspec
from msgspec.structs import replace

from firmware_interface.contract import Clock, DeviceSetup
from firmware_interface.errors import DeviceError, InputError, RisTestbedError
from firmware_interface.instrument import Instrument
from firmware_interface.opening import construct, load_class
from firmware_interface.pluto.radios import silence_radio
from firmware_interface.pluto.settings import PlutoSettings
from testbed.rig import unconfirmed
from testbed.rig.choices import OwnDevice, OwnRadio, RemoteDevice
from testbed.rig.left_on import WHEREABOUTS_FORMAT, Whereabouts, record_files, record_folder, whereabouts_of
from testbed.rig.nodes.client import silence_node
from testbed.rig.settings import RigSettings, load_rig


class Silenced(msgspec.Struct, frozen=True):
    radio: str
    silent: bool
    """Read back from the radio. If False, `error` says why not."""
    error: str = ""


def silence_rig(rig: str | Path | RigSettings) -> list[Silenced]:
    """Silence every transmitter, and each receiving Pluto, which leaks too. One that fails stops no other's turn."""
    settings = load_rig(rig)
    plutos = [name for name in settings.receiver_keys if isinstance(settings.devices[name], PlutoSettings)]
    sources = [name for name in settings.instruments if _may_transmit(settings, name)]
    radios = [whereabouts_of(settings, name) for name in (*settings.transmitter_keys, *plutos, *sources)]
    return [_silence_named(radio) for radio in radios if radio]


def _may_transmit(settings: RigSettings, name: str) -> bool:
    """Opening any other instrument could move it. A node silences its own when their coordinator has gone."""
    stated = settings.instruments[name]
    if not isinstance(stated, OwnDevice):
        return False
    try:
        return cast(type[Instrument], load_class(stated.reference, name, "instrument")).transmits
    except RisTestbedError:
        return True  # the attempt to silence it reports this, after the radios have had their turn


def silence_uris(uris: Sequence[str]) -> list[Silenced]:
    radios = [Whereabouts(PlutoSettings(uri=uri), "", "radio") for uri in uris]
    return [_silence_named(radio) for radio in radios]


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
    """Try once more to silence each transmitter that this process has failed to, and raise if that fails too."""
    radios = [whereabouts_of(settings, name) for name in settings.transmitter_keys]
    addresses = {radio.address for radio in radios if radio}
    in_doubt = [record for record in _read_records()[0] if record.file_name in unconfirmed.TRANSMITTERS]
    outcomes = {record.name: _silence_recorded(record) for record in in_doubt if record.address in addresses}
    for name, outcome in outcomes.items():
        if not outcome.silent:
            raise DeviceError(f"the transmitter cannot be confirmed silent, so unplug it. {outcome.error}", name)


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


def _silence_named(radio: Whereabouts) -> Silenced:
    outcome = _attempt(radio, _switch_off)
    for record in _read_records()[0] if outcome.silent else []:
        if record.address == radio.address:
            with suppress(RisTestbedError):  # the record is of another radio, and stays
                _switch_off_recorded(record)
    return outcome


def _silence_recorded(record: Whereabouts) -> Silenced:
    return _attempt(record, _switch_off_recorded)


def _attempt(radio: Whereabouts, switch_off: Callable[[Whereabouts], None]) -> Silenced:
    label = f"{radio.name} ({radio.address})"
    try:
        switch_off(radio)
    except RisTestbedError as error:
        return Silenced(label, False, str(error))
    except Exception as error:  # a bug in a user's class must not cost the other radios their turn
        return Silenced(label, False, f"{label}: {type(error).__name__}: {error}")
    return Silenced(label, True)


def _switch_off_recorded(record: Whereabouts) -> None:
    if isinstance(record.device, PlutoSettings):
        try:
            _switch_off(replace(record, device=replace(record.device, serial=record.serial)))
        except InputError as error:
            raise InputError(f"{error} Once you know where the radio is, give that with --uri.") from error
    else:
        _switch_off(record)
    record.forget()


def _switch_off(radio: Whereabouts) -> None:
    match radio.device:
        case PlutoSettings():
            silence_radio(radio.name, radio.device)
        case RemoteDevice(node=node, keys=keys):
            try:
                silence_node(f"{radio.name} node {node}", node, None if keys is None else Path(keys))
            except DeviceError as error:
                remedy = "If the node is dead, run `ris-testbed silence` on its host."
                raise DeviceError(f"{error}. {remedy}", radio.name) from error
        case OwnRadio(reference=reference, options=options):
            tuning = radio.tuning
            assert tuning is not None
            setup = DeviceSetup(radio.name, tuning.frequency_hz, tuning.sample_rate_hz, tuning.limits, Clock(), None)
            with construct(load_class(reference, radio.name, radio.device_kind), setup, options) as tx:
                if radio.serial and tx.info().serial != radio.serial:
                    raise InputError(
                        f'{tx.name} is now another radio than "{radio.serial}": find that one, or unplug it'
                    )
