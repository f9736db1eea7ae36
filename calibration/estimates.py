"""Measured values with their uncertainty. Every margin is half of a 95% interval."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import msgspec
import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

Real = NDArray[np.float64]
Complex = NDArray[np.complex128]

NORMAL_95 = 1.96
CIRCLE_95 = 1.731
"""The radius that holds 95% of a circular Gaussian, over its rms."""

Steps = Callable[[int, int], None]
"""Told (done, total) as a routine goes on."""


def no_steps(done: int, total: int) -> None:
    """The default for library calls."""


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A result that a profile stores as it is."""


class Estimate(Record, frozen=True):
    value: float
    margin: float

    @classmethod
    def mean_of(cls, samples: ArrayLike) -> Self:
        """From two or more independent samples."""
        values = np.asarray(samples, float)
        return cls(float(values.mean()), student_95(values.size - 1) * float(values.std(ddof=1)) / values.size**0.5)

    @property
    def if_clear(self) -> float:
        """Zero unless the value stands out of its margin."""
        return self.value if abs(self.value) > self.margin else 0.0

    def __str__(self) -> str:
        """To the margin's second digit."""
        digits = min(max(1 - math.floor(math.log10(max(self.margin, 1e-9))), 0), 6)
        return f"{self.value:z.{digits}f} ± {self.margin:.{digits}f}"


class Phasor(Record, frozen=True):
    """A complex value. The margin is a radius."""

    real: float
    imag: float
    margin: float

    @classmethod
    def of(cls, value: complex, margin: float) -> Self:
        return cls(float(value.real), float(value.imag), float(margin))

    @property
    def value(self) -> complex:
        return complex(self.real, self.imag)

    @property
    def if_clear(self) -> complex:
        """Zero unless the value stands out of its margin. Correcting by a smaller one would add more than it took."""
        return self.value if abs(self.value) > self.margin else 0j

    @property
    def pair(self) -> tuple[float, float]:
        """The parts of `if_clear`."""
        return self.if_clear.real, self.if_clear.imag


class Curve(Record, frozen=True):
    """Estimates at rising `x`."""

    x: tuple[float, ...]
    y: tuple[float, ...]
    margins: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.x) == len(self.y) == len(self.margins):
            raise ValueError("a curve needs as many y and margins as x, and at least one")

    @classmethod
    def through(cls, points: dict[float, Estimate]) -> Self:
        x = sorted(points)
        return cls(rounded(x), rounded([points[key].value for key in x]), rounded([points[key].margin for key in x]))

    def at(self, x: ArrayLike) -> Real:
        """Interpolated, and constant beyond the ends."""
        return np.asarray(np.interp(np.asarray(x, float), self.x, self.y))


def student_95(freedom: float) -> float:
    """The factor from a standard error to a margin."""
    return float(scipy.special.stdtrit(freedom, 0.975))


def robust_deviation(values: ArrayLike) -> float:
    """The standard deviation of Gaussian `values` from their median absolute deviation, which outliers hardly move."""
    # scipy.stats has this too, but is slow to import, and a search waits for it.
    values = np.asarray(values, float)
    return float(np.median(np.abs(values - np.median(values))) / scipy.special.ndtri(0.75))


def decibels(power: ArrayLike) -> Real:
    """Finite even for zero, since JSON has no infinity."""
    return 10 * np.log10(np.maximum(np.asarray(power, float), 1e-30))


def rounded(values: Sequence[float] | NDArray[np.floating], digits: int = 4) -> tuple[float, ...]:
    return tuple(np.round(np.asarray(values, float), digits).tolist())
