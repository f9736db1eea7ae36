"""What the folder of a `track` holds, and what its rows come to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from firmware_interface.layout import PanelLayout
from testbed.store.run_folder import RunFolder

COMMAND = "track"
HELD = "held"
"""The stage of a row that shows the held pattern. The others are the tracker's."""
_NUMBERS = ("time_s", "power_dbfs", "frames_sent", "frames_lost", "frames_bad_crc")


class TrackSettings(msgspec.Struct, frozen=True, kw_only=True):
    duration_s: float
    scheme: str
    waveform: str
    code: str | None
    payload_bytes: int
    held_every: int
    tx: str
    rx: str
    tx_gain_db: float | None
    frequency_hz: float
    opening_readings: int
    seed: int


class TrackRecord(msgspec.Struct, frozen=True, kw_only=True):
    settings: TrackSettings
    rig: dict[str, Any]
    layout: PanelLayout


@dataclass(frozen=True)
class LinkTotals:
    """The mean level and the frame counts of some of a run's readings."""

    readings: int
    level_dbfs: float
    """The mean of their levels in decibels."""
    frames_sent: int
    frames_failed: int
    """Not found, or found with a bad CRC."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "LinkTotals":
        return cls(len(rows), float(rows["power_dbfs"].mean()), int(rows["frames_sent"].sum()), int(failed(rows).sum()))

    def failures(self) -> str:
        return f"{self.frames_failed:,} of {self.frames_sent:,} frames ({self.frames_failed / self.frames_sent:.1%})"


def failed(rows: pd.DataFrame) -> "pd.Series[int]":
    return rows["frames_lost"] + rows["frames_bad_crc"]


@dataclass(frozen=True, eq=False)
class TrackRun:
    """A folder of `track_receiver`."""

    folder: Path
    record: TrackRecord = field(repr=False)
    results: pd.DataFrame = field(repr=False)
    """A row for each reading: its time, stage, pattern, level, Es/N0 and frames."""

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def opening(self) -> LinkTotals:
        """The outcome of the readings until the tracker first had the receiver."""
        return LinkTotals.of(self.results[~self._has_begun])

    @property
    def tracked(self) -> LinkTotals:
        """The outcome of the tracker's readings after the opening, with every probe, sweep and later opening."""
        return LinkTotals.of(self.results[self._has_begun & (self.results["stage"] != HELD)])

    @property
    def held(self) -> LinkTotals:
        return LinkTotals.of(self.results[self.results["stage"] == HELD])

    @property
    def gain_db(self) -> float:
        """The tracked beam's mean level over the held pattern's. NaN if none was held."""
        return self.tracked.level_dbfs - self.held.level_dbfs

    @property
    def losses(self) -> int:
        """How often the receiver was lost."""
        stages = self.results["stage"][self.results["stage"] != HELD]
        return int(((stages == "sweeping") & (stages.shift() == "following")).sum())

    @property
    def _has_begun(self) -> "pd.Series[bool]":
        return (self.results["stage"] == "following").cummax()

    def summary(self) -> str:
        tracked, held = self.tracked, self.held
        if not tracked.readings:
            if len(self.results) <= self.record.settings.opening_readings:
                return "The run ended during the opening search, so nothing was tracked: give it a longer duration."
            return (
                f"No beam was found in {len(self.results):,} readings, so nothing was tracked. Check with "
                "`ris-testbed search` that the panel is in the path, and let the receiver stand still at first."
            )
        times_s = self.results["time_s"][self._has_begun]
        span = f"{times_s.max() - times_s.min():.1f} s"
        lost = {0: "never lost", 1: "lost once"}.get(self.losses, f"lost {self.losses} times")
        if not held.readings:
            level = f"Tracking kept a mean level of {tracked.level_dbfs:.1f} dBFS for {span}, probes included."
            return f"{level} It lost {tracked.failures()}. The receiver was {lost}."
        return (
            f"Tracking kept the link {abs(self.gain_db):.1f} dB {'above' if self.gain_db >= 0 else 'below'} a held "
            f"pattern, on average over {span} and with its probes included. It lost {tracked.failures()}, and the held "
            f"pattern {held.failures()}. The receiver was {lost}."
        )


def load_track(folder: str | Path) -> TrackRun:
    """Read the run that `track_receiver` or `ris-testbed track` stored in `folder`, finished or not."""
    stored = RunFolder.read(folder, COMMAND)
    return TrackRun(stored.path, stored.record(TrackRecord), stored_rows(stored))


def stored_rows(folder: RunFolder) -> pd.DataFrame:
    return folder.table(text=["stage", "pattern"], numbers=_NUMBERS, needed=["stage", "pattern"])
