"""The patterns to show: random ones until a path stands out, and then ones that feel out its wavefront."""

from collections.abc import Callable

import numpy as np

from calibration.channel_fit.states import aligned_states, state_factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern
from testbed.surface.direction.readings import ChannelSet
from testbed.surface.direction.strongest_path import find_peaks
from testbed.surface.direction.wavefronts import Wavefronts

MeasureBatch = Callable[[Pattern], tuple[Complex, Real]]
"""Gives the channels of a batch of patterns, and the power of each one's error."""

ROUND_ENDS = (0.5, 0.75, 1.0)
"""Where each round ends, as a share of the budget. The first round is random."""
FEWEST_RANDOM = 12
"""With fewer random patterns, the strongest peak is often a chance one."""
SHAPE_WEIGHTS = np.array([0.5, 1.0, 1.0, 0.8, 0.8, 0.5])
"""The weights of the constant, two tilts, two curvatures and the twist. The meter's error grows with the first."""


def take_readings(measure: MeasureBatch, readings: ChannelSet, waves: Wavefronts, budget: int, seed: int) -> ChannelSet:
    """Adds to `readings` until there are `budget` of them."""
    begun = 0
    for number, share in enumerate(ROUND_ENDS):
        end = max(round(share * budget), FEWEST_RANDOM)
        if len(readings) < end:
            rng = np.random.default_rng([seed, number])
            if number == 0:
                patterns = waves.layout.random_patterns(rng, end)
            else:
                patterns = _aimed_patterns(waves, find_peaks(readings, waves)[0].place, end - begun, rng)
            patterns = patterns[len(readings) - begun :]
            readings = readings.extended(patterns, *measure(patterns))
        begun = end
    return readings


def beams(waves: Wavefronts, wavefronts: Complex) -> Pattern:
    """The patterns that add up each of `wavefronts`, (count, elements), in phase."""
    layout = waves.layout
    return aligned_states(wavefronts, state_factors(layout)).astype(layout.dtype).reshape(-1, *layout.shape)


def _aimed_patterns(waves: Wavefronts, place: Real, count: int, rng: np.random.Generator) -> Pattern:
    """Mixtures of a monopulse radar's sum and difference beams, and of those that sense focus."""
    right_m, up_m, _ = waves.elements_m.T
    polynomials = np.column_stack([np.ones_like(right_m), right_m, up_m, right_m**2, up_m**2, right_m * up_m])
    shapes = SHAPE_WEIGHTS[:, None] * np.linalg.qr(polynomials)[0].T
    mixtures = np.exp(2j * np.pi * rng.random((count, len(shapes)))) * rng.rayleigh(size=(count, len(shapes)))
    return beams(waves, mixtures @ shapes * waves.at(place))
