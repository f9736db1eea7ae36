"""What a search method is given: the panel, which of its elements switch together, and the aim."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from calibration.channel_fit import ChannelFit
from calibration.estimates import Real
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern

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
class Problem:
    """Methods choose one state per block. Blocks start at the top left, and those at the far edges may be smaller."""

    layout: PanelLayout
    frequency_hz: float
    minimise: bool
    block: tuple[int, int]
    rng: np.random.Generator
    bench: BenchGeometry | None = None
    start_pattern: Pattern | None = None
    start_channel: ChannelFit | None = None

    @cached_property
    def _starts(self) -> list[NDArray[np.intp]]:
        return [np.arange(0, count, side) for count, side in zip(self.layout.shape, self.block, strict=True)]

    @property
    def grid(self) -> tuple[int, int]:
        """Blocks down and across."""
        return len(self._starts[0]), len(self._starts[1])

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1]

    def pattern(self, states: NDArray) -> Pattern:
        """The panel's pattern for one number per block, ON where it is positive."""
        rows, columns = (np.arange(count) // side for count, side in zip(self.layout.shape, self.block, strict=True))
        return (np.reshape(states, self.grid) > 0)[rows[:, None], columns]

    def pool(self, values: NDArray) -> NDArray:
        """Sum one number per element over each block."""
        by_row = np.add.reduceat(np.reshape(values, self.layout.shape), self._starts[0], axis=0)
        return np.add.reduceat(by_row, self._starts[1], axis=1).ravel()

    def signs(self, pattern: Pattern) -> Real:
        """±1 for each block, as most of its elements are in `pattern`."""
        return np.where(self.pool(2.0 * pattern - 1) > 0, 1.0, -1.0)

    def allowed(self, pattern: Pattern) -> Pattern:
        """The nearest pattern in which each block has one state."""
        return self.pattern(self.signs(pattern))

    def random_pattern(self) -> Pattern:
        return self.pattern(self.rng.random(self.blocks) < 0.5)

    def score(self, power: float) -> float:
        """Higher is better, and a rejected reading is worst."""
        return -np.inf if np.isnan(power) else -power if self.minimise else power
