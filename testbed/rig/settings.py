"""The rig file. The manual lists each key with its docstring."""

import copy
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

import msgspec
from msgspec import Meta

from firmware_interface import pluto_ranges
from firmware_interface.contract import Kind
from firmware_interface.devices import require_devices
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout
from firmware_interface.panel.settings import SerialPanelSettings
from firmware_interface.pluto.settings import PlutoSettings
from firmware_interface.radio_keys import Gain, RadioKeys
from firmware_interface.settings import RadioRanges, Range, TransmitLimits
from firmware_interface.tiles import Position
from sim.equipment import Equipment
from sim.idle_keys import why_not_modelled
from sim.settings import SimSettings
from testbed.rig import settings_checks
from testbed.rig.choices import (
    DeviceChoice,
    InstrumentChoice,
    NoDevice,
    PanelChoice,
    RadioChoice,
    SimulatedInstrument,
    SimulatedPanelSettings,
    SimulatedRadioSettings,
    radio_keys_of,
    tag_of,
)
from testbed.rig.device_tables import KIND_OF_GROUP, KIND_OF_MAIN, anchor_paths, as_held, as_written
from testbed.store.settings_files import convert, read_toml, to_table

BUILT_IN_FOLDER = Path(__file__).with_name("builtin")
PANEL_BAND_HZ = TransmitLimits().allowed_band_hz
WORKING_TX_GAIN_DB = -20.0
WORKING_RX_GAIN_DB = 40.0

Frequency = Annotated[float, Meta(ge=1e7, le=1e12)]
SAMPLE_RATE_HZ = Range(1e3, 1e10)
SampleRate = Annotated[float, Meta(ge=SAMPLE_RATE_HZ.low, le=SAMPLE_RATE_HZ.high)]
BandEdge = Annotated[float, Meta(ge=1e6, le=1e12)]


class RigSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, dict=True):
    """A rig file. Algorithms may use all of it but `sim`."""

    version: Literal[1] = 1
    """The version of this format."""
    frequency_hz: Frequency = 5.53e9
    """The carrier on the air. A Pluto tunes from 70 MHz to 6 GHz, and further behind a `converter`."""
    sample_rate_hz: SampleRate = 4e6
    """The sample rate of every radio. A Pluto takes 0.521 to 61.44 MS/s."""
    max_tx_gain_db: Gain = TransmitLimits().max_gain_db
    """The ceiling of the transmit gain. No higher gain is accepted."""
    allowed_band_hz: tuple[BandEdge, BandEdge] | None = None
    """The band in which the carrier ± half the sample rate must stay, for every transmitter. Set it to what you may
    lawfully use. By default it is [5.15e9, 5.875e9], or for a carrier elsewhere, that carrier ±30.72 MHz."""
    stated_tx_gain_db: Gain | None = msgspec.field(default=None, name="tx_gain_db")
    """The gain at which measurements transmit until you set another. By default it is -20, or the ceiling if that is
    lower. Opening a rig does not apply it."""
    rx_gain_db: Gain = WORKING_RX_GAIN_DB
    """The receiver's manual gain. Measurements lower it where it would clip."""
    level_reference_db: Annotated[float, Meta(ge=-300, le=300)] | None = None
    """The constant that makes levels absolute: path loss = this + both gains + dBFS sent − dBFS received."""
    outdoors: bool | None = None
    """Whether the scenario classifier may answer with outdoor scenarios, which it cannot measure. By default it may if
    the link in `[bench]` is 35 m or longer."""
    profile: str | None = None
    """A calibration profile from `ris-testbed calibrate`, whose corrections the rig applies."""
    stage: str | None = None
    """The address of a running emulated bench, which `ris-testbed emulate` writes."""
    tx: RadioChoice | NoDevice = SimulatedRadioSettings()
    """The transmitter, by default `{ device = "sim" }`. Its `device` is `"sim"`, `"emulated"`, `"pluto"`,
    `"file.py:Class"` or `"none"`; or its table is `{ node = "tcp://…" }`. Either all radios and the panel are simulated
    or emulated, or none of them is."""
    rx: RadioChoice | NoDevice = SimulatedRadioSettings()
    """The receiver, with the same choices and default as `tx`."""
    panel: PanelChoice | NoDevice = SimulatedPanelSettings()
    """The surface, with the same choices and default as `tx`, but `"serial"` in place of `"pluto"`."""
    transmitters: dict[str, RadioChoice] = {}
    """Further transmitters by name, each a table like `tx`. A rig has up to 64 named devices, and a name is a letter
    followed by letters, digits and `_`."""
    receivers: dict[str, RadioChoice] = {}
    """Further receivers by name, each a table like `rx`."""
    instruments: dict[str, InstrumentChoice] = {}
    """Turntables, positioners, analysers and other instruments by name. Each `device` is `"sim"` or `"file.py:Class"`;
    or the table is `{ node = "tcp://…" }`."""
    bench: BenchGeometry | None = None
    """The measured positions of the antennas, which codebooks, selectors and the wiring check need."""
    sim: SimSettings = SimSettings()
    """The hidden truth of a simulated or emulated bench."""

    def __post_init__(self) -> None:
        settings_checks.check_names([*self.transmitters, *self.receivers, *self.instruments])
        settings_checks.check_one_air(self.devices, self.kinds, has_stage=self.stage is not None)
        for name, keys in (self.transmitter_keys | self.receiver_keys).items():
            settings_checks.check_radio_keys(name, self.kinds[name], keys)
            self._check_radio(name)
        if self.transmitter_keys:
            self.limits.check_band(self.frequency_hz, self.sample_rate_hz)
        if self.is_simulated or self.is_emulated:
            self.equipment.check(self.sim)

    def __hash__(self) -> int:
        """The tables of named devices have no hash, so only their names count."""
        return hash((self.frequency_hz, self.sample_rate_hz, self.profile, self.bench, frozenset(self.devices)))

    @classmethod
    def from_table(cls, table: dict[str, Any], source: str) -> "RigSettings":
        """The inverse of `to_table`. `source` names the table in errors."""
        return convert(as_held(table), RigSettings, source)

    @cached_property
    def devices(self) -> dict[str, DeviceChoice]:
        """The devices that the rig has, by name."""
        main = {"tx": self.tx, "rx": self.rx, "panel": self.panel}
        present = {name: device for name, device in main.items() if not isinstance(device, NoDevice)}
        return {**present, **self.transmitters, **self.receivers, **self.instruments}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        named = {name: kind for group, kind in KIND_OF_GROUP.items() for name in getattr(self, group)}
        return {name: named.get(name) or KIND_OF_MAIN[name] for name in self.devices}

    @cached_property
    def transmitter_keys(self) -> dict[str, RadioKeys]:
        """The place, gains and converter of every transmitter by name, tx included."""
        return self._radio_keys("transmitter")

    @cached_property
    def receiver_keys(self) -> dict[str, RadioKeys]:
        return self._radio_keys("receiver")

    def has(self, name: str) -> bool:
        return name in self.devices

    def require(self, feature: str, *names: str) -> None:
        """Raise an InputError that names `feature`, unless these devices are there."""
        require_devices(self.devices, feature, *names)

    @property
    def layout(self) -> PanelLayout | None:
        """None without a panel, and where only the open panel knows it: behind a node, or in a user's class."""
        return self.panel.layout if isinstance(self.panel, SimulatedPanelSettings | SerialPanelSettings) else None

    @property
    def equipment(self) -> Equipment:
        """What stands on the bench of a simulated or emulated rig."""
        return Equipment(self.layout, self.transmitter_keys, self.receiver_keys, self.frequency_hz)

    def radio_keys(self, name: str) -> RadioKeys:
        self.require("this", name)
        return self.transmitter_keys.get(name) or self.receiver_keys[name]

    def nominal_ranges(self, name: str, frequency_hz: float | None = None) -> RadioRanges | None:
        """A Pluto's ranges at this carrier or the rig's. None for a radio that has to be opened and asked."""
        if not isinstance(self.devices.get(name), SimulatedRadioSettings | PlutoSettings):
            return None
        carrier_hz = self.frequency_hz if frequency_hz is None else frequency_hz
        ranges = settings_checks.pluto_ranges_on_air(name, self.kinds[name], self.radio_keys(name), carrier_hz)
        tables = {"tx": self.sim.tx, "rx": self.sim.rx, **self.sim.transmitters, **self.sim.receivers}
        if isinstance(self.devices[name], SimulatedRadioSettings) and name in tables and tables[name].gain_range_db:
            if self.is_emulated:
                raise InputError(f"an emulated {name} has a Pluto's gains: remove its gain_range_db, or simulate it")
            return msgspec.structs.replace(ranges, gain_db=tables[name].gains_db(ranges.gain_db))
        return ranges

    def gain_db_of(self, name: str) -> float:
        """The gain that measurements start from on this radio."""
        if (own_db := self.radio_keys(name).gain_db) is not None:
            return own_db
        if self.kinds[name] == "receiver":
            return self.rx_gain_db
        ceiling_db = self.limits_of(name).max_gain_db
        return self.tx_gain_db if name == "tx" or self.tx_gain_db <= ceiling_db else _step_at_or_below(ceiling_db)

    def limits_of(self, name: str) -> TransmitLimits:
        """The rig's transmit limits, with this radio's own ceiling if it has one."""
        ceiling_db = self.radio_keys(name).max_gain_db
        return self.limits if ceiling_db is None else TransmitLimits(ceiling_db, self.limits.allowed_band_hz)

    def position_of(self, name: str) -> Position | None:
        """Where the rig file says that this radio's antenna is."""
        if name in ("tx", "rx"):
            return None if self.bench is None else {"tx": self.bench.tx_m, "rx": self.bench.rx_m}[name]
        return self.radio_keys(name).position_m

    def using(self, tx: str | None = None, rx: str | None = None) -> Self:
        """What a measurement between these radios is told: their places and gains. Open the rig itself, not this."""
        tx, rx = tx or "tx", rx or "rx"
        if (tx, rx) == ("tx", "rx"):
            return self
        tx_m, rx_m = self.position_of(tx), self.position_of(rx)
        told: dict[str, Any] = {"bench": tx_m and rx_m and BenchGeometry(tx_m, rx_m), "level_reference_db": None}
        if tx != "tx":
            # Never above the rig's, so that these settings, if opened after all, cannot lift the ceiling of tx.
            ceiling_db = min(self.limits_of(tx).max_gain_db, self.max_tx_gain_db)
            told.update(stated_tx_gain_db=self.gain_db_of(tx), max_tx_gain_db=ceiling_db)
        if rx != "rx":
            told.update(rx_gain_db=self.gain_db_of(rx))
        return self.as_in_force(**told)

    def as_in_force(self, **values: Any) -> Self:
        """A copy with values that open devices have accepted, which the checks of a rig file cannot judge."""
        changed = copy.copy(self)
        for key, value in values.items():
            msgspec.structs.force_setattr(changed, key, value)
        return changed

    @property
    def tx_gain_db(self) -> float:
        """The gain that commands transmit at. Opening a rig does not apply it."""
        if self.stated_tx_gain_db is not None:
            return self.stated_tx_gain_db
        return min(WORKING_TX_GAIN_DB, _step_at_or_below(self.max_tx_gain_db))

    @property
    def limits(self) -> TransmitLimits:
        """Without `allowed_band_hz`: the stated carrier at any sample rate, or the panel's band if that holds it."""
        if self.allowed_band_hz is not None:
            return TransmitLimits(self.max_tx_gain_db, self.allowed_band_hz)
        reach_hz = max(pluto_ranges.SAMPLE_RATE_HZ.high, self.sample_rate_hz) / 2
        low_hz, high_hz = self.frequency_hz - reach_hz, self.frequency_hz + reach_hz
        if PANEL_BAND_HZ[0] <= self.frequency_hz <= PANEL_BAND_HZ[1]:
            low_hz = min(PANEL_BAND_HZ[0], self.frequency_hz - self.sample_rate_hz / 2)
            high_hz = max(PANEL_BAND_HZ[1], self.frequency_hz + self.sample_rate_hz / 2)
        return TransmitLimits(self.max_tx_gain_db, (low_hz, high_hz))

    @property
    def is_simulated(self) -> bool:
        """In this process and on a virtual clock."""
        return self._air == "sim"

    @property
    def is_emulated(self) -> bool:
        return self._air == "emulated"

    @property
    def runs_in_copies(self) -> bool:
        """Whether any number of copies can be open at once: a user's instrument may be a real one."""
        return self.is_simulated and all(isinstance(one, SimulatedInstrument) for one in self.instruments.values())

    def to_table(self) -> dict[str, Any]:
        """Every key that has a value, as plain data for TOML or JSON. Only a simulated air has `sim`."""
        table = as_written(to_table(self))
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
            if key == "device" and str(value).lower() == "none":
                inner.clear()  # the keys of the device that has gone
            inner[key] = copy.deepcopy(value)
        changed = self.from_table(table, source)
        for dotted_key in values:
            self._refuse_if_not_modelled(changed, dotted_key.lower(), source)
        return changed

    @property
    def _air(self) -> str:
        """The radios and the panel come first, and if one of them is simulated or emulated, all are."""
        tags = [tag_of(device) for device in self.devices.values()]
        return "sim" if "sim" in tags and set(self.kinds.values()) == {"instrument"} else tags[0]

    def _radio_keys(self, kind: Kind) -> dict[str, RadioKeys]:
        names = [name for name in self.devices if self.kinds[name] == kind]
        return {name: radio_keys_of(cast(RadioChoice, self.devices[name])) for name in names}

    def _check_radio(self, name: str) -> None:
        is_transmitter = self.kinds[name] == "transmitter"
        gain_key, ceiling_key = "tx_gain_db" if is_transmitter else "rx_gain_db", "max_tx_gain_db"
        keys, gain_db, ceiling_db = self.radio_keys(name), self.gain_db_of(name), self.limits_of(name).max_gain_db
        if keys.gain_db is not None:
            gain_key = f"{self.kinds[name]}s.{name}.gain_db"
        if keys.max_gain_db is not None:
            ceiling_key = f"transmitters.{name}.max_gain_db"
        keys.radio_hz(self.frequency_hz)
        if ranges := self.nominal_ranges(name):
            ranges.sample_rate_hz.check(self.sample_rate_hz, "sample_rate_hz", "That is a Pluto's range.")
            if is_transmitter:
                ranges.gain_db.check(ceiling_db, ceiling_key, f"That is the range of {name}.")
            ranges.gain_db.check(gain_db, gain_key, f"That is the range of {name} at {self.frequency_hz / 1e9:g} GHz.")
        if is_transmitter and gain_db > ceiling_db:
            lowest = f"{ranges.gain_db.low:g} to " if ranges else "at most "
            raise InputError(
                f"{gain_key} = {gain_db:g} is above {ceiling_key} = {ceiling_db:g}: use {lowest}{ceiling_db:g}"
            )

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


def _step_at_or_below(ceiling_db: float) -> float:
    """A Pluto would round a gain between two of its steps up through the ceiling."""
    step_db = pluto_ranges.TX_GAIN_DB.step
    return ceiling_db // step_db * step_db


def load_rig(rig: str | Path | RigSettings, folder: Path = Path()) -> RigSettings:
    """Read a rig file, relative to `folder`, or the built-in rig of that name. No device is opened.

    `open_rig` takes the result, and its `with_keys` gives a changed copy.
    """
    if isinstance(rig, RigSettings):
        return rig
    if not isinstance(rig, str | os.PathLike):
        raise InputError(f"a {type(rig).__name__} names no rig: give a rig file, or the `settings` of an open rig")
    built_in = {path.stem: path for path in sorted(BUILT_IN_FOLDER.glob("*.toml"))}
    path = built_in.get(str(rig).lower(), folder / Path(rig).expanduser())
    if not path.is_file():
        raise InputError(f"there is no rig file {path}: give a TOML file, or a built-in rig ({', '.join(built_in)})")
    table = read_toml(path)
    if not table:
        raise InputError(f'{path} has no keys: name its devices (see docs/rigs.md), or use the built-in rig "sim"')
    anchor_paths(table, path.parent)
    return RigSettings.from_table(table, str(path))
