"""A profile: what was measured on which devices, at which carrier and when. It is stored as versioned JSON."""

import hashlib
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from calibration.clock import ClockDrift
from calibration.compression import Compression
from calibration.contrast import Contrast
from calibration.corrections import Corrections
from calibration.elements import ElementResponses
from calibration.estimates import Curve, Estimate, Record
from calibration.gains import GainAdvice, GainErrors
from calibration.iq import IqFaults
from calibration.level import Level
from calibration.phase_noise import PhaseNoise
from calibration.wiring import WiringCheck
from calibration.wiring_faults import Wiring, command_of_element
from firmware_interface.devices import Devices
from firmware_interface.errors import InputError
from firmware_interface.json_format import JsonFormat
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from firmware_interface.settings import DeviceInfo


class Identity(Record, frozen=True, omit_defaults=True):
    tx: DeviceInfo
    rx: DeviceInfo
    panel: DeviceInfo
    layout: PanelLayout
    serials_cover_faults: bool = False
    """Whether simulated devices with other faults would have had other serial numbers. In version 1 they had not."""

    @classmethod
    def of(cls, devices: Devices) -> "Identity":
        infos = devices.tx.info(), devices.rx.info(), devices.panel.info()
        return cls(*infos, devices.panel.layout, serials_cover_faults=True)

    def differences(self, other: "Identity") -> list[str]:
        """Models do not count, since unlocking a radio renames its chip."""
        serials = {role: (getattr(self, role).serial, getattr(other, role).serial) for role in ("tx", "rx", "panel")}
        found = [f'{role} "{mine}", not "{theirs}"' for role, (mine, theirs) in serials.items() if mine != theirs]
        if self.layout.shape != other.layout.shape:
            found.append(f"a panel of {self.layout.shape} elements, not {other.layout.shape}")
        return found


class Setup(Record, frozen=True):
    """What the rig file stated, which the twin repeats."""

    frequency_hz: float
    sample_rate_hz: float
    tx_gain_db: float
    rx_gain_db: float
    max_tx_gain_db: float
    level_reference_db: float | None
    bench: BenchGeometry | None


class Gains(Record, frozen=True):
    noise_dbfs: Curve
    compression: Compression
    errors: GainErrors
    advice: GainAdvice


class Profile(Record, frozen=True, kw_only=True):
    """Each routine's result is under its name, and is None if it never ran."""

    devices: Identity
    setup: Setup
    measured_at: dict[str, Annotated[datetime, msgspec.Meta(tz=True)]]
    clock: Estimate | None = None
    """The transmitter's clock error minus the receiver's, in ppm."""
    drift: ClockDrift | None = None
    gains: Gains | None = None
    iq: IqFaults | None = None
    phase_noise: PhaseNoise | None = None
    level: Level | None = None
    speed: Estimate | None = None
    """Patterns a second."""
    elements: ElementResponses | None = None
    wiring: WiringCheck | None = None
    contrast: Contrast | None = None

    def __post_init__(self) -> None:
        if self.elements and self.elements.weights.shape != self.devices.layout.shape:
            raise ValueError("the elements do not match the panel's layout")
        if self.speed and self.speed.value <= 0:
            raise ValueError("the speed must be above 0")
        self.corrections()  # refuses values that no radio has

    @property
    def known_wiring(self) -> Wiring:
        """Straight unless it was found to be one other."""
        return (self.wiring and self.wiring.decided) or "straight"

    def from_front(self, by_command: np.ndarray) -> np.ndarray:
        """An array of the elements, reordered from the order of commands to that of `known_wiring`."""
        return by_command.ravel()[command_of_element(self.devices.layout, self.known_wiring)]

    def best_pattern(self, corrected: bool) -> Pattern:
        """The strongest that is known, for a rig that does or does not apply this profile."""
        if self.elements is None:
            return self.devices.layout.plain_reflector()
        return self.from_front(self.elements.best_pattern()) if corrected else self.elements.best_pattern()

    def corrections(self) -> Corrections:
        faults = ("tx_image", "tx_leakage", "rx_image", "rx_dc") if self.iq else ()
        table = {name: getattr(self.iq, name).pair for name in faults}
        table |= {"clock_offset_ppm": self.clock.value if self.clock else 0.0, "wiring": self.known_wiring}
        return msgspec.convert(table | {"frequency_hz": self.setup.frequency_hz}, Corrections)

    def to_json(self) -> bytes:
        """A profile of version 1 stays one, and so keeps its digest."""
        return (_FORMAT if self.devices.serials_cover_faults else _FIRST_FORMAT).encode(self)

    @property
    def digest(self) -> str:
        """The SHA-256 of `to_json`, and so of the file as `calibrate` wrote it."""
        return hashlib.sha256(self.to_json()).hexdigest()


# Version 2 adds `Identity.serials_cover_faults`, whose default is what version 1 meant.
_FORMAT = JsonFormat("calibration profile", 2, Profile, max_bytes=4 << 20, migrations={1: dict})
_FIRST_FORMAT = JsonFormat(_FORMAT.kind, 1, Profile)


def decode_profile(content: bytes, source: str) -> Profile:
    """The inverse of `Profile.to_json`. `source` names the content in errors."""
    return _FORMAT.decode(content, source)


def load_profile(path: str | Path) -> Profile:
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder: name the profile itself, as in {path / 'profile.json'}")
    if not path.is_file():
        raise InputError(f"there is no profile {path}: make one with `ris-testbed calibrate`")
    return _FORMAT.read(path)
