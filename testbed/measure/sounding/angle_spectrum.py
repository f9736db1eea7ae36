"""Arriving power by direction, from far fewer readings than the panel has beams, by sparse Bayesian learning."""

from dataclasses import dataclass

import numpy as np

from testbed.measure.sounding.aperture import FedAperture, Readings, directions_of
from testbed.measure.sounding.features import Floats

MODEL_ERROR = 0.01
"""The share of the readings' power that uneven elements and the feed's taper add, which no plane wave explains."""

_ROUNDS = 8
_STEP_EXPONENT = 0.75  # of the fixed-point update: 0.5 is always stable but slow, and 1 can oscillate
_WELL_SEEN_QUANTILE = 0.75
_DOUBT_EXPONENT = 0.3  # with less, elevation spreads read too wide; with more, steep echoes are lost
_REFINEMENTS = (1 / 3, 1 / 9, 1 / 27)  # of the grid's step
_NEIGHBOURS = np.array([(right, up) for right in (0, -1, 1) for up in (0, -1, 1)])


@dataclass(frozen=True)
class AngleSpectrum:
    directions: Floats
    """(directions + 1, 3): the aperture's grid, and last the direction of the strongest plane wave."""
    powers: Floats
    """The power of each wave through the panel."""
    peak_share: float
    """How much of the readings' power the strongest plane wave explains by itself."""


def fit_spectrum(aperture: FedAperture, readings: Readings, error: float) -> AngleSpectrum:
    """`readings` are (pairs, looks) at the same waves, such as taps. Powers and `error` are sums over the looks."""
    pairs, power = len(readings), float(np.vdot(readings, readings).real)
    readings = (readings / np.sqrt(power / pairs)).astype(np.complex64)
    explained = _explained(aperture.grid_readings, readings)
    peak, peak_share = _refined(aperture, readings, aperture.directions[explained.argmax()])

    waves = np.hstack([aperture.grid_readings, aperture.readings_of(peak[None])])
    shares = np.append(explained / explained.sum() * max(1 - peak_share, MODEL_ERROR), peak_share)
    amplitudes, variances = _learn(waves, readings, shares, MODEL_ERROR + error * pairs / power)

    # Neighbours on the grid share a wave that lies between them, so it is their amplitudes that add.
    on_panel = np.hstack([aperture.grid_waves, aperture.plane_waves(peak[None])])
    beams = ((on_panel @ amplitudes).conj().T @ on_panel).conj().T / len(on_panel)
    powers = np.maximum(np.vecdot(amplitudes, beams).real + variances, 0).astype(float)
    return AngleSpectrum(np.vstack([aperture.directions, peak]), powers * power / pairs, peak_share)


def _learn(waves: Readings, readings: Readings, shares: Floats, noise: float) -> tuple[Readings, Floats]:
    """Each wave's likeliest amplitudes (directions, looks) and their variance, from its first share of the power."""
    pairs, conjugates = len(readings), np.ascontiguousarray(waves.conj().T)
    gains = np.vecdot(conjugates, conjugates).real
    # Where the patterns hardly look, a little noise would pass for a strong wave. The peak is known to be there.
    visibilities = np.minimum(gains / np.quantile(gains, _WELL_SEEN_QUANTILE), 1)
    visibilities[-1] = 1
    powers = (shares * visibilities * pairs / gains).astype(np.float32)
    doubts, noises = visibilities**_DOUBT_EXPONENT, noise * np.eye(pairs, dtype=np.float32)
    for _ in range(_ROUNDS):
        filters = conjugates @ np.linalg.inv((waves * powers) @ conjugates + noises)
        outputs, sensitivities = filters @ readings, np.vecdot(conjugates, filters).real
        amplitudes, variances = powers[:, None] * outputs, powers - powers**2 * sensitivities
        powers = powers * (doubts * np.vecdot(outputs, outputs).real / sensitivities) ** _STEP_EXPONENT
    return amplitudes, variances


def _explained(waves: Readings, readings: Readings) -> Floats:
    """The share of readings of unit power that each of `waves` (pairs, directions) would explain alone."""
    matched = waves.conj().T @ readings
    return np.vecdot(matched, matched).real / np.vecdot(waves.T, waves.T).real / len(readings)


def _refined(aperture: FedAperture, readings: Readings, direction: Floats) -> tuple[Floats, float]:
    """A line of sight lies between the grid's points, and would otherwise be taken for a spread."""
    for refinement in _REFINEMENTS:
        components = direction[:2] + refinement * aperture.grid_steps * _NEIGHBOURS
        candidates = directions_of(np.clip(components, -aperture.reaches, aperture.reaches))
        explained = _explained(aperture.readings_of(candidates), readings)
        direction = candidates[explained.argmax()]
    return direction, float(explained.max())
