"""A run folder, read back: its tables and its record."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from firmware_interface.layout import PanelLayout
from testbed.store.rows import RESULTS_FILE
from testbed.store.run_folder import RunFolder
from testbed.store.run_record import (
    CHOICE_FORMAT,
    CHOICES_FOLDER,
    FAULTS_FILE,
    INPUTS_FOLDER,
    PatternChoice,
    RunRecord,
)

if TYPE_CHECKING:
    import pandas as pd

    from testbed.phy.models import LinkModel

# The first release did not record its columns, nor which of them hold text.
_RELEASED_NUMBERS = {
    "errors": (
        "esn0_db",
        "ser",
        "ser_low",
        "ser_high",
        "ber",
        "ber_low",
        "ber_high",
        "symbols",
        "symbol_errors",
        "frames_sent",
        "frames_lost",
        "clipped_captures",
    ),
    "power": ("power_dbfs", "power_low_dbfs", "power_high_dbfs", "noise_dbfs"),
    "scenario": ("readings",),
}
_TEXT_COLUMNS = ("scheme", "pattern", "pattern_hex", "predicted", "fault")


@dataclass(frozen=True)
class RunResults:
    folder: Path
    record: RunRecord

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(folder, RunRecord.read(folder))

    @cached_property
    def results(self) -> "pd.DataFrame":
        """A row per finished point, in the order of the plan."""
        folder, recorded = RunFolder.read(self.folder), self.record.columns.get(RESULTS_FILE)
        needed = ["point", "reference", *self.record.axes, *(recorded or ())]
        if recorded:
            table = folder.table(RESULTS_FILE, {"pattern_hex"}.intersection(recorded), ["point"], needed)
        else:
            numbers = ["point", *_RELEASED_NUMBERS.get(str(self.record.experiment["measure"]), ())]
            table = folder.table(RESULTS_FILE, _TEXT_COLUMNS, numbers, needed)
        return table.sort_values("point", ignore_index=True)

    @cached_property
    def faults(self) -> "pd.DataFrame":
        """A row per failed attempt at a point."""
        return RunFolder.read(self.folder).table(
            FAULTS_FILE, ["fault"], ["point"], ["point", "at", "recovered", "fault"]
        )

    @property
    def missing_points(self) -> int:
        return self.record.points - len(self.results)

    @property
    def layout(self) -> PanelLayout:
        return msgspec.convert(self.record.rig["layout"], PanelLayout)

    @cached_property
    def choices(self) -> list[PatternChoice]:
        """The patterns that were searched for, selected or compared, with their gains."""
        choices = map(CHOICE_FORMAT.read, self.folder.glob(f"{CHOICES_FOLDER}/[!.]*.json"))
        axes = self.record.axes
        labels = [*axes.get("pattern", ()), *self.record.experiment["compare"]]

        def grid_order(choice: PatternChoice) -> list[int]:
            return [*(axes[key].index(value) for key, value in choice.conditions.items()), labels.index(choice.label)]

        return sorted(choices, key=grid_order)

    def chosen_at(self, choice: PatternChoice) -> dict[str, Any]:
        """The values of the axes when this pattern was chosen and its gains were measured, held ones included."""
        return {**choice.conditions, **self.record.experiment.get("hold", {})}

    def model(self, scheme: str) -> "LinkModel":
        from testbed.phy.models import load_model  # numba takes longer to import than a data set to open

        return load_model(self.folder / INPUTS_FOLDER / scheme if scheme in self.record.input_digests else scheme)
