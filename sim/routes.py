"""The form that every channel takes: paths with a delay, whose gains are a sum over the panel's elements."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_interface.layout import Pattern

Gains = NDArray[np.complex128]


@dataclass(frozen=True, eq=False)
class Elements:
    """The elements' true states, (elements,), `progress` of the way from `before` to `after`.

    Compared by identity, like `Routes`, to serve as a cache key.
    """

    before: Pattern
    after: Pattern
    progress: float = 1.0

    def pick(self, by_state: Gains) -> Gains:
        """Each element's own entry of `by_state`, (..., states, elements)."""
        each = np.arange(self.after.size)
        after = by_state[..., self.after.astype(int), each]
        if self.progress == 1:
            return after
        return self.progress * after + (1 - self.progress) * by_state[..., self.before.astype(int), each]


@dataclass(frozen=True, eq=False)
class Routes:
    """Amplitude gains from the transmitting antenna's port to the receiving one's, at one carrier."""

    delays_s: NDArray[np.float64]
    """(paths,). Those by the panel come first: one for each row of `switching`, or for each row and tile."""
    all_off: Gains
    """(paths,): each path's gain with every element in state 0, carrier phase included."""
    switching: Gains
    """(rows, elements): what an element adds to each way by the panel, for a swing of 1."""
    swings: Gains | None = None
    """(states, elements): each state's swing. None stands for two states, with 0 for OFF and 1 for ON."""
    tiles: NDArray[np.int64] | None = None
    """(tiles, elements of one): the elements whose paths share a delay. None stands for all of them."""

    @classmethod
    def without_panel(cls, delays_s: ArrayLike, gains: ArrayLike, elements: int) -> Self:
        return cls(np.asarray(delays_s, float), np.asarray(gains, complex), np.zeros((0, elements), complex))

    @classmethod
    def by_panel(cls, delays_s: NDArray[np.float64], all_off: Gains, ways: Gains, reflections: Gains) -> Self:
        """`ways` is (rows, elements) for a reflection of 1, and `reflections` is (states, elements)."""
        if len(reflections) == 2:
            return cls(delays_s, all_off, ways * (reflections[1] - reflections[0]))
        return cls(delays_s, all_off, ways, reflections - reflections[0])

    def gains(self, elements: Elements) -> Gains:
        """(paths,)"""
        gains = self.all_off.copy()
        if self.swings is None:
            swings = (elements.progress * elements.after + (1 - elements.progress) * elements.before).astype(complex)
        else:
            swings = elements.pick(self.swings)
        if self.tiles is None:
            # Not a BLAS product, whose rounding depends on the number of threads.
            added = np.einsum("pe,e->p", self.switching, swings)
        else:
            added = sum_by_tile(self.switching * swings, self.tiles)
        gains[: added.size] += added
        return gains

    def added_by_state(self, states: int) -> Gains:
        """(states, elements): what each element adds in each state to the sum of `all_off`, at the carrier."""
        swings = np.arange(states)[:, None] if self.swings is None else self.swings
        return swings * self.switching.sum(axis=0)


def sum_by_tile(gains: Gains, tiles: NDArray[np.int64] | None) -> Gains:
    """(rows, elements) to (rows * tiles,), in the order of `Routes.delays_s`."""
    return gains.sum(axis=1) if tiles is None else gains[:, tiles].sum(axis=2).ravel()
