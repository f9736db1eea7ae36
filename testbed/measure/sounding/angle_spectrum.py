"""Arriving power by direction, from far fewer readings than the panel has beams, by sparse Bayesian learning."""

from dataclasses import dataclass

import numpy as np

from testbed.measure.sounding.aperture import Aperture, Readings, directions_of
from testbed.measure.sounding.features import Floats

MODEL_ERROR = 0.01
"""Of the readings' power: what uneven elements and the feed's unknown taper add, which no plane wave explains."""

_ROUNDS = 8
_STEP_EXPONENT = 0.75  # of the fixed-point update: 0.5 is always stable but slow, and 1 can oscillate
_REFINEMENTS = (1 / 3, 1 / 9, 1 / 27)  # of the grid's step
_NEIGHBOURS = np.array([(right, up) for right in (0, -1, 1) for up in (0, -1, 1)])


@dataclass(frozen=True)
class AngleSpectrum:
    directions: Floats
    """(directions + 1, 3): the aperture's grid, and last the direction of the strongest plane wave."""
    powers: Floats
    """Of each wave, through the panel."""
    peak_share: float
    """How much of the readings' power the strongest plane wave explains by itself."""


def fit_spectrum(aperture: Aperture, readings: Readings, error: float) -> AngleSpectrum:
    """`readings` are (pairs, looks) at the same waves, such as taps. Powers and `error` are sums over the looks."""
    pairs, power = len(readings), float(np.vdot(readings, readings).real)
    readings = (readings / np.sqrt(power / pairs)).astype(np.complex64)
    explained = _explained(aperture.grid_readings, readings)
    peak, peak_share = _refined(aperture, readings, aperture.directions[explained.argmax()])

    waves = np.hstack([aperture.grid_readings, aperture.readings_of(peak[None])])
    conjugates = np.ascontiguousarray(waves.conj().T)
    shares = np.append(explained / explained.sum() * max(1 - peak_share, MODEL_ERROR), peak_share)
    powers = (shares * pairs / np.vecdot(conjugates, conjugates).real).astype(np.float32)
    noise = (MODEL_ERROR + error * pairs / power) * np.eye(pairs, dtype=np.float32)
    for _ in range(_ROUNDS):
        filters = conjugates @ np.linalg.inv((waves * powers) @ conjugates + noise)
        outputs = filters @ readings
        powers *= (np.vecdot(outputs, outputs).real / np.vecdot(conjugates, filters).real) ** _STEP_EXPONENT
    return AngleSpectrum(np.vstack([aperture.directions, peak]), powers.astype(float) * power / pairs, peak_share)


def _explained(waves: Readings, readings: Readings) -> Floats:
    """The share of readings of unit power that each of `waves` (pairs, directions) would explain alone."""
    matched = waves.conj().T @ readings
    return np.vecdot(matched, matched).real / np.vecdot(waves, waves, axis=0).real / len(readings)


def _refined(aperture: Aperture, readings: Readings, direction: Floats) -> tuple[Floats, float]:
    """A line of sight lies between the grid's points, and would otherwise be taken for a spread."""
    for refinement in _REFINEMENTS:
        components = direction[:2] + refinement * aperture.grid_steps * _NEIGHBOURS
        candidates = directions_of(np.clip(components, -aperture.reaches, aperture.reaches))
        explained = _explained(aperture.readings_of(candidates), readings)
        direction = candidates[explained.argmax()]
    return direction, float(explained.max())
