"""Tells positive decibels (dBµV, an SNR) from linear power, by which of the two a channel predicts better."""

import numpy as np
from threadpoolctl import threadpool_limits

from calibration.channel_fit.aperture import MAX_ELEMENTS, Aperture
from calibration.channel_fit.main_path import PathFinder
from calibration.channel_fit.posterior import Posterior
from calibration.estimates import Real
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import PanelLayout, Pattern

HIGHEST_DB = (5.0, 200.0)
"""Where the highest of some readings in decibels can lie."""
WIDEST_RATIO = 5.0
"""Of the highest reading to the lower quartile. Linear powers mostly differ by more, and then need no fit."""
LEAST_SPAN_DB = 6.0
"""Over less, the logarithm is too nearly straight to tell."""
MOST_READINGS = 96
LEAST_EVIDENCE, LEAST_EVIDENCE_EACH = 20.0, 0.7
"""Logarithms of a likelihood ratio: for all the readings, and for each."""


def check_linear(patterns: Pattern, values: Real, layout: PanelLayout, frequency_hz: float) -> None:
    """Raise MeasurementError if `values` (readings,), of `patterns` (readings, rows, columns), are clearly decibels."""
    highest = values.max()
    plausible = HIGHEST_DB[0] <= highest <= min(HIGHEST_DB[1], WIDEST_RATIO * np.quantile(values, 0.25))
    if not plausible or layout.size > MAX_ELEMENTS:
        return
    # A repeated pattern is predicted by its twin in any unit.
    first_reads = {np.packbits(pattern).tobytes(): index for index, pattern in reversed(list(enumerate(patterns)))}
    distinct = np.sort(list(first_reads.values()))
    chosen = distinct[:: -(-len(distinct) // MOST_READINGS)]
    signs, values = 2.0 * patterns[chosen].reshape(len(chosen), -1) - 1, values[chosen]
    if np.ptp(values) < LEAST_SPAN_DB or not values.all():
        return
    aperture = Aperture(layout, frequency_hz)
    with threadpool_limits(1):
        # A meter may add a floor of its own to linear powers, so they are tried without one too.
        linear = values, values - values.min() + np.ptp(values) / 2
        as_linear = max(_log_likelihood(aperture, signs, powers, 1 / powers) for powers in linear)
        as_decibels = _log_likelihood(aperture, signs, 10 ** (values / 10), np.log(10) / 10)
    if as_decibels - as_linear > max(LEAST_EVIDENCE / len(values), LEAST_EVIDENCE_EACH):
        raise MeasurementError(
            f"the readings, from {values.min():.3g} to {values.max():.3g}, follow the patterns as decibels do, and "
            "linear power is needed: convert them with 10 ** (x / 10). If they are linear after all, check "
            "that the meter does not compress, and multiply them by 1000, which no decibels reach"
        )


def _log_likelihood(aperture: Aperture, signs: Real, powers: Real, log_slopes: Real | float) -> float:
    """Of each value, predicted from the others. `log_slopes` is how fast the log of its power rises with a value."""
    amplitudes = np.sqrt(powers / powers.mean())
    posterior = Posterior(aperture, PathFinder(aperture).rank(signs, amplitudes), signs, amplitudes)
    posterior.refine(signs, amplitudes, steps=10)
    return float(np.mean(np.log(amplitudes * log_slopes)) - np.log(np.mean(np.abs(posterior.surprises)) + 1e-30))
