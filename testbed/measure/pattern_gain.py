"""The one estimate of what a pattern gains over another, such as the plain reflector, with its interval."""

from collections.abc import Callable
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import Real, student_95
from firmware_interface.layout import Pattern

DB_PER_LOG_POWER = 10 / np.log(10)
LOWEST_POWER = 1e-30
PAIRS = 8

Side = Literal["found", "plain"]


class Gain(msgspec.Struct, frozen=True):
    """Mean received power with a pattern, over that with the plain reflector. Noise is part of both."""

    db: float
    uncertainty_db: float
    """Half the width of the 95% interval."""

    def __str__(self) -> str:
        return f"{self.db:+z.2f} ± {self.uncertainty_db:.2f} dB"


def reading_order(readings: int) -> list[Side]:
    """Found, plain, plain, found, and so on, so that a steady drift cancels."""
    cycle: tuple[Side, ...] = ("found", "plain", "plain", "found")
    return [cycle[index % len(cycle)] for index in range(readings)]


def estimate_gain(powers: ArrayLike, baseline: ArrayLike, resolution: float = 0.0) -> Gain:
    """From two or more linear powers of each. `resolution` is the instrument's step in log power, if it rounds."""
    sides = [np.asarray(side, float) for side in (powers, baseline)]
    means = [max(side.mean(), LOWEST_POWER) for side in sides]
    variance = sum(_variance_of_log_mean(side / mean) for side, mean in zip(sides, means, strict=True))
    # The weaker side has nearly all of the noise, so only one side's degrees of freedom count.
    width = student_95(min(map(len, sides)) - 1) * np.sqrt(variance)
    # An instrument that rounds can repeat itself exactly, and still be off by half a step on each side.
    return Gain(
        float(DB_PER_LOG_POWER * np.log(means[0] / means[1])), float(DB_PER_LOG_POWER * np.hypot(width, resolution))
    )


def gain_over_plain(measure: Callable[[Pattern], float], pattern: Pattern) -> Gain:
    """From fresh readings, of which the last leaves `pattern` on the panel."""
    patterns = {"found": pattern, "plain": np.zeros_like(pattern)}
    powers: dict[Side, list[float]] = {"found": [], "plain": []}
    for side in reading_order(2 * PAIRS):
        powers[side].append(measure(patterns[side]))
    return estimate_gain(powers["found"], powers["plain"])


def _variance_of_log_mean(ratios: Real) -> float:
    """The two estimates agree for clean readings. At the noise floor powers are skewed, and either alone runs low."""
    return float(max(ratios.var(ddof=1), np.log(np.maximum(ratios, 0.01)).var(ddof=1)) / len(ratios))
