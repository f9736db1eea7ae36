"""The form that every channel takes: paths with a delay, whose gains are linear in the elements' states."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Routes:
    """Amplitude gains from the transmitting antenna's port to the receiving one's, at one carrier."""

    delays_s: NDArray[np.float64]
    """(paths,)"""
    all_off: NDArray[np.complex128]
    """(paths,): each path's gain with every element OFF, carrier phase included."""
    switching: NDArray[np.complex128]
    """(rows, elements): what turning an element ON adds to each of the first `rows` paths. The rest miss the panel."""

    @classmethod
    def without_panel(cls, delays_s: ArrayLike, gains: ArrayLike, elements: int) -> Self:
        return cls(np.asarray(delays_s, float), np.asarray(gains, complex), np.zeros((0, elements), complex))

    def gains(self, on: NDArray[np.bool_] | NDArray[np.float64]) -> NDArray[np.complex128]:
        """Path gains for element states `on`, (elements,), which lie between 0 and 1 while the panel settles."""
        gains = self.all_off.copy()
        # Not a BLAS product, whose rounding depends on the number of threads.
        gains[: len(self.switching)] += np.einsum("pe,e->p", self.switching, on.astype(complex))
        return gains
