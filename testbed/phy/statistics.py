"""Counted errors with their confidence interval, and the closed forms they are compared with."""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from calibration.estimates import Estimate

CONFIDENCE = 0.95

_erfc = np.vectorize(math.erfc, otypes=[float])  # a report would wait longer for scipy.special than for its curves


@dataclass(frozen=True)
class ErrorCount:
    errors: int
    trials: int

    @property
    def rate(self) -> float:
        return self.errors / self.trials if self.trials else float("nan")

    @property
    def interval(self) -> tuple[float, float]:
        """Exact (Clopper-Pearson) 95% interval of the rate, for independent trials."""
        return rate_interval(self.errors, self.trials)


def rate_interval(errors: float, trials: float) -> tuple[float, float]:
    """Clopper-Pearson 95% interval. The counts may be fractional, as effective counts are."""
    tail, correct = (1 - CONFIDENCE) / 2, trials - errors
    low = scipy.special.betaincinv(errors, correct + 1, tail) if errors else 0.0
    high = scipy.special.betaincinv(errors + 1, correct, 1 - tail) if correct else 1.0
    return float(low), float(high)


def clustering(errors: int, squared_errors: int, frames: int, trials: int, widening: float = 1.0) -> float:
    """By what factor errors that bunch within frames inflate the variance of a count; at least 1.

    `squared_errors` sums the squares of the frames' error counts. Dividing both errors and trials by the result gives
    the effective counts of Korn and Graubard's interval: a lost frame then weighs as one event, not thousands.
    `widening` multiplies the variance between frames.
    """
    if errors == 0:
        return 1.0
    if errors == trials or frames < 2:
        return trials / frames
    variance = widening * (squared_errors - errors**2 / frames) * frames / (frames - 1)
    return min(max(1.0, variance / (errors * (1 - errors / trials))), trials / frames)


def clustered_interval(
    errors: int, squared_errors: int, frames: int, trials: int, run_length: float
) -> tuple[float, float]:
    """Korn and Graubard's 95% interval, with Student's allowance for a variance that few frames estimate.

    `run_length` is the `serial_clustering` of the frames.
    """
    level = (1 + CONFIDENCE) / 2
    widening = float(scipy.special.stdtrit(max(frames - 1, 1), level) / scipy.special.ndtri(level)) ** 2
    factor = run_length * clustering(errors, squared_errors, frames, trials, widening)
    return rate_interval(errors / factor, trials / factor)


def serial_clustering(events: int, in_a_row: int, trials: int) -> float:
    """By what factor events that come in runs inflate the variance of their count, as in a Markov chain; at least 1.

    `in_a_row` counts the events that directly follow another.
    """
    if not 0 < events < trials:
        return 1.0
    correlation = max(in_a_row / events - (events - in_a_row) / (trials - events), 0.0)
    return min((1 + correlation) / (1 - correlation), trials)


def mean_with_margin(values: ArrayLike) -> tuple[float, float]:
    """The mean, and half its 95% Student interval, which is NaN for a single value."""
    values = np.asarray(values, float)
    if values.size < 2:
        return float(values.mean()), np.nan
    mean = Estimate.mean_of(values)
    return mean.value, mean.margin


def qam_symbol_error_rate(esn0_db: ArrayLike, bits: int) -> NDArray[np.float64]:
    """Exact SER in white noise of BPSK (`bits` = 1) or square QAM (even `bits`)."""
    esn0 = 10 ** (np.asarray(esn0_db, float) / 10)
    if bits == 1:
        return _erfc(np.sqrt(esn0)) / 2
    order = 2**bits
    per_axis = (1 - order**-0.5) * _erfc(np.sqrt(1.5 * esn0 / (order - 1)))
    return per_axis * (2 - per_axis)
