"""The elements that switch together in a search."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern

Group = str | tuple[int, int]
"""What switches as one: "element", "column", "row", or a block as (rows, columns) or "2x4"."""


def block_shape(group: Group, layout: PanelLayout) -> tuple[int, int]:
    named = {"element": (1, 1), "column": (layout.rows, 1), "row": (1, layout.columns)}
    sides: object = group
    if isinstance(group, str):
        text = group.strip().lower().removesuffix("s")
        sides = named.get(text) or [int(side) if side.strip().isdecimal() else 0 for side in text.split("x")]
    if not (
        isinstance(sides, tuple | list)
        and len(sides) == 2
        and all(isinstance(side, Integral) and 1 <= int(side) <= n for side, n in zip(sides, layout.shape, strict=True))
    ):
        raise InputError(
            f"group = {group!r} is not 'element', 'column', 'row', or a block such as '2x4' (rows by columns) "
            f"that fits the {layout.rows} x {layout.columns} panel"
        )
    return int(sides[0]), int(sides[1])


@dataclass(frozen=True)
class Blocks:
    """Each block has one state. Blocks start at the top left, and those at the far edges may be smaller."""

    layout: PanelLayout
    shape: tuple[int, int]
    """The (rows, columns) of one block."""

    @cached_property
    def grid(self) -> tuple[int, int]:
        """How many blocks there are down the panel, and how many across it."""
        return len(self._starts[0]), len(self._starts[1])

    @property
    def count(self) -> int:
        return self.grid[0] * self.grid[1]

    def pattern(self, states: NDArray) -> Pattern:
        """The panel's pattern for one state per block."""
        return np.ravel(states)[self._block_of_element].astype(self.layout.dtype)

    def pool(self, values: NDArray) -> NDArray:
        """Sum one number per element over each block: (blocks,)."""
        if self.shape == (1, 1):
            return np.ravel(values)
        by_row = np.add.reduceat(np.reshape(values, self.layout.shape), self._starts[0], axis=0)
        return np.add.reduceat(by_row, self._starts[1], axis=1).ravel()

    def states(self, pattern: Pattern) -> NDArray[np.intp]:
        """The commonest state of each block in `pattern`: (blocks,)."""
        if self.shape == (1, 1):
            return pattern.ravel().astype(np.intp)
        return np.argmax([self.pool((pattern == state).astype(int)) for state in range(self.layout.states)], axis=0)

    def allowed(self, pattern: Pattern) -> Pattern:
        """The nearest pattern in which each block has one state."""
        return pattern if self.shape == (1, 1) else self.pattern(self.states(pattern))

    def random_pattern(self, rng: np.random.Generator) -> Pattern:
        return self.pattern(self._as_panel.random_pattern(rng))

    @cached_property
    def _starts(self) -> list[NDArray[np.intp]]:
        return [np.arange(0, count, side) for count, side in zip(self.layout.shape, self.shape, strict=True)]

    @cached_property
    def _block_of_element(self) -> NDArray[np.intp]:
        rows, columns = np.indices(self.layout.shape)
        return rows // self.shape[0] * self.grid[1] + columns // self.shape[1]

    @cached_property
    def _as_panel(self) -> PanelLayout:
        """A layout with an element for each block."""
        return msgspec.structs.replace(self.layout, rows=self.grid[0], columns=self.grid[1], tiles=())
