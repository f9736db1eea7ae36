"""A profile: what was measured on which devices, at which carrier and when. It is stored as versioned JSON.

Its results are those of tx, rx and the panel. Each other radio has a profile of its own inside it, measured against tx
or rx.
"""

import hashlib
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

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
from firmware_interface.radio_keys import Converter
from firmware_interface.settings import DeviceInfo, Range

ROLES = ("tx", "rx", "panel", "analyser")


class Identity(Record, frozen=True, omit_defaults=True):
    """A device is None if the rig had none."""

    tx: DeviceInfo | None
    rx: DeviceInfo | None
    panel: DeviceInfo | None
    layout: PanelLayout | None
    serials_cover_faults: bool = False
    """Whether simulated devices with other faults would have had other serial numbers. In version 1 they had not."""
    analyser: DeviceInfo | None = None
    """The instrument that read the panel in place of the radios."""

    @classmethod
    def of(cls, devices: Devices, analyser: str | None = None) -> "Identity":
        tx, rx, panel = (
            devices.devices[devices.resolve(role)].info() if devices.has(role) else None for role in ROLES[:3]
        )
        layout = devices.panel.layout if panel else None
        reader = devices.instruments[analyser].info() if analyser else None
        return cls(tx, rx, panel, layout, serials_cover_faults=True, analyser=reader)

    @property
    def infos(self) -> dict[str, DeviceInfo]:
        """Of the devices that are there, by role."""
        return {role: info for role in ROLES if (info := getattr(self, role))}

    def differences(self, other: "Identity") -> list[str]:
        """Among the devices that both have. An analyser does not count, since nothing of it is corrected."""
        shared = [role for role in ROLES[:3] if role in self.infos and role in other.infos]
        labels = {role: (_label(self.infos[role]), _label(other.infos[role])) for role in shared}
        found = [f'{role} "{mine}", not "{theirs}"' for role, (mine, theirs) in labels.items() if mine != theirs]
        if self.layout and other.layout:
            if self.layout.shape != other.layout.shape:
                found.append(f"a panel of {self.layout.shape} elements, not {other.layout.shape}")
            elif self.layout.states != other.layout.states:
                found.append(f"a panel of {self.layout.states} states, not {other.layout.states}")
            elif self.layout.tile_blocks() != other.layout.tile_blocks():
                found.append("a surface with other tiles, or with its tiles in another order")
        return found


def _label(info: DeviceInfo) -> str:
    """The model counts only without a serial number, since unlocking a radio renames its chip."""
    return info.serial or info.model


class RadioSetup(Record, frozen=True, omit_defaults=True):
    """How a radio differs from a bare Pluto."""

    converter: Converter | None = None
    gains_db: Range | None = None


class Setup(Record, frozen=True, omit_defaults=True):
    """What the rig file stated, which the twin repeats."""

    frequency_hz: float
    sample_rate_hz: float
    tx_gain_db: float
    rx_gain_db: float
    max_tx_gain_db: float
    level_reference_db: float | None
    bench: BenchGeometry | None
    tx: RadioSetup = RadioSetup()
    rx: RadioSetup = RadioSetup()
    analyser: str | None = None
    """The name of the analyser that read the panel, if one did."""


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
    """The transmitter's clock error minus the receiver's, in ppm of the carrier on the air."""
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
    sample_clock: Estimate | None = None
    """The same as `clock` for the sample rates, where it differs, as it does behind converters."""
    transmitters: "dict[str, Profile]" = msgspec.field(default_factory=dict)
    """The named transmitters' profiles, each measured with rx."""
    receivers: "dict[str, Profile]" = msgspec.field(default_factory=dict)
    """The named receivers' profiles, each measured with tx. An analyser beside the radios is among them."""

    def __post_init__(self) -> None:
        if self.elements or self.wiring:
            command_of_element(self.layout, self.known_wiring)  # refuses a wiring of other tiles
        if self.elements and (self.elements.weights.shape, len(self.elements.factors)) != (
            self.layout.shape,
            self.layout.states,
        ):
            raise ValueError("the elements do not match the panel's layout")
        if self.speed and self.speed.value <= 0:
            raise ValueError("the speed must be above 0")
        self.corrections()  # refuses values that no radio has

    @property
    def layout(self) -> PanelLayout:
        if self.devices.layout is None:
            raise InputError("this profile is of a rig without a panel")
        return self.devices.layout

    @property
    def named(self) -> "dict[str, Profile]":
        return self.transmitters | self.receivers

    def of_radio(self, name: str | None) -> "Profile":
        """The results for a named radio or analyser, with the wiring that is corrected. None stands for tx and rx."""
        if name is None:
            return self
        if name not in self.named:
            raise InputError(
                f"the profile holds no radio `{name}` (it has {', '.join([*self.devices.infos, *self.named])}): "
                f"calibrate with `--rx {name}` or `--tx {name}`"
            )
        own = self.named[name]
        return replace(own, wiring=self.wiring) if own.devices.panel and self.wiring and self.wiring.decided else own

    def with_radio(self, name: str, own: "Profile", is_transmitter: bool) -> Self:
        """A wiring that this radio's position decides is the panel's, and so is corrected for all."""
        group = "transmitters" if is_transmitter else "receivers"
        changes: dict[str, Any] = {group: getattr(self, group) | {name: own}}
        if own.wiring and own.wiring.decided and "wiring" in own.measured_at:
            changes |= {"wiring": own.wiring, "measured_at": self.measured_at | {"wiring": own.measured_at["wiring"]}}
        return replace(self, **changes)

    @property
    def known_wiring(self) -> Wiring:
        """Straight unless it was found to be one other."""
        return (self.wiring and self.wiring.decided) or "straight"

    def from_front(self, by_command: np.ndarray) -> np.ndarray:
        """An array of the elements, reordered from the order of commands to that of `known_wiring`."""
        return by_command.ravel()[command_of_element(self.layout, self.known_wiring)]

    def best_pattern(self, corrected: bool) -> Pattern:
        """The strongest that is known, for a rig that does or does not apply this profile."""
        if self.elements is None:
            return self.layout.plain_reflector()
        return self.from_front(self.elements.best_pattern()) if corrected else self.elements.best_pattern()

    def corrections(self) -> Corrections:
        faults = ("tx_image", "tx_leakage", "rx_image", "rx_dc") if self.iq else ()
        table = {name: getattr(self.iq, name).pair for name in faults}
        carrier_ppm = self.clock.value if self.clock else 0.0
        crystal_ppm = self.sample_clock.value if self.sample_clock else carrier_ppm
        table |= {"clock_offset_ppm": crystal_ppm, "wiring": self.known_wiring}
        table["converter_offset_hz"] = 1e-6 * (carrier_ppm - crystal_ppm) * self.setup.frequency_hz
        return msgspec.convert(table | {"frequency_hz": self.setup.frequency_hz}, Corrections)

    def to_json(self) -> bytes:
        """A profile of version 1 stays one, and so keeps its digest."""
        table = {key: value for key, value in msgspec.to_builtins(self).items() if value or key not in _LATER_KEYS}
        return (_FORMAT if self.devices.serials_cover_faults else _FIRST_FORMAT).encode(table)

    @property
    def digest(self) -> str:
        """The SHA-256 of `to_json`, and so of the file as `calibrate` wrote it."""
        return hashlib.sha256(self.to_json()).hexdigest()


# Version 2 only adds keys. Their defaults are what version 1 meant, and are left out of the file.
_LATER_KEYS = ("sample_clock", "transmitters", "receivers")
_FORMAT: JsonFormat[Any] = JsonFormat("calibration profile", 2, Profile, max_bytes=16 << 20, migrations={1: dict})
_FIRST_FORMAT: JsonFormat[Any] = JsonFormat(_FORMAT.kind, 1, Profile)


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
