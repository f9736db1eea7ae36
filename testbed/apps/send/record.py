"""What the folder of a `send` holds, and what its rows come to."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from testbed.store.run_folder import RunFolder

COMMAND = "send"
FILE, NO_BEAM = "file", "no beam"
"""A row's stage: the transfer itself, or the trial with the panel as a plain reflector."""
_NUMBERS = ("time_s", "packets_sent", "packets_found", "packets_lost", "delivered_bytes", "air_time_s", "snr_db")


class SendSettings(msgspec.Struct, frozen=True, kw_only=True):
    file: str
    copy: str
    size_bytes: int
    sha256: str
    waveform: str
    tx: str
    rx: str
    frequency_hz: float
    sample_rate_hz: float
    patience_s: float
    seed: int


class SendRecord(msgspec.Struct, frozen=True, kw_only=True):
    settings: SendSettings
    rig: dict[str, Any]
    tx_gain_db: float | None = None
    pattern: str | None = None
    """The beam's pattern in hex, or None on a rig without a panel."""
    intact: bool = False
    """Whether the copy was made."""
    failure: str = ""


@dataclass(frozen=True)
class Goodput:
    """What the rounds of one stage delivered, and how fast. A rate is NaN if nothing was sent."""

    delivered_bytes: int
    packets_sent: int
    packets_lost: int
    """The packets that were not found, or had a bad CRC. A packet counts each time that it is sent."""
    air_time_s: float
    wall_time_s: float
    """The time on the rig's clock, from modulating the first round to decoding the last."""
    air_bps: float
    wall_bps: float
    snr_db: float
    """The median of the rounds' SNRs."""
    mode: str
    """The mode that had the most air time."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Goodput":
        if rows.empty:
            return cls(0, 0, 0, 0.0, 0.0, math.nan, math.nan, math.nan, "")
        size, air_s, wall_s = int(rows["delivered_bytes"].sum()), rows["air_time_s"].sum(), rows["time_s"].max()
        return cls(
            delivered_bytes=size,
            packets_sent=int(rows["packets_sent"].sum()),
            packets_lost=int(rows["packets_lost"].sum()),
            air_time_s=float(air_s),
            wall_time_s=float(wall_s),
            air_bps=float(8 * size / air_s),
            wall_bps=float(8 * size / wall_s),
            snr_db=float(rows["snr_db"].dropna().median()),
            mode=str(rows.groupby("mode")["air_time_s"].sum().idxmax()),
        )

    def rates(self) -> str:
        return f"{self.air_bps / 1e6:.3g} Mbit/s by air time and {self.wall_bps / 1e6:.3g} Mbit/s by wall time"


@dataclass(frozen=True, eq=False)
class SendRun:
    """A folder of `send_file`."""

    folder: Path
    record: SendRecord = field(repr=False)
    results: pd.DataFrame = field(repr=False)
    """A row for each round: its stage, time, mode, SNR, packets and bytes."""

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def goodput(self) -> Goodput:
        return Goodput.of(self.rounds(FILE))

    @property
    def without_beam(self) -> Goodput | None:
        """The trial with the panel as a plain reflector, or None if there was none."""
        return Goodput.of(rows) if len(rows := self.rounds(NO_BEAM)) else None

    def rounds(self, stage: str) -> pd.DataFrame:
        return self.results[self.results["stage"] == stage]

    def summary(self) -> str:
        settings, goodput, plain = self.record.settings, self.goodput, self.without_beam
        name, size = Path(settings.file).name, settings.size_bytes
        if not self.record.intact:
            cause = self.record.failure or "the transfer did not end."
            return f"No copy of {name} was made, after {goodput.delivered_bytes:,} of its {size:,} bytes: {cause}"
        if not size:
            return f"{name} is empty, so its copy was made with nothing sent."
        lost = f"{goodput.packets_lost:,} of {goodput.packets_sent:,} packets were lost and sent again"
        plural = "s" if size > 1 else ""
        finding = (
            f"{name} arrived intact: {size:,} byte{plural} at {goodput.rates()}, mostly in {goodput.mode}. "
            f"{lost if goodput.packets_lost else 'No packet was lost'}."
        )
        if plain is None:
            return finding
        finding += f" Without the beam the link carried {plain.rates() if plain.delivered_bytes else 'nothing'}."
        if math.isnan(plain.snr_db):
            return finding
        # Goodput alone hides the beam's worth once the fastest mode works without it.
        return f"{finding} The SNR was {goodput.snr_db:.1f} dB with the beam, and {plain.snr_db:.1f} dB without."


def load_send(folder: str | Path) -> SendRun:
    """Load an earlier `send` from its folder, whether or not it made its copy."""
    stored = RunFolder.read(folder, COMMAND)
    rows = stored.table(text=["stage", "mode"], numbers=_NUMBERS, needed=["stage", "mode"])
    return SendRun(stored.path, stored.record(SendRecord), rows)
