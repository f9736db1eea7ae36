"""The rig file. docs/rigs.md describes each key."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from firmware_interface import pluto_ranges
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.settings import TransmitLimits
from sim.idle_keys import why_not_modelled
from sim.settings import SimSettings
from testbed.rig.nodes.keys import is_loopback
from testbed.store.settings_files import convert, read_toml, to_table

BUILT_IN_FOLDER = Path(__file__).with_name("builtin")
PANEL_BAND_HZ = TransmitLimits().allowed_band_hz
WORKING_TX_GAIN_DB = -20.0

Frequency = Annotated[float, Meta(ge=pluto_ranges.RX_FREQUENCY_HZ.low, le=pluto_ranges.RX_FREQUENCY_HZ.high)]
SampleRate = Annotated[float, Meta(ge=pluto_ranges.SAMPLE_RATE_HZ.low, le=pluto_ranges.SAMPLE_RATE_HZ.high)]
TxGain = Annotated[float, Meta(ge=pluto_ranges.TX_GAIN_DB.low, le=pluto_ranges.TX_GAIN_DB.high)]
RxGain = Annotated[float, Meta(ge=-10, le=73)]
BandEdge = Annotated[float, Meta(ge=1e6, le=7e9)]


class SimulatedRadio(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="device", tag="sim"):
    """A radio whose properties are in `[sim]`."""


class EmulatedRadio(SimulatedRadio, frozen=True, tag="emulated"):
    """The same, behind the real driver."""


class SimulatedPanel(PanelLayout, frozen=True, tag_field="device", tag="sim"):
    @property
    def layout(self) -> PanelLayout:
        return PanelLayout(**msgspec.structs.asdict(self))


class EmulatedPanel(SimulatedPanel, frozen=True, tag="emulated"):
    """The same, behind the real driver."""


class RemoteDevice(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="device", tag="node"):
    """A device that `ris-testbed node` hosts."""

    node: str
    keys: str | None = None
    """A coordinator's folder from `ris-testbed keys`."""

    def __post_init__(self) -> None:
        is_loopback(self.node)  # checks the address's form


RadioChoice = SimulatedRadio | EmulatedRadio | PlutoSettings | RemoteDevice
PanelChoice = SimulatedPanel | EmulatedPanel | SerialPanelSettings | RemoteDevice


class RigSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A rig file. Algorithms may use all of it but `sim`."""

    version: Literal[1] = 1
    frequency_hz: Frequency = 5.53e9
    sample_rate_hz: SampleRate = 4e6
    max_tx_gain_db: TxGain = TransmitLimits().max_gain_db
    allowed_band_hz: tuple[BandEdge, BandEdge] | None = None
    stated_tx_gain_db: TxGain | None = msgspec.field(default=None, name="tx_gain_db")
    rx_gain_db: RxGain = 40.0
    level_reference_db: Annotated[float, Meta(ge=-300, le=300)] | None = None
    profile: str | None = None
    """A file from `ris-testbed calibrate`, whose corrections the rig applies."""
    tx: RadioChoice = SimulatedRadio()
    rx: RadioChoice = SimulatedRadio()
    panel: PanelChoice = SimulatedPanel()
    bench: BenchGeometry | None = None
    sim: SimSettings = SimSettings()

    def __post_init__(self) -> None:
        if self.tx_gain_db > self.max_tx_gain_db:
            raise InputError(
                f"tx_gain_db = {self.tx_gain_db:g} is above max_tx_gain_db = {self.max_tx_gain_db:g}: "
                f"use {pluto_ranges.TX_GAIN_DB.low:g} to {self.max_tx_gain_db:g}"
            )
        self.limits.check_band(self.frequency_hz, self.sample_rate_hz)
        gains_db = pluto_ranges.rx_gain_db(self.frequency_hz)
        gains_db.check(self.rx_gain_db, "rx_gain_db", f"That is the range at {self.frequency_hz / 1e9:g} GHz.")
        kinds = {key: _kind(getattr(self, key)) for key in ("tx", "rx", "panel")}
        if len(set(kinds.values())) > 1 and {"sim", "emulated"} & set(kinds.values()):
            raise InputError(
                f"the devices are {', '.join(f'{key}: {kind}' for key, kind in kinds.items())}, but simulated or "
                'emulated devices share one air, so it is all three or none. A device left out is "sim".'
            )

    @property
    def tx_gain_db(self) -> float:
        """The gain that commands transmit at. Opening a rig does not apply it."""
        if self.stated_tx_gain_db is not None:
            return self.stated_tx_gain_db
        step_db = pluto_ranges.TX_GAIN_DB.step
        return min(WORKING_TX_GAIN_DB, self.max_tx_gain_db // step_db * step_db)

    @property
    def limits(self) -> TransmitLimits:
        """Without `allowed_band_hz`: the stated carrier at any sample rate, or the panel's band if that holds it."""
        if self.allowed_band_hz is not None:
            return TransmitLimits(self.max_tx_gain_db, self.allowed_band_hz)
        reach_hz = pluto_ranges.SAMPLE_RATE_HZ.high / 2
        low_hz, high_hz = self.frequency_hz - reach_hz, self.frequency_hz + reach_hz
        if PANEL_BAND_HZ[0] <= self.frequency_hz <= PANEL_BAND_HZ[1]:
            low_hz = min(PANEL_BAND_HZ[0], self.frequency_hz - self.sample_rate_hz / 2)
            high_hz = max(PANEL_BAND_HZ[1], self.frequency_hz + self.sample_rate_hz / 2)
        return TransmitLimits(self.max_tx_gain_db, (low_hz, high_hz))

    @property
    def is_simulated(self) -> bool:
        """In this process and on a virtual clock, so that any number of copies can run at once."""
        return _kind(self.tx) == "sim"

    @property
    def is_emulated(self) -> bool:
        return _kind(self.tx) == "emulated"

    def to_table(self) -> dict[str, Any]:
        """Every key that has a value, as plain data for TOML or JSON. Only a simulated air has `sim`."""
        table = to_table(self)
        return table if self.is_simulated or self.is_emulated else {key: table[key] for key in table if key != "sim"}

    def with_keys(self, values: Mapping[str, Any], source: str = "rig") -> "RigSettings":
        """A copy with dotted keys changed, for example `{"sim.rx.position_m": [1, 0, 2]}`."""
        table = self.to_table()
        for dotted_key, value in values.items():
            *parents, key = dotted_key.lower().split(".")
            inner = table
            for parent in parents:
                inner = inner.setdefault(parent, {})
                if not isinstance(inner, dict):
                    raise InputError(f"{source}: {dotted_key} is not a key of a rig file: {parent} is not a table")
            inner[key] = copy.deepcopy(value)
        changed = convert(table, RigSettings, source)
        for dotted_key in values:
            self._refuse_if_not_modelled(changed, dotted_key.lower(), source)
        return changed

    def _refuse_if_not_modelled(self, changed: "RigSettings", dotted_key: str, source: str) -> None:
        """A script that moves a twin's antennas in a loop would get a flat curve."""
        table, _, key = dotted_key.partition(".")
        if table == "sim" and why_not_modelled(self.sim, key) and (reason := why_not_modelled(changed.sim, key)):
            raise InputError(
                f"{source}: {dotted_key} cannot act on this rig: {reason}. Leave it out, or use a rig on which it acts."
            )


class RigWithProfile(RigSettings, frozen=True, kw_only=True):
    """Settings that carry their profile's content, so that they open the same rig at any time and on any host."""

    profile_json: bytes

    @classmethod
    def of(cls, settings: RigSettings, profile_json: bytes) -> Self:
        fields = msgspec.structs.asdict(settings)
        fields["profile_json"] = profile_json
        return cls(**fields)

    def to_table(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_table().items() if key != "profile_json"}

    def with_keys(self, values: Mapping[str, Any], source: str = "rig") -> RigSettings:
        changed = super().with_keys(values, source)
        return self.of(changed, self.profile_json) if changed.profile == self.profile else changed


def _kind(device: RadioChoice | PanelChoice) -> str:
    return str(device.__struct_config__.tag)


def load_rig(rig: str | Path | RigSettings, folder: Path = Path()) -> RigSettings:
    """Read a rig file, relative to `folder`, or the built-in rig of that name. No device is opened.

    `open_rig` takes the result, and its `with_keys` gives a changed copy.
    """
    if isinstance(rig, RigSettings):
        return rig
    built_in = {path.stem: path for path in sorted(BUILT_IN_FOLDER.glob("*.toml"))}
    path = built_in.get(str(rig).lower(), folder / Path(rig).expanduser())
    if not path.is_file():
        raise InputError(f"there is no rig file {path}: give a TOML file, or a built-in rig ({', '.join(built_in)})")
    table = read_toml(path)
    if not table:
        raise InputError(f'{path} has no keys: name its devices (see docs/rigs.md), or use the built-in rig "sim"')
    _anchor_paths(table, path.parent)
    return convert(table, RigSettings, str(path))


def _anchor_paths(table: dict[str, Any], folder: Path) -> None:
    """A path in a rig file is relative to that file, wherever the command runs."""
    for key, value in table.items():
        if isinstance(value, dict):
            _anchor_paths(value, folder)
        elif isinstance(value, str) and (key.lower() in ("keys", "profile") or ".py:" in value):
            table[key] = str((folder / Path(value).expanduser()).absolute())
