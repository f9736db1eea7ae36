"""The channel through each element, and the few ways in which a receiver's move changes it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calibration.channel_fit import strongest_states
from calibration.channel_fit.channel import FittedCoupling
from calibration.channel_fit.coupling import CoupledGrid, neighbour_terms
from calibration.channel_fit.states import Factors, state_factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern, wavelength_m
from firmware_interface.samples import phasors

SAMPLED_PLACES = 64
AZIMUTH_DEG, ELEVATION_DEG = 60.0, 20.0
"""How far to either side a receiver is usually found."""
USUAL_RANGE_M = (1.5, 5.0)
CLIMB_SHARE = 0.3
"""Receivers move mostly level: this is their vertical speed over their horizontal one."""
MOST_SHAPES = 8
LEAST_SHAPE_SHARE = 0.015
"""A shape that changes more slowly than this share of the fastest one is left out."""


@dataclass(frozen=True, eq=False)
class Moves:
    """A move adds `shift @ shapes` to the elements' phases. On a flat panel the shapes are two tilts and a focus."""

    shapes: Real
    """(shapes, elements), orthogonal, each with a mean of 0 and an rms of 1. So a shift is in radians rms."""
    rad_per_m: Real
    """(shapes,), falling: how far each usually shifts while the receiver moves a metre."""
    wavenumber: float

    @classmethod
    def of(cls, layout: PanelLayout, frequency_hz: float) -> Self:
        """The principal components of small moves at many places, which suits any arrangement of tiles."""
        rng = np.random.default_rng(0)
        azimuth, elevation = np.radians(rng.uniform(-1, 1, (2, SAMPLED_PLACES)) * [[AZIMUTH_DEG], [ELEVATION_DEG]])
        directions = np.column_stack([np.sin(azimuth), np.tan(elevation), np.cos(azimuth)])
        places_m = directions * rng.uniform(*USUAL_RANGE_M, (SAMPLED_PLACES, 1))
        rays_m = places_m[:, :, None] - layout.element_positions_m().T
        wavenumber = 2 * np.pi / wavelength_m(frequency_hz)
        slopes = wavenumber * rays_m / np.linalg.norm(rays_m, axis=1, keepdims=True)
        slopes[:, 1] *= CLIMB_SHARE
        slopes = (slopes - slopes.mean(axis=2, keepdims=True)).reshape(-1, layout.size)
        _, sizes, shapes = np.linalg.svd(slopes / np.sqrt(SAMPLED_PLACES * layout.size), full_matrices=False)
        count = min(np.count_nonzero(sizes > LEAST_SHAPE_SHARE * sizes[0]), MOST_SHAPES)
        return cls(shapes[:count] * np.sqrt(layout.size), sizes[:count], wavenumber)


class Beam:
    """The elements' `weights`, (rows, columns), at the place where tracking began, and wherever they shift from there.

    Fields are in units of `amplitude`, which is what the panel adds with its best pattern. `coupling` is a fit's.
    """

    def __init__(
        self, layout: PanelLayout, moves: Moves, weights: Complex, coupling: FittedCoupling | None = None
    ) -> None:
        self.layout, self.moves = layout, moves
        self._coupling = np.array([coupling.in_column, coupling.in_row]) if coupling else None
        self._factors: Factors = state_factors(layout)
        best = strongest_states(0, weights.ravel(), self._factors)
        self.amplitude = float(abs(weights.ravel() @ self._factors[best]))
        self._weights = weights.ravel() / self.amplitude
        self._shapes = moves.shapes.astype(np.float32)

    @classmethod
    def between(cls, bench: BenchGeometry, layout: PanelLayout, moves: Moves) -> Self:
        """The beam of the straight path alone, at an unknown strength."""
        elements_m = layout.element_positions_m()
        lengths_m = sum(np.linalg.norm(elements_m - end_m, axis=1) for end_m in (bench.tx_m, bench.rx_m))
        return cls(layout, moves, np.exp(-1j * moves.wavenumber * lengths_m))

    def pattern(self, shift: Real, others: complex = 0) -> Pattern:
        """The strongest pattern for a receiver at `shift` that also gets the field `others`."""
        layout, weights = self.layout, self._weights * self._turns(shift)
        if self._coupling is None:
            states = strongest_states(others, weights, self._factors)
        else:
            grid = CoupledGrid.of(
                others, weights.reshape(layout.shape), self._factors, self._coupling, layout.tile_shape
            )
            states = grid.strongest_states(thorough=False)
        return states.reshape(layout.shape).astype(layout.dtype)

    def _turns(self, shifts: Real) -> NDArray[np.complex64]:
        """What multiplies each weight, (..., elements), for `shifts` of (..., shapes)."""
        return phasors(shifts.astype(np.float32) @ self._shapes)

    def _terms(self, pattern: Pattern) -> NDArray[np.complex64]:
        """What each element adds with no shift, (elements,)."""
        layout, shown = self.layout, self._factors[pattern.ravel().astype(np.intp)]
        if self._coupling is not None:
            by_neighbours = neighbour_terms(shown[None], layout.shape, layout.tile_shape, self._factors)
            shown = shown + self._coupling @ by_neighbours[:, 0]
        return (self._weights * shown).astype(np.complex64)

    def fields_and_slopes(self, pattern: Pattern, shifts: Real) -> tuple[Complex, Complex]:
        """The panel's field at each of `shifts`, and its derivative by each shape: (n,) and (n, shapes)."""
        terms = self._terms(pattern)
        sums = self._turns(shifts) @ np.vstack([terms, 1j * terms * self._shapes]).T
        return sums[:, 0], sums[:, 1:]
