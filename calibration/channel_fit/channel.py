"""A fitted channel: what it predicts, and its best pattern."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibration.channel_fit.optimum import Complex, Real, strongest_signs
from firmware_interface.layout import Pattern


@dataclass(frozen=True, eq=False)
class ChannelFit:
    """The power for a pattern is `abs(static + sum(weights * signs)) ** 2`, where a sign is +1 for ON and -1 for OFF.

    Powers cannot show a phase common to all terms, nor tell a channel from its complex conjugate. So `static` is
    real and positive, and of the two conjugates this is the one whose main path curves as a real antenna's does.
    """

    static: float
    weights: Complex
    """Half of what switching each element ON adds to the field, (rows, columns), in the root of the power's unit."""
    weight_errors: Real
    """The root mean square error of each weight."""
    main_phase: Real
    """Of the strongest path across the panel, in radians, up to a constant."""

    def power(self, patterns: ArrayLike) -> Real:
        """Predicted power for patterns of shape (..., rows, columns)."""
        return np.abs(self.static + np.tensordot(2.0 * np.asarray(patterns) - 1, self.weights, 2)) ** 2

    def best_pattern(self) -> Pattern:
        """The exact 1-bit maximum of `power`."""
        return strongest_signs(self.static, self.weights.ravel()).reshape(self.weights.shape) > 0
