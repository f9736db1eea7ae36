"""Stored arrays as variables of a data set, with their own dimensions and coordinates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from testbed.experiments.columns import free_name
from testbed.experiments.datasets.grid import PointGrid, with_units
from testbed.experiments.datasets.lazy import PointArrays
from testbed.store.arrays import StoredArrays


def add_arrays(
    files: Sequence[StoredArrays],
    grid: PointGrid,
    variables: dict[str, xr.Variable],
    coordinates: dict[str, xr.Variable],
) -> None:
    arrays = _Arrays(grid, variables, coordinates)
    for name, alike in _by_name(file for file in files if file.variable.coordinate_of is None):
        arrays.add(name, alike, [file for file in files if file.variable.coordinate_of == name])


class _Arrays:
    """Adds arrays to a data set's variables. Two arrays share a dimension only if they agree on what lies along it."""

    def __init__(self, grid: PointGrid, variables: dict[str, xr.Variable], coordinates: dict[str, xr.Variable]) -> None:
        self._grid, self._variables, self._coordinates = grid, variables, coordinates
        self._dimensions: dict[str, tuple[int, xr.Variable | None]] = {}

    def add(self, stated_name: str, files: Sequence[StoredArrays], coordinate_files: Sequence[StoredArrays]) -> None:
        first, values = files[0].variable, self._point_arrays(files)
        stated = first.dimensions or _index_names(stated_name, first.rank)
        sizes = dict(zip(stated, values.shape[len(self._grid.sizes) :], strict=True))
        coordinates = self._coordinates_of(files, coordinate_files, sizes)
        name = free_name(stated_name, {*self._taken(), *stated})
        self._variables[name] = xr.Variable((), 0)  # holds the name while its dimensions choose theirs
        dimensions = {key: self._dimension(name, key, size, coordinates.get(key)) for key, size in sizes.items()}
        variable = xr.Variable([*self._grid.sizes, *dimensions.values()], values.lazily())
        variable.encoding["grid_rank"] = len(self._grid.sizes)  # the dimensions after these are the array's own
        self._variables[name] = with_units(stated_name, variable, first.units)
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
                coordinates[key] = with_units(key, xr.Variable(first.dimensions, steady), first.units)
            else:
                # Its own dimension may have the name of an axis, so the grid's have numbers until it is renamed.
                dimensions = [*range(len(self._grid.sizes)), *first.dimensions]
                coordinates[key] = with_units(key, xr.Variable(dimensions, values.lazily()), first.units)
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


def _index_names(name: str, rank: int) -> list[str]:
    return [f"{name}_index"] if rank == 1 else [f"{name}_index_{number}" for number in range(rank)]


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
