"""The panel as an antenna array: the patterns that sample the field on it, and what a plane wave would read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from calibration.measure.channel.comb import usual_tones
from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern, wavelength_m
from firmware_interface.samples import phasors
from firmware_interface.tiles import Position
from testbed.measure.sounding.features import Floats

Readings = NDArray[np.complexfloating]

FEWEST_ELEMENTS, MOST_ELEMENTS = 8, 1024
MOST_DIRECTIONS = 5000
FEWEST_PAIRS, MOST_PAIRS = 20, 48
PAIRS_TIMES_BANDWIDTH_HZ = 320e6
"""USB sets the pace, so a narrower band measures more patterns in the same time."""
FEWEST_TONES = 24
"""Some delays are then empty, and show the noise."""
USUAL_SWING_DB = -4.0
"""Half the difference of two states' reflections, unless the layout states them. OpenSourceRIS has -3 to -5 dB."""

_GRID_BEAMWIDTHS = 0.4
_WATCHED_ELEVATION_DEG = 20.0
"""The patterns gather power from a band about the horizon with this rms width, where most of it arrives."""


@dataclass(frozen=True)
class FedAperture:
    """A panel whose feed, the receiver's antenna, is at `feed_m`. Directions are unit vectors (right, up, out).

    A reading is half the difference between the channels of a pattern and of its inverse. That keeps what each element
    adds, and cancels the leak past the panel, its static reflection and the coupling between any two elements.
    """

    layout: PanelLayout
    frequency_hz: float
    feed_m: Position
    bandwidth_hz: float

    def __post_init__(self) -> None:
        if not FEWEST_ELEMENTS <= self.layout.size <= MOST_ELEMENTS:
            raise InputError(
                f"angles are measured with panels of {FEWEST_ELEMENTS} to {MOST_ELEMENTS} elements, and this one has "
                f"{self.layout.size}: sound without angles, or with some of the tiles in a rig file of their own"
            )
        if len(self.directions) > MOST_DIRECTIONS:
            width_m, height_m = self.layout.aperture_m()
            raise InputError(
                f"a surface of {width_m:.2f} x {height_m:.2f} m has too many beams at {self.frequency_hz / 1e9:g} GHz "
                "to measure angles with a few patterns: use neighbouring tiles, in a rig file of their own"
            )
        if not self.feed_gains(self.feed_m).any():
            raise InputError(
                f"the receiver's antenna at {list(self.feed_m)} is behind the panel, so it cannot be its feed: give "
                "[right, up, out] in metres, with out above 0"
            )

    @property
    def tones(self) -> int:
        return max(usual_tones(self.bandwidth_hz), FEWEST_TONES)

    @cached_property
    def positions_m(self) -> Floats:
        return self.layout.element_positions_m()

    @cached_property
    def normals(self) -> Floats:
        return self.layout.element_normals()

    @cached_property
    def grid_steps(self) -> Floats:
        """In the right and up components of a direction."""
        return _GRID_BEAMWIDTHS * wavelength_m(self.frequency_hz) / np.array(self.layout.aperture_m())

    @cached_property
    def reaches(self) -> Floats:
        """The largest right and up components that the panel can tell from smaller ones."""
        pitches_m = np.array([self.layout.pitch_x_m, self.layout.pitch_y_m])
        has_extent = np.ptp(self.positions_m[:, :2], axis=0) > 0
        return has_extent * np.minimum(wavelength_m(self.frequency_hz) / (2 * pitches_m), 1)

    @cached_property
    def directions(self) -> Floats:
        """(directions, 3): a grid over the half of the sky that the panel sees."""
        counts = self.reaches // self.grid_steps
        axes = [step * np.arange(-count, count + 1) for step, count in zip(self.grid_steps, counts, strict=True)]
        components = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        return directions_of(components[np.linalg.norm(components, axis=1) < 1])

    @cached_property
    def signs(self) -> Floats:
        """(pairs, elements), each -1 or 1. Each row is a 1-bit hologram of random waves near the horizon."""
        pairs = int(np.clip(PAIRS_TIMES_BANDWIDTH_HZ / self.bandwidth_hz, FEWEST_PAIRS, MOST_PAIRS))
        rng, (_, elevations_deg) = np.random.default_rng(0), angles_deg(self.directions)
        waves = rng.standard_normal((pairs, len(self.directions), 2)) @ np.array([1, 1j])
        waves *= np.exp(-((elevations_deg / _WATCHED_ELEVATION_DEG) ** 2) / 4)
        at_feed = waves @ self.grid_waves.T * self.feed_gains(self.feed_m)
        return np.where(at_feed.real > 0, 1.0, -1.0)

    def patterns(self) -> Pattern:
        """(2 * pairs, rows, columns): each row of `signs`, and then its inverse."""
        low, high = self._states
        states = np.where(np.stack([self.signs, -self.signs], axis=1) > 0, high, low)
        return states.astype(self.layout.dtype).reshape(-1, *self.layout.shape)

    def feed_gains(self, feed_m: Position | Floats) -> NDArray[np.complex128]:
        """(elements,): what each adds to a reading at an isotropic antenna there, for a field of 1 on it."""
        carrier_m, rays_m = wavelength_m(self.frequency_hz), feed_m - self.positions_m
        lengths_m = np.linalg.norm(rays_m, axis=1)
        slants = np.sqrt(np.maximum(np.vecdot(rays_m, self.normals), 0) / lengths_m)
        element_m2 = self.layout.pitch_x_m * self.layout.pitch_y_m
        return self._swing * element_m2 * slants * np.exp(-2j * np.pi * lengths_m / carrier_m) / (carrier_m * lengths_m)

    def readings_of(self, directions: Floats) -> Readings:
        """(pairs, directions), for waves of unit power through the panel."""
        return self._weights @ self.plane_waves(directions)

    @cached_property
    def grid_waves(self) -> Readings:
        return self.plane_waves(self.directions)

    @cached_property
    def grid_readings(self) -> Readings:
        return self._weights @ self.grid_waves

    @cached_property
    def _weights(self) -> Readings:
        return (self.signs * self.feed_gains(self.feed_m)).astype(np.complex64)

    def plane_waves(self, directions: Floats) -> Readings:
        """(elements, directions). A turned tile is dark where a wave comes from behind it."""
        radians = 2 * np.pi / wavelength_m(self.frequency_hz) * self.positions_m @ directions.T
        return phasors(radians) * (self.normals @ directions.T >= 0)

    @cached_property
    def _states(self) -> tuple[int, int]:
        """The two whose reflections differ most."""
        reflections = self.layout.state_reflections()
        low, high = divmod(int(np.abs(reflections[:, None] - reflections).round(9).argmax()), self.layout.states)
        return low, high

    @cached_property
    def _swing(self) -> float:
        low, high = self.layout.state_reflections()[list(self._states)]
        return abs(high - low) / 2 * (1 if self.layout.reflections else 10 ** (USUAL_SWING_DB / 20))


def directions_of(components: Floats) -> Floats:
    """Unit vectors (n, 3) in front of the panel, from their right and up components (n, 2)."""
    return np.column_stack([components, np.sqrt(np.maximum(1 - np.vecdot(components, components), 0))])


def angles_deg(directions: Floats) -> tuple[Floats, Floats]:
    """Azimuths to the right of the panel's normal, and elevations above it."""
    right, up, out = directions.T
    return np.degrees(np.arctan2(right, out)), np.degrees(np.arctan2(up, np.hypot(right, out)))
