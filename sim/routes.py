"""The form that every channel takes: paths with a delay, some of whose gains are a sum over the panel's elements."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sim.coupling import Gains, TrueCoupling
from sim.kernels import f32, kernel, unit_phasor
from sim.settling import Elements

Seconds = NDArray[np.float64]

TAP_ERROR = 1e-3
"""Of the taps that stand for a path by the panel, at the band's edge and relative to what its elements add."""
MOST_TAPS = 64
RESONANCE_DELAY_S = 2e-9
"""Covers the group delay of an element's reflection. That of the OpenSourceRIS panel peaks at 1.5 ns."""


class ToneChannel(NamedTuple):
    """The channel at one frequency: `past_panel` plus each element's `incident` times its coupled reflection."""

    past_panel: complex
    incident: Gains
    """(elements,)"""
    reflections: Gains
    """(states, elements)"""


class _Band(NamedTuple):
    """The panel at a few frequencies, and the taps that have the same response there."""

    ways: Gains
    """(frequencies, ways, elements)"""
    reflections: Gains
    """(frequencies, states, elements)"""
    tap_delays_s: Seconds
    """(taps * ways * tiles,)"""
    to_taps: Gains
    """(taps, frequencies)"""


@dataclass(frozen=True, eq=False)
class PanelWays:
    """The ways by the panel, at one carrier. Each of them is one path for each tile."""

    gains: Gains
    """(ways, elements), for a reflection of 1."""
    delays_s: Seconds
    """(ways, tiles), by each tile's centre."""
    tile_of: NDArray[np.int64]
    """(elements,)"""
    reflections: Callable[[float], Gains]
    """(states, elements), at an offset from the carrier."""
    coupling: TrueCoupling | None = None
    element_delays_s: Callable[[], Seconds] | None = None
    """(ways, elements). With None, elements have their tile's delay and the carrier's reflection across the band."""
    _bands: dict[float, _Band] = field(default_factory=dict)

    def at(self, offset_hz: float) -> tuple[Gains, Gains]:
        """The gains and the reflections for one tone, delays included."""
        if not offset_hz:
            return self.gains, self.reflections(0.0)
        if self.element_delays_s is None:
            return self.gains * _turned(self.delays_s, offset_hz)[:, self.tile_of], self.reflections(0.0)
        return self.gains * _turned(self.element_delays_s(), offset_hz), self.reflections(offset_hz)

    def taps(self, elements: Elements, bandwidth_hz: float) -> tuple[Seconds, Gains]:
        """Delays, flattened, and gains (taps, ways, tiles). With no bandwidth, a path is one tap."""
        if bandwidth_hz not in self._bands:
            self._bands.clear()
            self._bands[bandwidth_hz] = self._band(bandwidth_hz)
        band = self._bands[bandwidth_hz]
        reflections = elements.pick(band.reflections)
        if self.coupling:
            reflections = self.coupling.applied(reflections)
        taps = np.zeros((len(band.to_taps), *self.delays_s.shape), np.complex128)
        _add_taps(band.ways, reflections, self.tile_of, band.to_taps, taps)
        return band.tap_delays_s, taps

    def _band(self, bandwidth_hz: float) -> _Band:
        """A path's elements lag its centre by little, so its response is smooth and Chebyshev's points fix it."""
        if self.element_delays_s is None or not bandwidth_hz:
            return _Band(self.gains[None], self.reflections(0.0)[None], self.delays_s.ravel(), np.ones((1, 1), complex))
        lags_s = self.element_delays_s() - self.delays_s[:, self.tile_of]
        reach_s = np.abs(lags_s).max() + RESONANCE_DELAY_S
        count = _taps_needed(np.pi * bandwidth_hz * reach_s)
        points = np.cos(np.pi * (np.arange(count) + 0.5) / count)
        offsets_hz, tap_lags_s = points * bandwidth_hz / 2, points * reach_s
        ways = np.empty((count, *self.gains.shape), np.complex128)
        _turn_to_offsets(self.gains, lags_s, offsets_hz, ways)
        return _Band(
            ways,
            np.array([self.reflections(offset_hz) for offset_hz in offsets_hz]),
            (tap_lags_s[:, None, None] + self.delays_s).ravel(),
            np.linalg.pinv(_turned(tap_lags_s, offsets_hz[:, None]), rcond=1e-6).astype(np.complex128),
        )


@dataclass(frozen=True, eq=False)
class Routes:
    """Amplitude gains from the transmitting antenna's port to the receiving one's, at one carrier."""

    past_delays_s: Seconds
    past_gains: Gains
    """Of the paths that do not meet the panel, carrier phase included."""
    panel: PanelWays | None = None
    shading: Gains | None = None
    """(ways,): what people in the room leave of each way by the panel."""

    @classmethod
    def without_panel(cls, delays_s: ArrayLike, gains: ArrayLike) -> Self:
        return cls(np.asarray(delays_s, float), np.asarray(gains, complex))

    def taps(self, elements: Elements, bandwidth_hz: float = 0.0) -> tuple[Seconds, Gains]:
        """Delays and gains that have the channel's response within the band. Those by the panel come first."""
        if self.panel is None:
            return self.past_delays_s.copy(), self.past_gains.copy()
        delays_s, gains = self.panel.taps(elements, bandwidth_hz)
        if self.shading is not None:
            gains *= self.shading[:, None]
        return np.concatenate([delays_s, self.past_delays_s]), np.concatenate([gains.ravel(), self.past_gains])

    def tone(self, offset_hz: float = 0.0) -> ToneChannel:
        past_panel = complex(np.sum(self.past_gains * _turned(self.past_delays_s, offset_hz)))
        if self.panel is None:
            return ToneChannel(past_panel, np.zeros(0, complex), np.zeros((1, 0), complex))
        ways, reflections = self.panel.at(offset_hz)
        if self.shading is not None:
            ways = ways * self.shading[:, None]
        return ToneChannel(past_panel, ways.sum(axis=0), reflections)


def _turned(delays_s: Seconds, offset_hz: float | NDArray[np.float64]) -> Gains:
    return np.exp(-2j * np.pi * offset_hz * delays_s)


def _taps_needed(largest_phase: float) -> int:
    """By the bound on the error of interpolating exp(jx) at Chebyshev's points."""
    counts = range(2, MOST_TAPS)
    return next((n for n in counts if 2 * (largest_phase / 2) ** n / math.factorial(n) < TAP_ERROR), MOST_TAPS)


@kernel
def _turn_to_offsets(gains: Gains, lags_s: Seconds, offsets_hz: NDArray[np.float64], turned: Gains) -> None:
    """Fill `turned`, (offsets, ways, elements). numpy's exponential takes ten times as long."""
    for k in range(len(offsets_hz)):
        for way in range(gains.shape[0]):
            for element in range(gains.shape[1]):
                cosine, sine = unit_phasor(f32(offsets_hz[k] * lags_s[way, element]))
                turned[k, way, element] = gains[way, element] * complex(cosine, -sine)


@kernel
def _add_taps(ways: Gains, reflections: Gains, tile_of: NDArray[np.int64], to_taps: Gains, taps: Gains) -> None:
    """Add to `taps`, (taps, ways, tiles). A BLAS product would round differently with each number of threads."""
    frequencies, way_count, elements = ways.shape
    tiles = taps.shape[2]
    by_tile = np.empty(tiles, np.complex128)
    for k in range(frequencies):
        for way in range(way_count):
            for each in range(tiles):
                by_tile[each] = 0
            total, tile = 0j, tile_of[0]
            for element in range(elements):
                if tile_of[element] != tile:
                    by_tile[tile] += total
                    total, tile = 0j, tile_of[element]
                total += ways[k, way, element] * reflections[k, element]
            by_tile[tile] += total
            for tap in range(len(to_taps)):
                for each in range(tiles):
                    taps[tap, way, each] += to_taps[tap, k] * by_tile[each]
