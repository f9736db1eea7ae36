"""A search's outcome, and its folder: `search.json` and `results.csv`, which need no package to read."""

import csv
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, cast, get_args

import msgspec
import numpy as np

from calibration.channel_fit import ChannelFit
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern, pattern_to_hex
from testbed.folders import new_folder, write_atomically
from testbed.search.readings import Fault, Reading, Stage
from testbed.search.verdict import Gain

FORMAT = "ris-testbed search"
VERSION = 1
SUMMARY_FILE = "search.json"
READINGS_FILE = "results.csv"
_COLUMNS = ("reading", "stage", "power", "fault", "pattern")


class SearchSettings(msgspec.Struct, frozen=True):
    layout: PanelLayout
    frequency_hz: float
    method: str
    budget: int
    seed: int
    minimise: bool
    block: tuple[int, int]
    """The (rows, columns) that switch as one."""
    warm_start: bool
    bench: BenchGeometry | None


@dataclass(frozen=True, eq=False)
class SearchResult:
    settings: SearchSettings
    pattern: Pattern = field(repr=False)
    """The pattern found or, if the search stopped early, the best one read."""
    readings: tuple[Reading, ...] = field(repr=False)
    """Every call of `measure`, in order."""
    gain: Gain | None = None
    """Over the plain reflector. None if the search stopped early."""
    channel: ChannelFit | None = field(default=None, repr=False)
    """What the default method fitted."""
    stopped: str = ""
    """Why the search did not finish, or empty."""
    rig: dict[str, Any] | None = field(default=None, repr=False)
    """The rig's own record, if the search ran on one."""

    @property
    def gain_db(self) -> float:
        return self._finished_gain().db

    @property
    def gain_uncertainty_db(self) -> float:
        """Half the width of the gain's 95% interval."""
        return self._finished_gain().uncertainty_db

    @property
    def rejected(self) -> list[Reading]:
        return [reading for reading in self.readings if reading.fault]

    def summary(self) -> str:
        taken = f"{len(self.readings)} readings"
        if self.rejected:
            taken += f" ({len(self.rejected)} rejected: {', '.join(sorted({r.fault for r in self.rejected}))})"
        if self.gain is None:
            return f"The search stopped after {taken}, and states no gain: {self.stopped}"
        return f"{self.gain} over a plain reflector (95% interval), by {self.settings.method} in {taken}."

    def record(self) -> dict[str, Any]:
        """The outcome as one row of plain values."""
        return {
            "method": self.settings.method,
            "budget": self.settings.budget,
            "readings": len(self.readings),
            "rejected": len(self.rejected),
            "gain_db": self.gain and self.gain.db,
            "gain_uncertainty_db": self.gain and self.gain.uncertainty_db,
            "pattern": pattern_to_hex(self.pattern),
        }

    def save(self, folder: str | Path) -> Path:
        """Write a new folder that `load_search` reads."""
        folder = new_folder(folder, "search")
        for number, reading in enumerate(self.readings, 1):
            append_reading(folder, number, reading)
        write_summary(folder, self)
        return folder

    def _finished_gain(self) -> Gain:
        if self.gain is None:
            raise MeasurementError(self.summary())
        return self.gain


class _StoredChannel(msgspec.Struct):
    static: float
    weights_real: list[list[float]]
    weights_imag: list[list[float]]
    weight_errors: list[list[float]]
    main_phase: list[list[float]]


class _Header(msgspec.Struct):
    format: str
    version: int


class _Summary(_Header):
    package_version: str
    settings: SearchSettings
    stopped: str
    gain: Gain | None
    pattern: list[str] | None
    """A string of 0 and 1 for each row, from the top. None while the search runs."""
    channel: _StoredChannel | None
    rig: dict[str, Any] | None


def best_pattern_read(readings: tuple[Reading, ...], settings: SearchSettings) -> Pattern:
    """For a search that stopped: its choice if it had made one, else the best reading's pattern."""
    if chosen := [reading for reading in readings if reading.stage == "found"]:
        return chosen[0].pattern
    usable = [reading for reading in readings if not reading.fault]
    if not usable:
        return settings.layout.plain_reflector()
    return (min if settings.minimise else max)(usable, key=lambda reading: reading.power).pattern


def append_reading(folder: Path, number: int, reading: Reading) -> None:
    with (folder / READINGS_FILE).open("a", newline="") as file:
        row = (number, reading.stage, repr(reading.power), reading.fault, pattern_to_hex(reading.pattern))
        csv.writer(file, lineterminator="\n").writerows([_COLUMNS, row] if number == 1 else [row])


def write_summary(folder: Path, result: SearchResult) -> None:
    channel = None
    if fit := result.channel:
        arrays = (fit.weights.real, fit.weights.imag, fit.weight_errors, fit.main_phase)
        channel = _StoredChannel(fit.static, *(array.tolist() for array in arrays))
    rows = ["".join(map(str, row)) for row in result.pattern.astype(int)] if result.readings else None
    version = metadata.version("ris-testbed")
    summary = _Summary(
        FORMAT, VERSION, version, result.settings, result.stopped, result.gain, rows, channel, result.rig
    )
    write_atomically(folder / SUMMARY_FILE, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")


def load_search(path: str | Path) -> SearchResult:
    """Read a search's folder, or its `search.json`. That of a killed search gives the best pattern it had read."""
    path = Path(path) / SUMMARY_FILE if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist: give a folder that `ris-testbed search` wrote")
    try:
        text = path.read_text("utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT or header.version > VERSION:
            raise InputError(
                f"it is {header.format!r} version {header.version}, and this release reads {FORMAT!r} up to version "
                f"{VERSION}. Give a search's folder, or upgrade ris-testbed"
            )
        stored = msgspec.json.decode(text, type=_Summary)
        layout = stored.settings.layout
        readings = _read_readings(path.with_name(READINGS_FILE), layout)
        if stored.pattern is None:
            pattern = best_pattern_read(readings, stored.settings)
        else:
            pattern = layout.check_pattern([[int(state) for state in row] for row in stored.pattern])
        channel = None if stored.channel is None else _restore_channel(stored.channel, layout)
    except (ValueError, csv.Error, msgspec.MsgspecError) as error:
        raise InputError(f"{path} cannot be read as a search result: {error}") from None
    return SearchResult(stored.settings, pattern, readings, stored.gain, channel, stored.stopped, stored.rig)


def _restore_channel(stored: _StoredChannel, layout: PanelLayout) -> ChannelFit:
    real, imag, errors, phase = (np.reshape(rows, layout.shape) for rows in msgspec.structs.astuple(stored)[1:])
    return ChannelFit(stored.static, real + 1j * imag, errors, phase)


def _read_readings(path: Path, layout: PanelLayout) -> tuple[Reading, ...]:
    if not path.exists():
        return ()
    text = path.read_text("utf-8-sig")
    rows = [row for row in csv.reader(text.splitlines(), delimiter=";" if ";" in text[:80] else ",") if any(row)]
    if rows and not text.endswith("\n") and len(rows[-1][-1]) != len(pattern_to_hex(layout.plain_reflector())):
        rows.pop()  # cut short by a crash
    readings = []
    for number, row in enumerate(rows[1:], 1):
        if len(row) != 5 or row[1] not in get_args(Stage) or row[3] not in get_args(Fault):
            raise ValueError(f"reading {number} of {path.name} does not have the columns {', '.join(_COLUMNS)}")
        power = float(row[2].replace(",", "."))
        readings.append(Reading(layout.pattern_from_hex(row[4]), power, cast(Stage, row[1]), cast(Fault, row[3])))
    return tuple(readings)
