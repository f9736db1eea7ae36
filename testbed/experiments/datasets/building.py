"""Lays a run's rows and arrays out on its grid."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from testbed.experiments.columns import DIRECTIONS, as_vectors, free_name, grid_places, is_number, qualified, split_unit
from testbed.experiments.datasets.array_variables import add_arrays
from testbed.experiments.datasets.grid import PointGrid, with_units
from testbed.experiments.datasets.lazy import with_gaps
from testbed.experiments.order import PointOrder
from testbed.experiments.results import RunResults
from testbed.store.arrays import read_point_arrays
from testbed.store.run_folder import flattened
from testbed.store.run_record import as_cell

_ALWAYS_LISTED = ("pattern", "scheme")
"""A record holds these as lists, however the grid gave them."""


def grid_dataset(run: RunResults) -> xr.Dataset:
    """Every point but the references, with a dimension for each axis."""
    rows = run.results[run.results["reference"] == 0].drop(columns="reference")
    return _dataset(run, rows, PointGrid(_axis_sizes(run), PointOrder.of(run.record).cells), {})


def reference_dataset(run: RunResults) -> xr.Dataset:
    """The reference points that have finished, along the dimension `point`."""
    rows = run.results[run.results["reference"] == 1].drop(columns="reference")
    points = rows["point"].to_numpy(int)
    grid = PointGrid({"point": len(points)}, lambda numbers: np.searchsorted(points, np.asarray(numbers, int)))
    return _dataset(run, rows, grid, {"point": xr.Variable("point", points)})


def _axis_sizes(run: RunResults) -> dict[str, int]:
    """The lengths of the axes that are dimensions. One that the experiment lists stays so with a single value."""
    stated = flattened(run.record.experiment["grid"])
    listed = {key for key, values in stated if isinstance(values, list) and key not in _ALWAYS_LISTED}
    return {key: len(values) for key, values in run.record.axes.items() if len(values) > 1 or key in listed}


def _dataset(run: RunResults, rows: pd.DataFrame, grid: PointGrid, coordinates: dict[str, xr.Variable]) -> xr.Dataset:
    cells, variables = grid.cells(rows["point"]), {}
    files = read_point_arrays(run.folder, rows["point"])
    of_arrays = {name for file in files for name in (file.variable.name, *file.variable.dimensions)}
    measured = {*rows.columns, *of_arrays}
    # A setter may have changed the carrier or a gain, and no coordinate may then claim the rig file's.
    axes = {
        key: values
        for key, values in run.record.axes.items()
        if key in _axis_sizes(run) or not _differs_from_axis(run, rows, key)
    }
    for key, values in axes.items():
        # An analyser's `frequency_hz` has more need of that name than a carrier which never changes.
        name = key if key in _axis_sizes(run) or key not in of_arrays else free_name(f"set_{key}", measured)
        for part, labels in _axis_coordinates(name, values):
            variable = xr.Variable(key, labels) if key in grid.sizes else xr.Variable((), labels[0])
            coordinates[part if part == name else free_name(part, measured)] = with_units(part, variable)
    for column in rows.columns:
        if column in axes and _differs_from_axis(run, rows, column):
            name = free_name(f"actual_{column}", measured)
            variables[name] = with_units(column, _on_grid(rows[column], cells, grid))
        elif column not in axes and column not in grid.sizes:
            variables[column] = with_units(column, _on_grid(rows[column], cells, grid))
    add_arrays(files, grid, variables, coordinates)
    return xr.Dataset(variables, coordinates, _attributes(run))


def _attributes(run: RunResults) -> dict[str, Any]:
    record = run.record
    return {
        "title": record.experiment["title"] or run.folder.resolve().name,
        "backend": record.rig.get("backend", ""),
        "seed": record.experiment["seed"],
        "points": record.points,
        "missing_points": run.missing_points,
    }


def _axis_coordinates(name: str, values: list[Any]) -> Iterator[tuple[str, np.ndarray]]:
    """The axis's own labels, which are text for positions, and then each component of those."""
    is_plain = all(map(is_number, values)) or all(isinstance(value, bool) for value in values)
    yield name, np.array(values if is_plain else [str(as_cell(value)) for value in values])
    if (vectors := as_vectors(values)) is not None:
        is_position = vectors.shape[1] == 3 and split_unit(name)[1] == "m"
        for word, component in zip(DIRECTIONS if is_position else "012", vectors.T, strict=False):
            yield qualified(name, word), component


def _differs_from_axis(run: RunResults, rows: pd.DataFrame, key: str) -> bool:
    """Whether a device took other values than it was asked for, as a gain with coarse steps does."""
    values = run.record.axes[key]
    if not (all(map(is_number, values)) and pd.api.types.is_numeric_dtype(rows[key])):
        return False
    return not np.allclose(rows[key], np.array(values)[grid_places(run, rows)[key]], rtol=1e-12, atol=0)


def _on_grid(column: pd.Series, cells: NDArray[np.int64], grid: PointGrid) -> xr.Variable:
    if column.name == "finished_at":
        values = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce").to_numpy("datetime64[ms]")
    elif pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy()
    elif column.empty or pd.api.types.infer_dtype(column) == "boolean":
        values = column.to_numpy(float, na_value=np.nan)
    else:
        values = column.fillna("").astype(str).to_numpy(object)
    laid_out = np.empty(grid.shape, values.dtype)
    if len(np.unique(cells)) < laid_out.size:
        dtype, gap = with_gaps(values.dtype)
        laid_out = np.full(grid.shape, gap, dtype)
    laid_out.flat[cells] = values
    return xr.Variable(list(grid.sizes), laid_out)
