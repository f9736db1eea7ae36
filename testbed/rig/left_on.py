"""This user's record of transmitters that were opened and not yet closed silent. It outlives a killed program."""

import hashlib
import logging
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import platformdirs

from firmware_interface.contract import Kind
from firmware_interface.json_format import JsonFormat
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.settings import TransmitLimits
from firmware_interface.user_code import anchored
from testbed.rig import unconfirmed
from testbed.rig.choices import OwnDevice, OwnRadio, RemoteDevice
from testbed.rig.settings import RigSettings
from testbed.store.folders import write_atomically

_log = logging.getLogger(__name__)


class OwnTuning(msgspec.Struct, frozen=True):
    """What the constructor of a user's class was given, which silencing it needs again."""

    frequency_hz: float
    sample_rate_hz: float
    limits: TransmitLimits


class Whereabouts(msgspec.Struct, frozen=True, dict=True):
    """How to reach a transmitter, and how to tell it from another radio that has since got its address."""

    device: PlutoSettings | RemoteDevice | OwnRadio
    serial: str
    name: str = "tx"
    tuning: OwnTuning | None = None
    device_kind: Kind = "transmitter"
    """An instrument that transmits is on record too. Its `device` then holds only its class and its keys."""

    @property
    def address(self) -> str:
        return address_of(self.device)

    @cached_property
    def file_name(self) -> str:
        # A user's class may report no serial number, and a node may host several such radios.
        identity = f"{self.address} {self.serial}" + ("" if self.name == "tx" else f" {self.name}")
        return hashlib.sha256(identity.encode()).hexdigest()[:16] + ".json"

    @property
    def warning(self) -> str:
        where = "on the node's host" if isinstance(self.device, RemoteDevice) else "once it answers"
        remedy = f"unplug it, or run `ris-testbed silence` {where}"
        return f"WARNING: {self.name} ({self.address}) may still be transmitting: {remedy}."

    def remember(self) -> None:
        try:
            if not (path := record_folder() / self.file_name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, WHEREABOUTS_FORMAT.encode(self))
        except OSError as error:
            if self.file_name not in _unrecorded:
                _unrecorded.add(self.file_name)
                _log.warning(
                    "`ris-testbed silence` will need --rig to find %s (%s), which cannot be put on record: %s. "
                    "Set RIS_TESTBED_STATE to a folder that you can write.",
                    self.name,
                    self.address,
                    error,
                )

    def forget(self) -> None:
        self.note_silent()
        with suppress(OSError):  # a record too many costs only a needless `silence`
            (record_folder() / self.file_name).unlink()

    def note_silent(self) -> None:
        unconfirmed.TRANSMITTERS.pop(self.file_name, None)

    def note_unconfirmed(self) -> None:
        unconfirmed.TRANSMITTERS[self.file_name] = self.warning
        self.remember()


WHEREABOUTS_FORMAT = JsonFormat("transmitter", 2, Whereabouts, migrations={1: lambda table: table | {"name": "tx"}})
_unrecorded: set[str] = set()


def whereabouts_of(settings: RigSettings, name: str, serial: str = "") -> Whereabouts | None:
    """None for a simulated or emulated radio, which ends with this process."""
    match settings.devices[name]:
        case PlutoSettings() as pluto:
            return Whereabouts(pluto, serial, name)
        case RemoteDevice(node=node, keys=keys):
            return Whereabouts(RemoteDevice(node, keys), serial, name)
        case OwnRadio() as own:
            radio_hz, limits = own.radio_hz(settings.frequency_hz), own.radio_limits(settings.limits)
            found_anywhere = msgspec.structs.replace(own, reference=anchored(own.reference, Path()))
            return Whereabouts(found_anywhere, serial, name, OwnTuning(radio_hz, settings.sample_rate_hz, limits))
        case OwnDevice(reference=reference, options=options):
            found_anywhere = OwnRadio(reference=anchored(reference, Path()), options=options)
            tuning = OwnTuning(settings.frequency_hz, settings.sample_rate_hz, settings.limits)
            return Whereabouts(found_anywhere, serial, name, tuning, "instrument")
    return None


def address_of(device: PlutoSettings | RemoteDevice | OwnRadio | OwnDevice) -> str:
    match device:
        case PlutoSettings():
            return device.uri
        case RemoteDevice():
            return device.node
    return " ".join([device.reference, *(f"{key}={value}" for key, value in sorted(device.options.items()))])


def record_folder() -> Path:
    return Path(os.environ.get("RIS_TESTBED_STATE") or platformdirs.user_state_dir("ris-testbed"), "transmitters")


def record_files() -> list[Path]:
    return sorted(record_folder().glob("*.json"))
