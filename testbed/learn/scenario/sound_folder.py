"""The folder of a series of soundings: its files, and what they add up to."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from testbed.learn.scenario.classifier import UNKNOWN
from testbed.measure.sounding.features import Floats, angle_names, sounded_names
from testbed.store.run_folder import RunFolder

PROFILE_FILE = "delay-profile.csv"
ARRIVING_FILE = "arriving-power.csv"
DIRECTION_COLUMNS = ("azimuth_deg", "elevation_deg")
_SINGLE_PATH_SPREAD_TAPS = 1 / math.sqrt(3)
"""The Hann window spreads one path over three taps, with powers of 1, 4 and 1."""


class SoundingRecord(msgspec.Struct, frozen=True):
    snapshots: int
    """The number that was asked for. An interrupted run has fewer rows."""
    interval_s: float
    window: int
    bandwidth_hz: float
    seed: int
    features: list[str]
    classes: list[str]
    model_sha256: str
    notes: list[str]
    pattern_hex: str
    """The pattern on the panel during the snapshots, as drawn on this rig. It is empty without a panel."""
    rig: dict[str, Any]
    """The rig, as `Rig.describe` gives it."""


@dataclass(frozen=True)
class Sounding:
    record: SoundingRecord
    lost: int
    """How many snapshots were too weak or unsteady to measure. The other fields have a value for each of the rest."""
    time_s: Floats
    predicted: list[str]
    fused: list[str]
    fused_probability: Floats
    measured: dict[str, Floats]
    """The features, and `snr_db`."""
    direction: dict[str, float]
    """The `DIRECTION_COLUMNS` of the last snapshot's strongest wave. It is empty if no angles were measured."""

    def summary(self) -> dict[str, Any]:
        """Return the result as plain data. The answer is the last fused one."""
        changed = [index for index, name in enumerate(self.fused) if not index or name != self.fused[index - 1]]
        return {
            "backend": self.record.rig["backend"],
            "snapshots": len(self.fused) + self.lost,
            "lost": self.lost,
            "bandwidth_hz": self.record.bandwidth_hz,
            "predicted": self.fused[-1],
            "probability": self.fused_probability[-1],
            "counts": dict(Counter(self.predicted)),
            "changes": [{"time_s": self.time_s[index], "scenario": self.fused[index]} for index in changed],
            "medians": {name: float(np.median(values)) for name, values in self.measured.items()},
            **self.direction,
            "notes": self.record.notes,
        }

    def sentences(self) -> list[str]:
        """Say the answer first, then what was measured, then the notes."""
        answer = self.fused[-1]
        probability = "" if answer == UNKNOWN else f" (probability {self.fused_probability[-1]:.2f})"
        finding = f"The channel is {answer}{probability}."
        if self.direction:
            finding += (
                f" In the last snapshot, its strongest wave came from azimuth {self.direction['azimuth_deg']:z.1f}° "
                f"and elevation {self.direction['elevation_deg']:z.1f}°."
            )
        counts = ", ".join(f"{count} read {name}" for name, count in Counter(self.predicted).most_common())
        return [finding, f"Of the single snapshots, {counts}.", self.describe_medians(), *self.record.notes]

    def describe_medians(self) -> str:
        """Say what was measured. Of the angles' many features, only the two spreads are given."""
        bandwidth_hz = self.record.bandwidth_hz
        (delay_spread, path_loss, k_factor), angles = sounded_names(bandwidth_hz), angle_names(bandwidth_hz)
        single_path_ns = 1e9 * _SINGLE_PATH_SPREAD_TAPS / bandwidth_hz
        wordings = {
            delay_spread: ("delay spread", f" ns (a single path reads {single_path_ns:.1f} ns)"),
            k_factor: ("K-factor", " dB"),
            path_loss: ("path loss", " dB"),
            angles["asa"]: ("azimuth spread", "°"),
            angles["esa"]: ("elevation spread", "°"),
            "snr_db": ("SNR", " dB"),
        }
        medians = ", ".join(
            f"{words} {np.median(self.measured[name]):.1f}{unit}"
            for name, (words, unit) in wordings.items()
            if name in self.measured
        )
        lost = f" Snapshots lost to a weak or unsteady signal: {self.lost}." if self.lost else ""
        return f"Medians over {bandwidth_hz / 1e6:.4g} MHz: {medians}. Devices: {self.record.rig['backend']}.{lost}"


def load_sounding(path: Path) -> Sounding:
    folder = RunFolder.read(path, "scenario sound")
    record = folder.record(SoundingRecord)
    measured, answers = [*record.features, "snr_db"], ["predicted", "fused"]
    table = folder.table(text=answers, numbers=["time_s", "fused_probability", *measured], needed=answers)
    heard = table.dropna(subset="fused")
    if heard.empty:
        raise InputError(f"{path} holds no snapshot yet: run the same command with `--out {path}` to take them")
    return Sounding(
        record=record,
        lost=len(table) - len(heard),
        time_s=heard["time_s"].to_numpy(float),
        predicted=heard["predicted"].tolist(),
        fused=heard["fused"].tolist(),
        fused_probability=heard["fused_probability"].to_numpy(float),
        measured={name: heard[name].to_numpy(float) for name in measured},
        direction={name: float(heard[name].iloc[-1]) for name in DIRECTION_COLUMNS if name in heard},
    )
