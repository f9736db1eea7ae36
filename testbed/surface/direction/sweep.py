"""The usual way to find a receiver, for comparison: steer beams, and take the strongest."""

import numpy as np

from calibration.estimates import Real
from testbed.surface.direction.probes import MeasureBatch, beams
from testbed.surface.direction.wavefronts import Wavefronts, place_of

COARSE_SHARE, WIDEST_DEG = 0.75, 60.0
"""This share of the beams covers the directions up to this angle from the panel's normal."""
FINE_BEAMWIDTHS = 0.7
"""The other beams lie within this many beamwidths of the strongest of those."""
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def sweep_beams(measure: MeasureBatch, waves: Wavefronts, budget: int) -> tuple[Real, Real]:
    """Each beam's place and power: most cover the field evenly, and the rest the best one's surroundings.

    All are focused at the transmitter's range, since the receiver's is unknown.
    """
    coarse = round(COARSE_SHARE * budget)
    centre = np.array([0, 0, place_of(waves.tx_m)[2]])
    places = _spiral(centre, np.full(2, min(waves.reach, np.sin(np.radians(WIDEST_DEG)))), coarse)
    powers = _powers(measure, waves, places)
    fine = _spiral(places[powers.argmax()], FINE_BEAMWIDTHS * waves.beamwidths, budget - coarse)
    return np.vstack([places, fine]), np.concatenate([powers, _powers(measure, waves, fine)])


def _powers(measure: MeasureBatch, waves: Wavefronts, places: Real) -> Real:
    channels, _ = measure(beams(waves, waves.at(places)))
    return (np.abs(channels) ** 2).mean(axis=1)


def _spiral(centre: Real, radii: Real, count: int) -> Real:
    """Places that fill an ellipse evenly."""
    numbers = np.arange(count)
    points = np.sqrt((numbers + 0.5) / count) * np.exp(1j * _GOLDEN_ANGLE * numbers)
    return centre + np.column_stack([radii[0] * points.real, radii[1] * points.imag, np.zeros(count)])
