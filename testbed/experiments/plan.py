"""An experiment's grid as an ordered list of points, each with its own seed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_interface.errors import InputError
from testbed.experiments.axes import Axis
from testbed.experiments.order import PointOrder
from testbed.experiments.settings import MAX_POINTS, Experiment
from testbed.store.seeds import derived_seed


@dataclass(frozen=True)
class Point:
    number: int
    """Its place in the order of measurement, from 0."""
    values: dict[str, Any]
    """One value per axis."""
    is_reference: bool
    seed: int


class Plan:
    """Points are made on demand, so a long plan costs one integer each."""

    def __init__(self, experiment: Experiment, axes: Sequence[Axis]) -> None:
        self.axes = {axis.name: axis.values for axis in axes}
        """Slowest first."""
        self._seed = experiment.seed
        self._shape = [len(values) for values in self.axes.values()]
        cells = math.prod(self._shape)
        if cells > MAX_POINTS:
            raise InputError(f"the grid has {cells} points, and the limit is {MAX_POINTS}: split it")
        self._order = PointOrder(cells, experiment.order, experiment.reference_every, self._seed)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, number: int) -> Point:
        if not 0 <= number < len(self):
            raise IndexError(number)
        if self._order.is_reference(number):
            return Point(number, self._values(0), True, derived_seed(self._seed, "reference", number))
        cell = int(self._order.cells(number))
        return Point(number, self._values(cell), False, derived_seed(self._seed, "point", cell))

    def variations(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """The first point's values, and then those with each other value of one of these axes at a time."""
        first = self[0].values
        yield first
        for name in names:
            yield from (first | {name: value} for value in self.axes[name] if value != first[name])

    def _values(self, cell: int) -> dict[str, Any]:
        indices = np.unravel_index(cell, self._shape)
        return {key: values[index] for (key, values), index in zip(self.axes.items(), indices, strict=True)}
