"""Several runs on the same axes, in a folder that remembers which they are."""

import os
from collections.abc import Sequence
from pathlib import Path

from firmware_interface.errors import InputError
from testbed.experiments.figures.quantities import quantity_names
from testbed.experiments.report import write_report_of
from testbed.experiments.run import Run, load_run
from testbed.store.arrays import read_point_arrays
from testbed.store.folders import output_folder
from testbed.store.run_folder import RunFolder

MAX_RUNS = 8


def overlay_runs(folders: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Write one report, into a new folder, with several runs on the same axes. Returns the page's path."""
    runs = _load_runs(folders)
    with output_folder(out, "report") as path:
        # Relative to the overlay's folder, so that they can move together.
        places = [_seen_from(path.resolve(), run.folder.resolve()) for run in runs]
        with RunFolder.open(path, "report", {"runs": places}) as folder:
            folder.finish()
    return write_overlay_report(path)


def write_overlay_report(folder: Path) -> Path:
    """From the runs as they are now. Returns the page's path."""
    places = [(folder / run).resolve() for run in RunFolder.read(folder, "report").settings["runs"]]
    return write_report_of(_load_runs(places), folder)


def _load_runs(folders: Sequence[str | Path]) -> list[Run]:
    if not 1 <= len(folders) <= MAX_RUNS:
        raise InputError(f"a report holds 1 to {MAX_RUNS} runs, not {len(folders)}")
    runs = [load_run(folder) for folder in folders]
    measured = {run.folder: _measured(run) for run in runs if len(run.results)}
    for folder, names in measured.items():
        others = [each for other, each in measured.items() if other != folder]
        if others and not any(set(names) & set(each) for each in others):
            kinds = "; ".join(f"{other} measures {', '.join(each[:3])}" for other, each in measured.items())
            raise InputError(f"these runs cannot share axes: {kinds}")
    return runs


def _measured(run: Run) -> list[str]:
    arrays = [each.variable for each in read_point_arrays(run.folder, run.results["point"])]
    return [*quantity_names(run), *(each.name for each in arrays if each.coordinate_of is None)]


def _seen_from(folder: Path, path: Path) -> str:
    """Between two Windows drives there is no relative path."""
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()
