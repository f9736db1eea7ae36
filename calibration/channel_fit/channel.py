"""A fitted channel: what it predicts, and its best pattern."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.channel_fit.coupling import CoupledGrid
from calibration.channel_fit.optimum import pattern_power, strongest_pattern
from calibration.channel_fit.states import SIGNS, Factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern


@dataclass(frozen=True, eq=False)
class FittedCoupling:
    """Two neighbours with factors a and b add a coefficient times (a - b)**2 / 4 times the sum of their weights."""

    in_column: complex
    in_row: complex
    tile_shape: tuple[int, int]
    """Elements of different tiles are not coupled."""
    places: NDArray[np.intp]
    """(rows, columns): where each element lay, row after row, when it was fitted. A wiring correction moves them."""


@dataclass(frozen=True, eq=False)
class ChannelFit:
    """The field for a pattern is `static + sum(weights * factors[pattern])`, plus what `coupling` adds.

    That addition has a mean of zero over all patterns, so `static` and `weights` alone are the best linear model.

    Powers cannot show a phase common to all terms, so `static` is real and positive. With two states they cannot tell
    a channel from its complex conjugate either, and this is the one whose main path curves as a real antenna's does.
    """

    static: float
    weights: Complex
    """(rows, columns), in the root of the power's unit. With two states, half of what switching an element ON adds."""
    weight_errors: Real
    """The root mean square error of each weight."""
    main_phase: Real
    """The phase of the strongest path across the panel, in radians, up to a constant."""
    factors: Factors = field(default_factory=SIGNS.copy)
    """(states,): -1 for OFF and +1 for ON, or the layout's reflections less their mean, at an rms of 1."""
    coupling: FittedCoupling | None = None

    @classmethod
    def of_one_path(cls, phase: Real) -> Self:
        """A path of this phase, (rows, columns), that lights the panel evenly, and nothing else."""
        return cls(0.0, np.exp(1j * phase), np.zeros_like(phase), phase)

    def power(self, patterns: ArrayLike) -> Real:
        """Predicted power for patterns of shape (..., rows, columns)."""
        if self.coupling is None:
            return pattern_power(self.static, self.weights, patterns, self.factors)
        return np.abs(self._grid(self.coupling).fields(_as_fitted(np.asarray(patterns), self.coupling))) ** 2

    def best_pattern(self) -> Pattern:
        """The maximum of `power`. It is exact unless neighbours are coupled both in columns and in rows."""
        if self.coupling is None:
            return strongest_pattern(self.static, self.weights, self.factors)
        states = self._grid(self.coupling).strongest_states().ravel()[self.coupling.places]
        return states.astype(bool if len(self.factors) == 2 else np.int8)

    def rearranged(self, moved: Callable[[NDArray], NDArray]) -> Self:
        """The same channel, with its elements in the order that `moved` gives to an array of (rows, columns)."""
        return replace(
            self,
            weights=moved(self.weights),
            weight_errors=moved(self.weight_errors),
            main_phase=moved(self.main_phase),
            coupling=self.coupling and replace(self.coupling, places=moved(self.coupling.places)),
        )

    def _grid(self, coupling: FittedCoupling) -> CoupledGrid:
        coefficients, weights = np.array([coupling.in_column, coupling.in_row]), _as_fitted(self.weights, coupling)
        return CoupledGrid.of(self.static, weights, self.factors, coefficients, coupling.tile_shape)


def _as_fitted(values: NDArray, coupling: FittedCoupling) -> NDArray:
    """`values`, (..., rows, columns), with each element beside the neighbours that it had in the fit."""
    order = np.argsort(coupling.places, axis=None).reshape(coupling.places.shape)
    return values.reshape(*values.shape[:-2], order.size)[..., order]
