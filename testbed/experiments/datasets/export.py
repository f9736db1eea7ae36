"""A run's data set as a file for other programs."""

import os
from pathlib import Path

import msgspec
import numpy as np
import xarray as xr

from firmware_interface.errors import InputError
from testbed.experiments.columns import free_name
from testbed.experiments.datasets.building import grid_dataset, reference_dataset
from testbed.experiments.datasets.matlab import write_matlab
from testbed.experiments.datasets.netcdf import write_netcdf
from testbed.experiments.results import RunResults
from testbed.store.progress import Progress, no_progress

_WRITERS = {".nc": write_netcdf, ".mat": write_matlab}


def export_run(run: RunResults, out: str | Path, progress: Progress = no_progress) -> Path:
    """`out` appears only when it is whole."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in _WRITERS:
        raise InputError(
            f"{path} has no ending that can be exported: use .nc for netCDF, or .mat for MATLAB. The run's folder "
            "already has its numbers and text as results.csv"
        )
    _refuse_existing(path)
    dataset = grid_dataset(run).assign_attrs(run_record=msgspec.json.encode(run.record).decode())
    if "channel_set" in dataset and "pattern_hex" in dataset:
        dataset[free_name("states", set(map(str, dataset.variables)))] = _states(run, dataset["pattern_hex"])
    references = reference_dataset(run) if run.results["reference"].any() else None
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("x+b")
    except OSError as error:
        raise InputError(f"cannot create {path}: {error.strerror}. Choose another --out") from None
    try:
        with file:
            _WRITERS[path.suffix.lower()](file, dataset, references, progress)
            file.flush()
            os.fsync(file.fileno())
        _refuse_existing(path)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def _states(run: RunResults, pattern_hex: xr.DataArray) -> xr.Variable:
    """Each element's state at each point. A channel means little without it, and other programs lack our hex reader."""
    layout = run.layout
    states = np.full((*pattern_hex.shape, *layout.shape), np.nan, np.float32)
    for cell, text in np.ndenumerate(pattern_hex.values):
        if text:
            states[cell] = layout.pattern_from_hex(text)
    return xr.Variable((*pattern_hex.dims, "panel_row", "panel_column"), states)


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists and is never overwritten: choose another --out, or move it away")
