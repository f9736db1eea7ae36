"""Lays a run's rows and arrays out on its grid."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from testbed.experiments.columns import DIRECTIONS, as_vectors, free_name, grid_places, is_number, qualified, split_unit
from testbed.experiments.datasets.lazy import PointArrays, with_gaps
from testbed.experiments.order import PointOrder
from testbed.experiments.results import RunResults
from testbed.store.arrays import StoredArrays, read_arrays
from testbed.store.run_folder import flattened
from testbed.store.run_record import as_cell

_ALWAYS_LISTED = ("pattern", "scheme")
"""A record holds these as lists, however the grid gave them."""


@dataclass(frozen=True)
class _Grid:
    sizes: dict[str, int]
    cells: Callable[[ArrayLike], NDArray[np.int64]]
    """The flat index of each of these point numbers."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())


def grid_dataset(run: RunResults) -> xr.Dataset:
    """Every point but the references, with a dimension for each axis."""
    rows = run.results[run.results["reference"] == 0].drop(columns="reference")
    return _dataset(run, rows, _Grid(_axis_sizes(run), PointOrder.of(run.record).cells), {})


def reference_dataset(run: RunResults) -> xr.Dataset:
    """The reference points that have finished, along the dimension `point`."""
    rows = run.results[run.results["reference"] == 1].drop(columns="reference")
    points = rows["point"].to_numpy(int)
    grid = _Grid({"point": len(points)}, lambda numbers: np.searchsorted(points, np.asarray(numbers, int)))
    return _dataset(run, rows, grid, {"point": xr.Variable("point", points)})


def _axis_sizes(run: RunResults) -> dict[str, int]:
    """Of the axes that are dimensions. One that the experiment lists stays so with a single value."""
    stated = flattened(run.record.experiment["grid"])
    listed = {key for key, values in stated if isinstance(values, list) and key not in _ALWAYS_LISTED}
    return {key: len(values) for key, values in run.record.axes.items() if len(values) > 1 or key in listed}


def _dataset(run: RunResults, rows: pd.DataFrame, grid: _Grid, coordinates: dict[str, xr.Variable]) -> xr.Dataset:
    cells, variables = grid.cells(rows["point"]), {}
    files = read_arrays(run.folder, rows["point"])
    of_arrays = {name for file in files for name in (file.variable.name, *file.variable.dimensions)}
    measured = {*rows.columns, *of_arrays}
    for key, values in run.record.axes.items():
        # An analyser's `frequency_hz` has more need of that name than a carrier which never changes.
        name = key if key in _axis_sizes(run) or key not in of_arrays else free_name(f"set_{key}", measured)
        for part, labels in _axis_coordinates(name, values):
            variable = xr.Variable(key, labels) if key in grid.sizes else xr.Variable((), labels[0])
            coordinates[part if part == name else free_name(part, measured)] = _with_units(part, variable)
    for column in rows.columns:
        if column in run.record.axes and _differs_from_axis(run, rows, column):
            variables[free_name(f"actual_{column}", measured)] = _with_units(
                column, _on_grid(rows[column], cells, grid)
            )
        elif column not in run.record.axes and column not in grid.sizes:
            variables[column] = _with_units(column, _on_grid(rows[column], cells, grid))
    arrays = _Arrays(grid, variables, coordinates)
    for name, alike in _by_name(file for file in files if file.variable.coordinate_of is None):
        arrays.add(name, alike, [file for file in files if file.variable.coordinate_of == name])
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


def _on_grid(column: pd.Series, cells: NDArray[np.int64], grid: _Grid) -> xr.Variable:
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


class _Arrays:
    """Adds arrays to a data set's variables. Two arrays share a dimension only if they agree on what lies along it."""

    def __init__(self, grid: _Grid, variables: dict[str, xr.Variable], coordinates: dict[str, xr.Variable]) -> None:
        self._grid, self._variables, self._coordinates = grid, variables, coordinates
        self._dimensions: dict[str, tuple[int, xr.Variable | None]] = {}

    def add(self, stated_name: str, files: Sequence[StoredArrays], coordinate_files: Sequence[StoredArrays]) -> None:
        first, values = files[0].variable, self._point_arrays(files)
        stated = first.dimensions or [
            f"{stated_name}_index{f'_{n}' if first.rank > 1 else ''}" for n in range(first.rank)
        ]
        sizes = dict(zip(stated, values.shape[len(self._grid.sizes) :], strict=True))
        coordinates = self._coordinates_of(files, coordinate_files, sizes)
        name = free_name(stated_name, {*self._taken(), *stated})
        self._variables[name] = xr.Variable((), 0)  # holds the name while its dimensions choose theirs
        dimensions = {key: self._dimension(name, key, size, coordinates.get(key)) for key, size in sizes.items()}
        variable = xr.Variable([*self._grid.sizes, *dimensions.values()], values.lazily())
        variable.encoding["grid_rank"] = len(self._grid.sizes)  # the dimensions after these are the array's own
        self._variables[name] = _with_units(stated_name, variable, first.units)
        for key, coordinate in coordinates.items():
            self._add_coordinate(name, key, coordinate, dimensions)
        cells = self._grid.cells(_points(files))
        for dimension, lengths in zip(dimensions.values(), np.moveaxis(values.lengths, -1, 0), strict=True):
            if np.ptp(lengths.flat[cells]):
                label = f"{name}_length" if first.rank == 1 else f"{dimension}_length"
                self._variables[free_name(label, self._taken())] = xr.Variable(list(self._grid.sizes), lengths)

    def _coordinates_of(
        self, files: Sequence[StoredArrays], coordinate_files: Sequence[StoredArrays], sizes: dict[str, int]
    ) -> dict[str, xr.Variable]:
        """On the array's own names for its dimensions. One that changes between points spans the grid too."""
        coordinates, points = {}, _points(files)
        for key, alike in _by_name(file for file in coordinate_files if np.isin(file.points, points).any()):
            first = alike[0].variable
            values = self._point_arrays(alike)
            if values.shape[len(self._grid.sizes) :] != tuple(sizes.get(each) for each in first.dimensions):
                continue
            if (steady := _common_values(alike)) is not None:
                coordinates[key] = _with_units(key, xr.Variable(first.dimensions, steady), first.units)
            else:
                # Its own dimension may have the name of an axis, so the grid's have numbers until it is renamed.
                dimensions = [*range(len(self._grid.sizes)), *first.dimensions]
                coordinates[key] = _with_units(key, xr.Variable(dimensions, values.lazily()), first.units)
        return coordinates

    def _dimension(self, array: str, stated: str, size: int, labels: xr.Variable | None) -> str:
        if labels is not None and labels.dims != (stated,):  # a dimension cannot have the name of such a coordinate
            name = free_name(f"{array}_index", self._taken())
        elif stated in self._dimensions and _same_dimension(self._dimensions[stated], (size, labels)):
            return stated
        else:
            name = free_name(f"{array}_{stated}" if stated in self._taken() else stated, self._taken())
        self._dimensions[name] = size, labels
        return name

    def _add_coordinate(self, array: str, key: str, coordinate: xr.Variable, dimensions: dict[str, str]) -> None:
        renamed = coordinate.copy(deep=False)
        names: dict[Any, str] = {**dict(enumerate(self._grid.sizes)), **dimensions}
        renamed.dims = tuple(names[each] for each in coordinate.dims)
        if coordinate.dims == (key,):
            self._coordinates[dimensions[key]] = renamed
        else:
            self._coordinates[free_name(f"{array}_{key}" if key in self._taken() else key, self._taken())] = renamed

    def _point_arrays(self, files: Sequence[StoredArrays]) -> PointArrays:
        return PointArrays(files, [self._grid.cells(file.points) for file in files], self._grid.shape)

    def _taken(self) -> set[str]:
        return {*self._variables, *self._coordinates, *self._dimensions}


def _by_name(files: Iterator[StoredArrays]) -> Iterator[tuple[str, list[StoredArrays]]]:
    """The files that form one variable. A name with values of two ranks, units or kinds forms two."""
    groups, filled = defaultdict(list), set()
    for file in files:
        variable = file.variable
        groups[variable.name, variable.rank, variable.dimensions, variable.units, "U" in variable.dtype].append(file)
        if _holds_values(file):
            filled.add(variable.name)
    for (name, *_), alike in groups.items():
        if name not in filled or any(map(_holds_values, alike)):  # `[]` says "none" for an array of any rank
            yield name, alike


def _holds_values(file: StoredArrays) -> bool:
    return bool(file.shapes.prod(axis=1).any())


def _points(files: Sequence[StoredArrays]) -> NDArray[np.int64]:
    return np.concatenate([file.points for file in files])


def _common_values(files: Sequence[StoredArrays]) -> np.ndarray | None:
    """The values that every point has, or that a point with fewer of them begins with."""
    common = None
    for stored in files:
        with stored.path.open("rb") as file:
            filled = np.flatnonzero(stored.shapes.all(axis=1))
            for entry in filled[np.unique(stored.starts[filled], return_index=True)[1]]:
                values = stored.read(file, entry)
                shorter, common = sorted([values, values if common is None else common], key=np.size)
                if not np.array_equal(shorter, common[tuple(map(slice, shorter.shape))]):
                    return None
    return None if common is None else common.copy()


def _same_dimension(one: tuple[int, xr.Variable | None], other: tuple[int, xr.Variable | None]) -> bool:
    (size, labels), (other_size, other_labels) = one, other
    if labels is None or other_labels is None:
        return size == other_size and labels is other_labels
    return labels.identical(other_labels)


def _with_units(name: str, variable: xr.Variable, stated_units: str = "") -> xr.Variable:
    if (units := stated_units or split_unit(name)[1]) and variable.dtype.kind in "iufc":
        variable.attrs["units"] = units
    return variable
