"""A run as users get it: its results, with the figures and the report that can be drawn from them."""

from pathlib import Path
from typing import TYPE_CHECKING

from testbed.experiments.results import RunResults

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run(RunResults):
    def figures(self) -> dict[str, "Figure"]:
        """The report's matplotlib figures, by name."""
        from testbed.experiments.report import figures_of

        return figures_of([self])

    def write_report(self) -> Path:
        """Write `report.html`, `figures/` and `setup.csv` again, and return the page's path."""
        from testbed.experiments.report import write_run_report

        return write_run_report(self.folder)


def load_run(folder: str | Path) -> Run:
    """Read a run folder, finished or not. `.results` is `results.csv` as a DataFrame, and `.figures()` draws it."""
    return Run.read(Path(folder))
