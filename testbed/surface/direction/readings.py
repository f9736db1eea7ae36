"""Patterns with their channels, and the linear algebra that every fit to them shares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from calibration.channel_fit.aperture import cached_parts
from calibration.channel_fit.states import pattern_factors, state_factors
from calibration.estimates import Complex, Real
from firmware_interface.layout import PanelLayout, Pattern
from testbed.surface.direction.wavefronts import Wavefronts

COUPLING_RMS = 0.1
"""What is expected of the coefficient of two neighbours' (a - b)**2, for factors a and b at an rms of 1."""
STATE_ERROR_RMS = 0.15
"""How far a state of a panel with more than two may be from its stated reflection."""
TILE_ERROR_M = 0.001
"""How far a tile may stand before or behind its stated place, as a standard deviation."""
UNMODELLED_SHARE = 0.1
"""The share of the echoes' power that is not linear in the elements, since they are coupled too."""
DELAY_OVERSAMPLING = 32
"""The main path's delay is found to this fraction of what the band resolves."""


@dataclass(frozen=True, eq=False)
class ChannelSet:
    """One set of a `ChannelMeter`: `channels` is (patterns, tones), and `errors` the expected power of each's error."""

    layout: PanelLayout
    offsets_hz: Real
    patterns: Pattern
    channels: Complex
    errors: Real

    @classmethod
    def empty(cls, layout: PanelLayout, offsets_hz: Real) -> Self:
        patterns = np.zeros((0, *layout.shape), layout.dtype)
        return cls(layout, offsets_hz, patterns, np.zeros((0, len(offsets_hz)), complex), np.zeros(0))

    def __len__(self) -> int:
        return len(self.patterns)

    def extended(self, patterns: Pattern, channels: Complex, errors: Real) -> "ChannelSet":
        return replace(
            self,
            patterns=np.concatenate([self.patterns, patterns]),
            channels=np.concatenate([self.channels, channels]),
            errors=np.concatenate([self.errors, errors]),
        )

    @cached_property
    def factors(self) -> Complex:
        """Each state's factor, (patterns, elements), scaled so that a wavefront gives a random pattern a power of 1."""
        return pattern_factors(self.patterns, state_factors(self.layout)) / np.sqrt(self.layout.size) + 0j

    @cached_property
    def delay_s(self) -> float:
        """The delay at which the patterns differ most. The set's zero may be that of a path which misses the panel."""
        count = DELAY_OVERSAMPLING * len(self.offsets_hz)
        varying = self.channels - self.channels.mean(axis=0)
        powers = (np.abs(np.fft.ifft(varying, count, axis=1)) ** 2).sum(axis=0)
        return float(np.fft.fftfreq(count, self.offsets_hz[1] - self.offsets_hz[0])[powers.argmax()])

    @cached_property
    def gains(self) -> Complex:
        """Each pattern's channel at `delay_s`, without the echoes that the band can tell from it."""
        return (self.channels * np.exp(2j * np.pi * self.offsets_hz * self.delay_s)).mean(axis=1)

    @cached_property
    def scattered(self) -> Complex:
        """The covariance of the gains under unit power from all directions, or under elements that each differ."""
        return self.factors @ self.factors.conj().T + UNMODELLED_SHARE * np.eye(len(self))

    def signatures(self, waves: Wavefronts, places: Real) -> Complex:
        """The gains that a path to each place would give, (patterns, places)."""
        factors = self.factors.astype(np.complex64)
        parts = cached_parts(len(places), self.layout.size)
        return np.hstack([factors @ waves.roughly_at(places[part]).T for part in parts])

    def panel_faults(self, waves: Wavefronts, wavefront: Complex) -> Complex:
        """What coupling, wrong states and misplaced tiles add to a path, (patterns, faults), at their usual sizes."""
        layout = self.layout
        factors, lit = self.factors.reshape(-1, *layout.shape), wavefront.reshape(layout.shape)
        in_columns, in_rows, by_tile = np.zeros(len(self), complex), np.zeros(len(self), complex), []
        for rows, columns in layout.tile_blocks():
            own, own_lit = factors[:, rows, columns], lit[rows, columns]
            in_columns += np.tensordot(np.diff(own, axis=1) ** 2, own_lit[1:] + own_lit[:-1]) / 2
            in_rows += np.tensordot(np.diff(own, axis=2) ** 2, own_lit[:, 1:] + own_lit[:, :-1]) / 2
            by_tile.append(np.tensordot(own, own_lit))
        faults = [COUPLING_RMS * np.sqrt(layout.size) * coupled for coupled in (in_columns, in_rows)]
        if layout.states > 2:
            by_state = [np.tensordot(self.patterns == state, lit) for state in range(layout.states)]
            faults += [STATE_ERROR_RMS / np.sqrt(layout.size) * part for part in by_state]
        if len(by_tile) > 1:
            # A path meets the error twice. It is all in the phase, which gets only half of a complex error's power.
            faults += [2 * np.sqrt(2) * waves.wavenumber * TILE_ERROR_M * part for part in by_tile]
        return np.column_stack(faults)


def whitener(covariance: Complex) -> Complex:
    """The matrix that makes errors of this covariance independent, at a power of 1."""
    return linalg.solve_triangular(np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True)


def without(columns: Complex, whiten: Complex) -> Complex:
    """A whitener that also takes out whatever `columns`, (patterns, count), can explain."""
    basis = linalg.orth(whiten @ columns)
    return whiten - basis @ (basis.conj().T @ whiten)


def as_real(values: Complex) -> Real:
    """The real parts above the imaginary ones."""
    return np.concatenate([values.real, values.imag])
