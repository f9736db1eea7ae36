"""Where one reading of a pattern cannot be trusted, and the adaptive search reads it again."""

import numpy as np

from calibration.channel_fit.states import Factors
from calibration.estimates import Real, robust_deviation
from firmware_interface.layout import Pattern
from testbed.surface.search.search_meter import SearchMeter

BURST_SIGMAS = 4.0
"""How far above the median an amplitude must lie to be suspected of interference."""
ALIKE_CORRELATION = 0.4
"""Two patterns that correlate by more than this share a beam, so both read high if the beam is real."""
NOISE_REPEATS = 3
"""This many of the highest readings are repeated to bound the noise."""
NOISE_BOUND_MARGIN = 4.0
"""The bound is this many times the repeats' mean squared change, which is roughly twice the noise's variance."""


def is_lone_peak(shown: Factors, powers: Real) -> bool:
    """Whether the highest reading stands far out, and no similar pattern has read even half as far out."""
    amplitudes, top = np.sqrt(powers), powers.argmax()
    usual, sigma = np.median(amplitudes), robust_deviation(amplitudes)
    is_alike = np.abs(shown @ shown[top].conj()) > ALIKE_CORRELATION * shown.shape[1]
    is_high = amplitudes > (usual + amplitudes[top]) / 2
    return bool(amplitudes[top] > usual + BURST_SIGMAS * sigma and np.sum(is_alike & is_high) <= 1)


def bound_on_noise(meter: SearchMeter, patterns: list[Pattern], powers: Real) -> float:
    """The most that the variance of an amplitude can be, as a power, from repeats of the highest readings."""
    highest = np.argsort(powers)[-NOISE_REPEATS:]
    again = np.array([meter.power(patterns[index]) for index in highest])
    if not np.isfinite(again).all():
        return np.inf
    return NOISE_BOUND_MARGIN * float(np.mean((np.sqrt(again) - np.sqrt(powers[highest])) ** 2))


def truly_lowest(meter: SearchMeter, patterns: list[Pattern], powers: Real) -> Pattern:
    """The lowest of many noisy readings is partly luck, so the last readings halve a field of finalists in rounds."""
    lowest = np.argsort(powers)[: max(1, meter.left // 2)]
    finalists = {patterns[index].tobytes(): index for index in lowest}
    seen = {index: [powers[index]] for index in finalists.values()}
    ranking = list(seen)
    while meter.left and len(ranking) > 1:
        for index in ranking[: meter.left]:
            seen[index].append(meter.power(patterns[index]))
        ranking.sort(key=lambda index: float(np.nanmean(seen[index])))
        ranking = ranking[: (len(ranking) + 1) // 2]
    return patterns[ranking[0]]
