"""What the path from the transmitter to a receiver looks like across the panel.

A place is (right, up, nearness): two direction cosines, and 1 / range in 1/m. A wavefront is nearly linear in these,
and a receiver in the far field is no special case.
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.channel_fit.aperture import MAX_ELEMENTS
from calibration.estimates import Complex, Real
from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, wavelength_m
from firmware_interface.samples import phasors
from firmware_interface.tiles import Position

NEAREST_DIAGONALS = 1.0
"""The search begins this many of the panel's diagonals from its centre."""
GRID_STEP_RAD = 0.7
"""The rms phase across the panel between neighbours of the search's grid. A path between them loses at most 1.6 dB."""
MOST_GRID_TERMS = 400_000_000
"""The grid's places times the panel's elements may not exceed this, since a search would take too long."""
LEAST_SLANT = 0.01
"""An element that faces away from a place is taken to see it at this cosine, so that no wavefront is all zeros."""
_DIFFERENCE = 1e-5
"""The step by which the wavefront's derivatives are taken."""


def unit_vectors(places: ArrayLike) -> Real:
    """Each place's direction as (right, up, out). Cosines that no direction has give the nearest along the panel."""
    sideways = np.asarray(places, float)[..., :2]
    sideways = sideways / np.maximum(np.linalg.norm(sideways, axis=-1, keepdims=True), 1)
    return np.concatenate([sideways, np.sqrt(np.maximum(1 - (sideways**2).sum(axis=-1, keepdims=True), 0))], axis=-1)


def angles_deg(places: ArrayLike) -> Real:
    """Each place's azimuth to the right of the panel's normal, and its elevation above it, as (..., 2)."""
    right, up, out = np.moveaxis(unit_vectors(places), -1, 0)
    return np.degrees(np.stack([np.arctan2(right, out), np.arcsin(up)], axis=-1))


def direction_at(azimuth_deg: ArrayLike, elevation_deg: ArrayLike) -> Real:
    """The unit vector at these angles, with (right, up, out) along the first axis."""
    azimuth, elevation = np.radians(azimuth_deg), np.radians(elevation_deg)
    return np.array([np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)])


def separation_deg(places: ArrayLike, other: ArrayLike) -> Real:
    chords = np.linalg.norm(unit_vectors(places) - unit_vectors(other), axis=-1)
    return np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1)))


def place_of(position_m: ArrayLike) -> Real:
    right_m, up_m, _ = position = np.asarray(position_m, float)
    return np.array([right_m, up_m, 1]) / np.linalg.norm(position)


class Wavefronts:
    """The wavefronts over a panel at a carrier, lit from `tx_m`, for a receiver within `within_deg` of its normal."""

    def __init__(self, layout: PanelLayout, frequency_hz: float, tx_m: Position, within_deg: float = 90.0) -> None:
        if layout.size > MAX_ELEMENTS:
            raise InputError(f"locate works with at most {MAX_ELEMENTS} elements, and this panel has {layout.size}")
        if min(layout.shape) < 3:
            raise InputError(
                f"a panel of {layout} cannot tell a receiver's direction and range: locate needs at least 3 rows and "
                "3 columns"
            )
        self.layout, self.tx_m = layout, np.array(tx_m, float)
        self.elements_m, self._normals = layout.element_positions_m(), layout.element_normals()
        self.wavenumber = 2 * np.pi / wavelength_m(frequency_hz)
        self.beamwidths: Real = wavelength_m(frequency_hz) / np.array(layout.aperture_m())
        """How far a beam's first null is from its peak, in the direction cosines (right, up)."""
        self.reach = float(np.sin(np.radians(within_deg)))
        self.nearest_m = NEAREST_DIAGONALS * float(np.hypot(*layout.aperture_m()))
        self._incident_m, self._incident = self._legs(place_of(tx_m)[None])
        self.steps: Real = GRID_STEP_RAD / self.phase_slopes(np.zeros(3)).std(axis=1)
        """The step of the search's grid, in each part of a place."""
        terms = np.pi * self.reach**2 / self.nearest_m / self.steps.prod() * layout.size
        if terms > MOST_GRID_TERMS:
            width_m, height_m = layout.aperture_m()
            raise InputError(
                f"a surface of {width_m:.2f} x {height_m:.2f} m has too many beams to search within {within_deg:g}° of "
                "its normal: narrow the search with within_deg (--within-deg), or use a rig file with fewer tiles"
            )

    def at(self, places: ArrayLike) -> Complex:
        """Each element's gain, (places, elements), at an rms of 1."""
        lengths_m, amplitudes = self._legs(np.atleast_2d(places))
        return self._levelled(amplitudes) * np.exp(-1j * self.wavenumber * (lengths_m + self._incident_m))

    def roughly_at(self, places: Real) -> NDArray[np.complex64]:
        """The gains of `at` in single precision, which is several times faster."""
        lengths_m, amplitudes = self._legs(places, np.float32)
        phases = -self.wavenumber * (lengths_m + self._incident_m.astype(np.float32))
        return self._levelled(amplitudes).astype(np.float32) * phasors(phases)

    def phase_slopes(self, place: Real) -> Real:
        """The derivative of each element's phase by each part of the place, (3, elements)."""
        moves = _DIFFERENCE * np.eye(3)
        return -self.wavenumber * (self._legs(place + moves)[0] - self._legs(place - moves)[0]) / (2 * _DIFFERENCE)

    def shift_by_tx_error(self, place: Real) -> Real:
        """How far the fitted place is off for each metre that the transmitter is off, as (axes, parts of a place)."""
        rays_m = self.tx_m - self.elements_m
        by_tx = -self.wavenumber * rays_m / np.linalg.norm(rays_m, axis=1, keepdims=True)
        by_place = np.column_stack([self.phase_slopes(place).T, np.ones(len(rays_m))])
        weights = np.abs(self.at(place)).T
        return np.linalg.lstsq(weights * by_place, weights * by_tx)[0][:3].T

    @cached_property
    def grid(self) -> Real:
        """The places to search, (count, 3)."""
        right, up = (np.arange(-(self.reach // step) - 1, self.reach // step + 2) * step for step in self.steps[:2])
        nearness = np.arange(self.steps[2] / 2, max(1 / self.nearest_m, self.steps[2]), self.steps[2])
        places = np.stack(np.meshgrid(right, up, nearness), axis=-1).reshape(-1, 3)
        return places[np.hypot(places[:, 0], places[:, 1]) <= self.reach + self.steps[:2].min() / 2]

    def _levelled(self, amplitudes: Real) -> Real:
        both = amplitudes * self._incident.astype(amplitudes.dtype)
        return both / np.sqrt((both**2).mean(axis=1, keepdims=True))

    def _legs(self, places: Real, dtype: type = float) -> tuple[Real, Real]:
        """How much further each element is than the centre, and its amplitude, both (places, elements)."""
        # Cosines past the horizon are kept as they are, so that a fit that strays there still has a slope.
        directions: Real = np.column_stack([places[:, :2], unit_vectors(places)[:, 2]]).astype(dtype)
        nearness: Real = places[:, 2:].astype(dtype)
        elements_m: Real = self.elements_m.astype(dtype)
        normals: Real = self._normals.astype(dtype)
        excess_m = nearness * (elements_m**2).sum(axis=1) - 2 * directions @ elements_m.T
        ratios = np.sqrt(np.maximum(1 + nearness * excess_m, 1e-6))
        slants = (directions @ normals.T - nearness * (elements_m * normals).sum(axis=1)) / ratios
        return excess_m / (1 + ratios), np.sqrt(np.maximum(slants, LEAST_SLANT)) / ratios
