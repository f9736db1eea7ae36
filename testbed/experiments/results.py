"""A run folder, read back: its table, its record, and its figures."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.samples import IQ
from testbed.experiments.record import FAULTS_FILE, RESULTS_FILE, Choice, RunRecord
from testbed.models import LinkModel, load_model

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_TEXT_COLUMNS = ("scheme", "pattern", "pattern_hex", "predicted", "fault")


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @cached_property
    def results(self) -> "pd.DataFrame":
        """A row per finished point, in the order of the plan."""
        return self._read(RESULTS_FILE).sort_values("point", ignore_index=True)

    @cached_property
    def faults(self) -> "pd.DataFrame":
        """A row per failed attempt at a point."""
        return self._read(FAULTS_FILE)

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
        choices = [msgspec.json.decode(path.read_bytes(), type=Choice) for path in self.folder.glob("patterns/*.json")]
        labels = [*self.record.axes["pattern"], *self.record.experiment["compare"]]
        return sorted(choices, key=lambda choice: (str(choice.conditions), labels.index(choice.label)))

    def model(self, scheme: str) -> LinkModel:
        return load_model(self.folder / "inputs" / scheme if scheme in self.record.input_digests else scheme)

    def received_symbols(self, scheme: str) -> tuple[IQ, float] | None:
        """Some equalised symbols from the scheme's cleanest point, and that point's Es/N0 in dB."""
        path = self.folder / "constellations" / f"{scheme}.json"
        if not path.exists():
            return None
        stored: dict[str, Any] = msgspec.json.decode(path.read_bytes())
        return (np.array(stored["i"]) + 1j * np.array(stored["q"])).astype(np.complex64), stored["esn0_db"]

    def figures(self) -> dict[str, "Figure"]:
        """The report's matplotlib figures, by name."""
        from testbed.experiments.report import figures_of

        return figures_of([self])

    def write_report(self) -> Path:
        """Write `report.html`, `figures/` and `setup.csv` again, and return the page's path."""
        from testbed.experiments.report import write_run_report

        return write_run_report([self], self.folder)

    def _read(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        path = self.folder / name
        if not path.exists():
            return pd.DataFrame({"point": [], "reference": []})
        content = path.read_bytes()
        whole_lines = io.BytesIO(content[: content.rfind(b"\n") + 1])  # the run may be writing the last one
        try:
            table = pd.read_csv(
                whole_lines, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=""
            )
            table["point"] = table["point"].astype(int)
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{path} is not as the run wrote it ({error!r}). A spreadsheet may have saved it with other "
                "separators: restore it, or save it as comma-separated UTF-8 with decimal points."
            ) from None
        for column in table.columns.intersection(_TEXT_COLUMNS):
            table[column] = table[column].str.removeprefix("'")
        return table


def load_run(folder: str | Path) -> Run:
    """Read a run folder, finished or not."""
    return Run(Path(folder), RunRecord.read(Path(folder)))
