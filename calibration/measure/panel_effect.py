"""The one test of whether the panel acts: patterns must differ by more than repeats of one pattern explain."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.special

from firmware_interface.layout import PanelLayout, Pattern

PATTERNS = 24
FALSE_EFFECT_CHANCE = 2e-4


@dataclass(frozen=True)
class Variance:
    """The variance of an amplitude, with the degrees of freedom of its estimate."""

    value: float
    freedom: float

    @property
    def spread_db(self) -> float:
        """The rms spread in dB, for amplitudes of unit mean square."""
        return 20 / math.log(10) * math.sqrt(self.value)


@dataclass(frozen=True)
class PanelEffect:
    between_patterns: Variance
    between_repeats: Variance
    rounding: float = 0.0
    """The variance that an instrument's steps can add between patterns and not between repeats."""

    @property
    def ratio(self) -> float:
        return self.between_patterns.value / (self.between_repeats.value + 1e-30)

    def is_clear(self, false_chance: float = FALSE_EFFECT_CHANCE) -> bool:
        """Fisher's test. Without a panel, it says yes with the probability `false_chance`."""
        limit = scipy.special.fdtri(self.between_patterns.freedom, self.between_repeats.freedom, 1 - false_chance)
        return bool(self.between_patterns.value > self.rounding + limit * self.between_repeats.value)


def measure_panel_effect(measure: Callable[[Pattern], float], layout: PanelLayout, seed: int) -> PanelEffect:
    """`measure` shows a pattern and gives its power. Each is read twice, so that drift counts against the panel."""
    patterns = layout.random_patterns(np.random.default_rng(seed), PATTERNS)
    amplitudes = np.sqrt(np.maximum([measure(pattern) for pattern in (*patterns, *patterns[::-1])], 0))
    first, second = amplitudes[:PATTERNS], amplitudes[PATTERNS:][::-1]
    unit = np.mean(amplitudes**2) + 1e-30
    return PanelEffect(
        Variance(float(np.var(first + second, ddof=1) / 2 / unit), PATTERNS - 1),
        Variance(float(np.mean((first - second) ** 2) / 2 / unit), PATTERNS),
    )
