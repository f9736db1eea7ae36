"""The folder of a series of soundings: its files, and what they add up to."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from testbed.learn.scenario.classifier import UNKNOWN
from testbed.measure.sounding.features import Floats, angle_names
from testbed.store.run_folder import RunFolder

PROFILE_FILE = "delay-profile.csv"
ARRIVING_FILE = "arriving-power.csv"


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
            "notes": self.record.notes,
        }

    def sentences(self) -> list[str]:
        """Say the answer first, then what was measured, then the notes."""
        answer = self.fused[-1]
        probability = "" if answer == UNKNOWN else f" (probability {self.fused_probability[-1]:.2f})"
        counts = ", ".join(f"{name} {count}" for name, count in Counter(self.predicted).items())
        return [
            f"The channel is {answer}{probability}.",
            f"Snapshots: {counts}.",
            self.describe_medians(),
            *self.record.notes,
        ]

    def describe_medians(self) -> str:
        """Say what was measured. Of the angles' many features, only the two spreads are given."""
        details = [name for stem, name in angle_names(self.record.bandwidth_hz).items() if stem not in ("asa", "esa")]
        medians = ", ".join(
            f"{name} {np.median(values):.1f}" for name, values in self.measured.items() if name not in details
        )
        lost = f" Snapshots lost to a weak or unsteady signal: {self.lost}." if self.lost else ""
        band = f"{self.record.bandwidth_hz / 1e6:.4g} MHz"
        return f"Medians over {band}: {medians}. Devices: {self.record.rig['backend']}.{lost}"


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
    )
