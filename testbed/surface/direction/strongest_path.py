"""Finds the places that explain the readings best: a search of the whole grid, and a refinement of its peaks."""

from dataclasses import dataclass

import numpy as np

from calibration.estimates import Complex, Real
from testbed.surface.direction.readings import ChannelSet, as_real, whitener, without
from testbed.surface.direction.wavefronts import Wavefronts

PEAKS = 8
"""This many of the grid's highest peaks are refined."""
SAME_PEAK_STEPS = 2.0
"""Directions that lie fewer steps of the grid apart belong to one peak."""
USUAL_ECHO_POWER = 0.1
"""The echoes' power over the path's. It only weighs them against the panel's faults while peaks are compared."""
FITTED_READINGS = 4
"""The complex readings that a path's seven real unknowns use up."""
MOST_ITERATIONS, SETTLED_STEPS = 12, 1e-3
"""A refinement ends after so many iterations, or once it moves by less than this share of the grid's step."""
OUTSIDE_STEPS = 0.25
"""A peak that lies further beyond the directions searched, in steps of the grid, is outside them."""

BY_RIGHT, BY_UP, BY_NEARNESS, BY_GAIN, BY_PHASE, BY_STATIC = range(6)
"""The order of `path_columns`. The static path's phase is the last of them."""


@dataclass(frozen=True, eq=False)
class Peak:
    place: Real
    amplitude: complex
    misfit: float
    """The whitened power that is left in the gains. The likelihood falls as its power of the number of readings."""


def find_peaks(readings: ChannelSet, waves: Wavefronts) -> list[Peak]:
    """The places that fit the readings better than their surroundings do, with the best first."""
    whiten = _whitener_without_static(readings.scattered)
    signatures = whiten @ readings.signatures(waves, waves.grid)
    scores = np.abs((whiten @ readings.gains).conj() @ signatures) ** 2 / (np.abs(signatures) ** 2).sum(axis=0)
    refined = []
    for _ in range(PEAKS):
        start = waves.grid[scores.argmax()]
        refined.append(_refine(readings, waves, start))
        scores[_is_near(waves.grid, start, waves)] = 0
    peaks: list[Peak] = []
    for peak in sorted(refined, key=lambda peak: (_is_outside(peak.place, waves), peak.misfit)):
        is_new = not any(_is_near(peak.place, better.place, waves) for better in peaks)
        if not peaks or (is_new and not _is_outside(peak.place, waves)):
            peaks.append(peak)
    return peaks


def chance_of(peak: Peak, readings: ChannelSet, waves: Wavefronts) -> float:
    """About how often elements with no common wavefront would fit some place of the grid as well."""
    whiten = _whitener_without_static(readings.scattered)
    gains, path = whiten @ readings.gains, whiten @ readings.factors @ waves.at(peak.place)[0]
    explained = abs(np.vdot(path, gains)) ** 2 / (np.vdot(path, path) * np.vdot(gains, gains)).real
    return len(waves.grid) * (1 - explained) ** (min(len(readings), waves.layout.size) - FITTED_READINGS)


def path_columns(readings: ChannelSet, waves: Wavefronts, place: Real) -> Complex:
    """(patterns, 7): the change of the gains by the place's three parts, the path's gain, and the static path's."""
    wavefront = waves.at(place)[0]
    by_place = readings.factors @ (1j * waves.phase_slopes(place) * wavefront).T
    path, static = readings.factors @ wavefront, np.ones(len(readings))
    return np.column_stack([by_place, path, 1j * path, static, 1j * static])


def _refine(readings: ChannelSet, waves: Wavefronts, place: Real) -> Peak:
    """The peak near `place`, by Gauss-Newton steps in which the panel's faults are random errors of a known shape."""
    faults = readings.panel_faults(waves, waves.at(place)[0])
    whiten = _whitener_without_static(readings.scattered + faults @ faults.conj().T / USUAL_ECHO_POWER)
    gains, best = whiten @ readings.gains, None
    for _ in range(MOST_ITERATIONS):
        columns = whiten @ path_columns(readings, waves, place)[:, :BY_STATIC]
        path = columns[:, BY_GAIN]
        amplitude = np.vdot(path, gains) / np.vdot(path, path)
        left = gains - amplitude * path
        peak = Peak(place, complex(amplitude), float(np.vdot(left, left).real))
        if best is not None and peak.misfit > best.misfit:
            place = (place + best.place) / 2
            continue
        best = peak
        move = np.linalg.lstsq(as_real(amplitude * columns), as_real(left))[0][:3]
        if (steps := np.abs(move / waves.steps).max()) < SETTLED_STEPS:
            break
        place = place + move / max(steps, 1)
    assert best is not None
    return best


def _whitener_without_static(covariance: Complex) -> Complex:
    """A whitener that also takes out the static path, which adds the same to every pattern's gain."""
    return without(np.ones((len(covariance), 1), complex), whitener(covariance))


def _is_near(places: Real, place: Real, waves: Wavefronts) -> Real:
    return np.linalg.norm((places - place)[..., :2] / waves.steps[:2], axis=-1) < SAME_PEAK_STEPS


def _is_outside(place: Real, waves: Wavefronts) -> bool:
    return bool(np.hypot(*place[:2]) > waves.reach + OUTSIDE_STEPS * waves.steps[:2].min())
