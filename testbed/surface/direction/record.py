"""What the folder of a `locate` holds."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibration.estimates import Complex, Real
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import PanelLayout, Pattern
from firmware_interface.tiles import Position
from testbed.measure.channel.meter import ChannelReference
from testbed.store.run_folder import RunFolder
from testbed.surface.direction.location import Location
from testbed.surface.direction.readings import ChannelSet
from testbed.surface.direction.wavefronts import Wavefronts

COMMAND = "locate"
SWEEP_FILE, PATHS_FILE = "sweep.csv", "paths.csv"


class LocateSettings(msgspec.Struct, frozen=True, kw_only=True):
    budget: int
    receiver: str
    tx_m: Position
    tx_error_m: float
    within_deg: float
    frequency_hz: float
    bandwidth_hz: float
    tx_gain_db: float | None
    sweep: bool
    seed: int


class LocateRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The record in the folder's `run.json`. Once finished, it has either a `location` or a `refusal`."""

    settings: LocateSettings
    rig: dict[str, Any]
    layout: PanelLayout
    offsets_hz: list[float]
    reference: ChannelReference | None
    location: Location | None = None
    refusal: str | None = None

    def wavefronts(self) -> Wavefronts:
        return Wavefronts(self.layout, self.settings.frequency_hz, self.settings.tx_m, self.settings.within_deg)


def reading_row(layout: PanelLayout, pattern: Pattern, channel: Complex, error: float) -> dict[str, Any]:
    tones = {f"h{number}": gain for number, gain in enumerate(channel.tolist())}
    return {"pattern": layout.pattern_to_hex(pattern), "error": error, **tones}


def stored_readings(folder: RunFolder, layout: PanelLayout, offsets_hz: Real) -> ChannelSet:
    tones = [f"h{number}" for number in range(len(offsets_hz))]
    table = folder.table(text=["pattern"], numbers=["error"], needed=tones)
    if table.empty:
        return ChannelSet.empty(layout, offsets_hz)
    patterns = np.array([layout.pattern_from_hex(text) for text in table["pattern"]])
    return ChannelSet(layout, offsets_hz, patterns, table[tones].to_numpy(complex), table["error"].to_numpy(float))


def load_location(folder: str | Path) -> Location:
    """Read the location that `locate_receiver` or `ris-testbed locate` stored in `folder`."""
    stored = RunFolder.read(folder, COMMAND)
    record = stored.record(LocateRecord)
    if record.location is None:
        raise MeasurementError(f"{stored.path} holds no direction: {record.refusal or 'it is unfinished'}")
    return msgspec.structs.replace(record.location, folder=str(stored.path))
