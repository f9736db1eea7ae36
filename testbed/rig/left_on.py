"""This user's record of transmitters that were opened and not yet closed silent. It outlives a killed program."""

import hashlib
import logging
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import platformdirs

from firmware_interface.json_format import JsonFormat
from firmware_interface.pluto.settings import PlutoSettings
from testbed.rig import unconfirmed
from testbed.rig.choices import RemoteDevice
from testbed.store.folders import write_atomically

_log = logging.getLogger(__name__)


class Whereabouts(msgspec.Struct, frozen=True, dict=True):
    """How to reach a transmitter, and how to tell it from another radio that has since got its address."""

    device: PlutoSettings | RemoteDevice
    serial: str

    @property
    def address(self) -> str:
        return address_of(self.device)

    @cached_property
    def file_name(self) -> str:
        return hashlib.sha256(f"{self.address} {self.serial}".encode()).hexdigest()[:16] + ".json"

    @property
    def warning(self) -> str:
        where = "once it answers" if isinstance(self.device, PlutoSettings) else "on the node's host"
        remedy = f"unplug it, or run `ris-testbed silence` {where}"
        return f"WARNING: tx ({self.address}) may still be transmitting: {remedy}."

    def remember(self) -> None:
        try:
            if not (path := record_folder() / self.file_name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, WHEREABOUTS_FORMAT.encode(self))
        except OSError as error:
            if self.file_name not in _unrecorded:
                _unrecorded.add(self.file_name)
                _log.warning(
                    "`ris-testbed silence` will need --rig to find tx (%s), which cannot be put on record: %s. "
                    "Set RIS_TESTBED_STATE to a folder that you can write.",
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


WHEREABOUTS_FORMAT = JsonFormat("transmitter", 1, Whereabouts)
_unrecorded: set[str] = set()


def address_of(device: PlutoSettings | RemoteDevice) -> str:
    return device.uri if isinstance(device, PlutoSettings) else device.node


def record_folder() -> Path:
    return Path(os.environ.get("RIS_TESTBED_STATE") or platformdirs.user_state_dir("ris-testbed"), "transmitters")


def record_files() -> list[Path]:
    return sorted(record_folder().glob("*.json"))
