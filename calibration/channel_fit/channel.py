"""A fitted channel: what it predicts, and its best pattern."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calibration.channel_fit.optimum import pattern_power, strongest_pattern
from calibration.channel_fit.states import SIGNS, Factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern


@dataclass(frozen=True, eq=False)
class ChannelFit:
    """The power for a pattern is `abs(static + sum(weights * factors[pattern])) ** 2`.

    Powers cannot show a phase common to all terms, so `static` is real and positive. With two states they cannot tell
    a channel from its complex conjugate either, and this is the one whose main path curves as a real antenna's does.
    """

    static: float
    weights: Complex
    """(rows, columns), in the root of the power's unit. With two states, half of what switching an element ON adds."""
    weight_errors: Real
    """The root mean square error of each weight."""
    main_phase: Real
    """Of the strongest path across the panel, in radians, up to a constant."""
    factors: Factors = field(default_factory=SIGNS.copy)
    """(states,): -1 for OFF and +1 for ON, or the layout's reflections less their mean, at an rms of 1."""

    @classmethod
    def of_one_path(cls, phase: Real) -> Self:
        """A path of this phase, (rows, columns), that lights the panel evenly, and nothing else."""
        return cls(0.0, np.exp(1j * phase), np.zeros_like(phase), phase)

    def power(self, patterns: ArrayLike) -> Real:
        """Predicted power for patterns of shape (..., rows, columns)."""
        return pattern_power(self.static, self.weights, patterns, self.factors)

    def best_pattern(self) -> Pattern:
        """The exact maximum of `power`."""
        return strongest_pattern(self.static, self.weights, self.factors)
