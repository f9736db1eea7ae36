"""Which cell of the grid each point measures."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from testbed.store.run_record import RunRecord
from testbed.store.seeds import derived_seed


class PointOrder:
    """References repeat the grid's first cell: at the start, after every `reference_every` points, and at the end."""

    def __init__(self, cells: int, order: str, reference_every: int, seed: int) -> None:
        shuffler = np.random.default_rng(derived_seed(seed, "order"))
        self._cells = shuffler.permutation(cells) if order == "random" else np.arange(cells)
        self._is_reference = np.zeros(cells, bool)
        if reference_every:
            places = [*range(0, cells, reference_every), cells]
            self._cells = np.insert(self._cells, places, 0)
            self._is_reference = np.insert(self._is_reference, places, True)

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        experiment, cells = record.experiment, math.prod(map(len, record.axes.values()))
        return cls(cells, experiment["order"], experiment["reference_every"], experiment["seed"])

    def __len__(self) -> int:
        return len(self._cells)

    def cells(self, numbers: ArrayLike) -> NDArray[np.int64]:
        """The flat index into the grid of each of these points."""
        return self._cells[np.asarray(numbers, int)]

    def is_reference(self, number: int) -> bool:
        return bool(self._is_reference[number])
