"""A panel's channel from power readings alone."""

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from calibration.channel_fit.aperture import MAX_ELEMENTS, Aperture
from calibration.channel_fit.channel import ChannelFit
from calibration.channel_fit.main_path import PathFinder
from calibration.channel_fit.posterior import Posterior
from calibration.channel_fit.states import pattern_factors, state_factors
from calibration.channel_fit.unit_check import check_readings_unit
from calibration.reading_units import linear_powers, unit_named
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout

MIN_READINGS = 4
MAX_STATES = 1 << 22
"""The most readings times elements that a fit takes."""
MAX_STEPS = 60
SETTLED_SHARE = 0.002
"""The fit ends once two steps move the weights by less than this share of their variance."""


def check_size(readings: int, layout: PanelLayout) -> None:
    if layout.size > MAX_ELEMENTS or readings * layout.size > MAX_STATES:
        raise InputError(
            f"the channel fit takes at most {MAX_ELEMENTS} elements, and {MAX_STATES} readings times elements, not "
            f"{readings} readings of {layout.size}: take fewer readings, or treat blocks of elements as one"
        )


def fit_channel(
    patterns: ArrayLike,
    powers: ArrayLike,
    layout: PanelLayout,
    frequency_hz: float,
    *,
    unit: str = "power",
    check_unit: bool = True,
) -> ChannelFit:
    """Fit the channel through each element of a panel to power readings that you already have.

    Some tens of random patterns give the main path. Eight per element give each element's own response.

    Args:
        patterns: (readings, rows, columns), in the order read.
        powers: (readings,), in `unit`.
        layout: the panel, with 2 to 8 states and any tiles.
        frequency_hz: the carrier.
        unit: "power" (linear, at any scale), "amplitude", "db", "dbm" or "loss-db".
        check_unit: raise MeasurementError for readings that another unit explains far better.

    Returns:
        A fit with `static`, `weights` and `weight_errors` (rows, columns), `power(patterns)` and `best_pattern()`.
    """
    named, values = unit_named(unit), np.asarray(powers, float)
    powers = linear_powers(values, named)
    stack = np.asarray(patterns)
    if powers.ndim != 1 or stack.shape[:1] != powers.shape or len(powers) < MIN_READINGS:
        raise InputError(
            f"give one power for each pattern, and at least {MIN_READINGS}: "
            f"the patterns have shape {stack.shape} and the powers {powers.shape}"
        )
    check_size(len(powers), layout)
    if not (usable := np.isfinite(powers)).all():
        raise InputError(
            f"power {np.argmin(usable)} is {values[np.argmin(usable)]}: leave out failed readings, "
            'and name their unit, as in unit="db", or convert decibels with 10 ** (x / 10)'
        )
    if np.ptp(powers) == 0:
        raise MeasurementError("every pattern gave the same power: check that the panel is on, and in the path")
    stack = np.array([layout.check_pattern(pattern) for pattern in stack])
    shown = pattern_factors(stack, state_factors(layout))
    amplitudes = np.sqrt(powers / powers.mean())
    aperture = Aperture(layout, frequency_hz)
    with threadpool_limits(1):
        candidates = PathFinder(aperture).rank(shown, amplitudes)
        posterior = Posterior(aperture, candidates, shown, amplitudes)
        for _ in range(MAX_STEPS // 2):
            before = posterior.weights
            posterior.refine(shown, amplitudes, steps=2)
            if np.sum(np.abs(posterior.weights - before) ** 2) < SETTLED_SHARE * posterior.weight_variances().sum():
                break
    channel = posterior.channel(powers.mean())
    if check_unit:
        check_readings_unit(stack, values, named, layout, frequency_hz, channel.main_phase)
    return channel
