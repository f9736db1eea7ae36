"""Mutual coupling: what an element re-radiates of its neighbours' fields.

To first order, two neighbours with reflections a and b add a term in a * b. A panel's reflections are measured with all
its elements alike, so they hold that term already for like neighbours. What is left is a term in (a - b)**2.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import PanelLayout
from sim.kernels import kernel
from sim.settings import Complex

Gains = NDArray[np.complex128]


class TrueCoupling:
    """A pair adds its coefficient times (a - b)**2 / 2 to the panel's reflections, half of it at each element.

    `below` and `right` are (rows, columns): each element's coefficient with that neighbour, and 0 at a tile's edge.
    """

    def __init__(self, layout: PanelLayout, in_column: complex, in_row: complex) -> None:
        self.below, self.right = np.zeros((2, *layout.shape), complex)
        for block in layout.tile_blocks():
            self.below[block][:-1] = in_column
            self.right[block][:, :-1] = in_row

    @classmethod
    def if_any(cls, layout: PanelLayout, in_column: Complex, in_row: Complex) -> Self | None:
        return cls(layout, complex(*in_column), complex(*in_row)) if any(in_column) or any(in_row) else None

    def applied(self, reflections: Gains) -> Gains:
        """What the elements reflect among their neighbours, from what each would alone: (frequencies, elements)."""
        on_grid = np.ascontiguousarray(reflections).reshape(-1, *self.below.shape)
        coupled = on_grid.copy()
        _add_coupling(on_grid, self.below, self.right, coupled)
        return coupled.reshape(reflections.shape)


@kernel
def _add_coupling(alone: Gains, below: Gains, right: Gains, coupled: Gains) -> None:
    frequencies, rows, columns = alone.shape
    for k in range(frequencies):
        for row in range(rows - 1):
            for column in range(columns):
                step = alone[k, row, column] - alone[k, row + 1, column]
                added = 0.25 * below[row, column] * step * step
                coupled[k, row, column] += added
                coupled[k, row + 1, column] += added
        for row in range(rows):
            for column in range(columns - 1):
                step = alone[k, row, column] - alone[k, row, column + 1]
                added = 0.25 * right[row, column] * step * step
                coupled[k, row, column] += added
                coupled[k, row, column + 1] += added
