"""A run as users get it: its results, its data set, and the figures and the report drawn from them."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from firmware_interface.errors import InputError
from testbed.experiments.results import RunResults
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class Run(RunResults):
    @cached_property
    def dataset(self) -> "xr.Dataset":
        """The numbers, text and arrays of the rows in `results`, with a dimension for each axis.

        Arrays are read from the disk only when their values are used. A point that has not finished is NaN.
        """
        from testbed.experiments.datasets.building import grid_dataset

        return grid_dataset(self)

    @cached_property
    def reference_dataset(self) -> "xr.Dataset":
        """The same for the reference points, which `dataset` leaves out, along the dimension `point`."""
        from testbed.experiments.datasets.building import reference_dataset

        return reference_dataset(self)

    def stitched(self, name: str = "channel") -> "xr.DataArray":
        """The magnitudes of a channel that was measured at several carriers, along one `frequency_hz` on the air.

        Where neighbouring carriers' bands overlap, their levels are made to agree. A pattern that is not the same at
        every carrier, or that lacks one, is NaN.
        """
        from testbed.experiments.datasets.stitching import stitched_magnitudes

        return stitched_magnitudes(self.dataset, name)

    def export(self, out: str | Path, progress: Progress = no_progress) -> Path:
        """Write both data sets to a new netCDF (`.nc`) or MATLAB (`.mat`) file, and return its path."""
        from testbed.experiments.datasets.export import export_run

        return export_run(self, out, progress)

    def figures(self) -> dict[str, "Figure"]:
        """The report's matplotlib figures, by name."""
        from testbed.experiments.report import figures_of

        return figures_of([self])

    def write_report(self) -> Path:
        """Write `report.html`, `figures/` and `setup.csv` again, and return the page's path."""
        from testbed.experiments.report import write_run_report

        return write_run_report(self.folder)


def load_run(folder: str | Path) -> Run:
    """Read a run folder, finished or not, without running any of its code.

    `.results` is `results.csv` as a DataFrame, `.dataset` holds the arrays too, and `.figures()` draws them.
    """
    if (command := RunFolder.read(folder).command) != "run":
        raise InputError(
            f"{folder} was made by `{command}`, and only a sweep's folder, from `run`, can be loaded as a run, "
            "exported or overlaid. Its own tables are CSV files, which pandas and MATLAB read as they are"
        )
    return Run.read(Path(folder))
