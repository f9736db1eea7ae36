"""Takes snapshots at a steady pace, and makes a row of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from firmware_interface.errors import MeasurementError
from testbed.learn.scenario.classifier import UNKNOWN
from testbed.learn.scenario.live import Sounder
from testbed.learn.scenario.node import ClassifiedSounding
from testbed.learn.scenario.sound_folder import DIRECTION_COLUMNS
from testbed.rig.live.publishing import show
from testbed.store.progress import Progress
from testbed.store.rows import Row
from testbed.store.run_folder import RunFolder

MAX_SNAPSHOTS = 100_000

_OPENING_ATTEMPTS = 5
"""If so many snapshots are lost before any is heard, the link is taken to be absent."""
_LINK_COLUMNS = ("snr_db", "cfo_hz", "clock_offset_ppm", "rx_gain_db")

Taken = tuple[Row, ClassifiedSounding | None]
"""A row of the results, and its snapshot. A lost snapshot is None, and its row has only its number and time."""


@dataclass(frozen=True)
class SoundingSeries:
    sounder: Sounder
    snapshots: int
    interval_s: float
    seed: int
    independent: bool

    def rest_of(self, folder: RunFolder, progress: Progress) -> Iterator[Taken]:
        """Take the snapshots that `folder` lacks. A fade costs snapshots, but only an absent link ends the series."""
        rig, numbers = self.sounder.rig, range(len(folder.rows()), self.snapshots)
        started_s = self._start_s(folder)
        first_s, heard = rig.clock.now_s(), False
        for taken, number in enumerate(numbers):
            progress("Sounding", number, self.snapshots)
            rig.clock.sleep(max(first_s + taken * self.interval_s - rig.clock.now_s(), 0))
            rig.begin_point(self.seed * MAX_SNAPSHOTS + number, rig.clock.now_s())
            row = self._empty_row() | {"snapshot": number, "time_s": round(rig.clock.now_s() - started_s, 6)}
            try:
                snapshot = self.sounder.snapshot()
            except MeasurementError:
                if not heard and taken + 1 == min(len(numbers), _OPENING_ATTEMPTS):
                    raise
                show(rig, reading=None, values={}, scenario_note="The last snapshot was lost.")
                yield row, None
            else:
                heard = True
                show(
                    rig,
                    scenario=snapshot.probabilities,
                    scenario_label=snapshot.label,
                    scenario_note=" ".join(self.sounder.notes),
                    values={"snr_db": snapshot.snr_db} | snapshot.features,
                )
                yield row | self._measurements(snapshot), snapshot
        progress("Sounding", self.snapshots, self.snapshots)

    def _start_s(self, folder: RunFolder) -> float:
        """Return when the series began, on the rig's clock. A stop counts as time, unless the rig is simulated."""
        rig = self.sounder.rig
        now_s = rig.clock.now_s()
        if not len(folder.rows()):
            return now_s
        next_s = folder.table(numbers=["time_s"])["time_s"].max() + self.interval_s
        if rig.backend == "simulated":
            rig.clock.sleep(next_s)
            return now_s
        began_at = folder.starts[0].at
        elapsed_s = (datetime.now(UTC) - datetime.fromisoformat(began_at)).total_seconds() if began_at else 0
        return now_s - max(next_s, elapsed_s)

    def _empty_row(self) -> Row:
        answers = ["predicted", "fused", "fused_probability"]
        direction = DIRECTION_COLUMNS if self.sounder.angles else ()
        probabilities = [f"p_{name}" for name in self.sounder.classifier.classes]
        return dict.fromkeys(
            ["snapshot", "time_s", *answers, *self.sounder.features, *direction, *_LINK_COLUMNS, *probabilities]
        )

    def _measurements(self, snapshot: ClassifiedSounding) -> Row:
        fused = self.sounder.fused(self.independent)
        numbers = snapshot.features | {name: getattr(snapshot, name) for name in _LINK_COLUMNS}
        numbers |= {f"p_{name}": value for name, value in snapshot.probabilities.items()}
        if snapshot.arriving:
            numbers |= {name: float(getattr(snapshot.arriving, name)[0]) for name in DIRECTION_COLUMNS}
        if fused.label != UNKNOWN:
            numbers["fused_probability"] = fused.probabilities[fused.label]
        rounded = {name: round(value, 6) for name, value in numbers.items()}
        return {"predicted": snapshot.label, "fused": fused.label, **rounded}
