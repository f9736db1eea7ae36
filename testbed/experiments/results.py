"""A run folder, read back: its tables and its record."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from firmware_interface.layout import PanelLayout
from testbed.phy.models import LinkModel, load_model
from testbed.store.rows import RESULTS_FILE
from testbed.store.run_folder import RunFolder
from testbed.store.run_record import (
    CHOICE_FORMAT,
    CHOICES_FOLDER,
    FAULTS_FILE,
    INPUTS_FOLDER,
    Choice,
    RunRecord,
)

if TYPE_CHECKING:
    import pandas as pd

REPORTED_COLUMNS = {
    "errors": (
        *("esn0_db", "ser", "ser_low", "ser_high", "ber", "ber_low", "ber_high"),
        *("symbols", "symbol_errors", "frames_sent", "frames_lost", "clipped_captures"),
    ),
    "power": ("power_dbfs", "power_low_dbfs", "power_high_dbfs", "noise_dbfs"),
    "scenario": ("predicted", "readings"),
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
        columns = ("reference", "tx_gain_db", "pattern_hex", *self.record.axes, *REPORTED_COLUMNS[self.measure])
        return self._read(RESULTS_FILE, columns).sort_values("point", ignore_index=True)

    @cached_property
    def faults(self) -> "pd.DataFrame":
        """A row per failed attempt at a point."""
        return self._read(FAULTS_FILE, ("at", "recovered", "fault"))

    @property
    def missing_points(self) -> int:
        return self.record.points - len(self.results)

    @property
    def measure(self) -> str:
        return self.record.experiment["measure"]

    @property
    def layout(self) -> PanelLayout:
        return msgspec.convert(self.record.rig["layout"], PanelLayout)

    @cached_property
    def choices(self) -> list[Choice]:
        """The patterns that were searched for, selected or compared, with their gains."""
        choices = map(CHOICE_FORMAT.read, self.folder.glob(f"{CHOICES_FOLDER}/[!.]*.json"))
        axes = self.record.axes
        labels = [*axes["pattern"], *self.record.experiment["compare"]]

        def grid_order(choice: Choice) -> list[int]:
            return [*(axes[key].index(value) for key, value in choice.conditions.items()), labels.index(choice.label)]

        return sorted(choices, key=grid_order)

    def model(self, scheme: str) -> LinkModel:
        return load_model(self.folder / INPUTS_FOLDER / scheme if scheme in self.record.input_digests else scheme)

    def _read(self, name: str, columns: Iterable[str]) -> "pd.DataFrame":
        needed = list(dict.fromkeys(["point", *columns]))
        numbers = {"point", *REPORTED_COLUMNS[self.measure]}.intersection(needed).difference(_TEXT_COLUMNS)
        return RunFolder.read(self.folder).table(name, _TEXT_COLUMNS, numbers, needed)
