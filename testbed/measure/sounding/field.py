"""The field that arrives at the panel, by tone: its features, and its power by angle and delay."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from testbed.measure.sounding.angle_spectrum import AngleSpectrum, fit_spectrum
from testbed.measure.sounding.aperture import FedAperture, angles_deg
from testbed.measure.sounding.features import Floats, angle_names, delay_spread, strong_taps

MAP_RANGE_DB = 30.0
"""A map reaches this far below the strongest wave. The window over the tones has sidelobes just under this."""

_LOOKS = 6  # principal components over the tones; further ones add little
_OVERSAMPLING = 4
_LATE_TAPS = 2.5  # beyond the window's main lobe
_NEAR_DEG, _WIDE_DEG = 12.0, 40.0  # in azimuth from the strongest wave: an urban cluster's width, and well beyond it
_STEEP_DEG = 10.0  # in elevation: rural echoes seldom get so far
_FAINTEST_SHARE = 1e-4
_FINEST_DEG = 0.3  # no spread reads less, so that a lone wave is no outlier on a log scale
_NOISE_PEAK = 3.0  # times the noise in a tap, which is a mean over all patterns


class ArrivingPower(msgspec.Struct, frozen=True):
    """The waves that explain a field, strongest first. Each array is (waves,)."""

    delay_ns: np.ndarray
    """From the strongest tap, in steps of half of one over the bandwidth."""
    azimuth_deg: np.ndarray
    """To the right of the panel's normal."""
    elevation_deg: np.ndarray
    power_db: np.ndarray
    """Relative to the strongest."""


@dataclass(frozen=True)
class Field:
    aperture: FedAperture
    readings: NDArray[np.complex128]
    """(pairs, tones), as gains between isotropic antennas."""
    error: float
    """The expected power of a reading's error at a tone."""

    @classmethod
    def from_channels(cls, aperture: FedAperture, channels: NDArray[np.complex128], errors: Floats) -> Self:
        """From the channels of `aperture.patterns()`, and the expected power of each one's error."""
        return cls(aperture, (channels[::2] - channels[1::2]) / 2, float(np.mean(errors)) / 2)

    def features(self) -> dict[str, float]:
        """By `angle_names`, whose meanings docs/reference/scenario.md gives. An echo is any wave but the strongest."""
        powers = self._spectrum.powers
        shares = powers / powers.sum()
        echoes = shares[:-1] + _FAINTEST_SHARE / len(shares)
        azimuths_deg, elevations_deg = angles_deg(self._spectrum.directions)
        aside_deg, above_deg = (np.abs(each[:-1] - each[-1]) for each in (azimuths_deg, elevations_deg))
        near = echoes * (aside_deg < _NEAR_DEG) + np.finfo(float).tiny
        delays_ns, profile = self._delays_ns, np.maximum(self._profile - self._tap_noise, 0)
        is_late = delays_ns > _LATE_TAPS * 1e9 / self.aperture.bandwidth_hz
        values = {
            "panel_pl": -10 * np.log10(powers.sum()),
            "panel_ds": delay_spread(delays_ns, strong_taps(profile)),
            "late": _share_db(profile[is_late].sum() / profile.sum()),
            "second": _share_db(self._share_beyond(1)),
            "third": _share_db(self._share_beyond(2)),
            "peak": _share_db(self._spectrum.peak_share) - _share_db(1 - self._spectrum.peak_share),
            "asa": _spread_deg(azimuths_deg, shares),
            "esa": _spread_deg(elevations_deg, shares),
            "echo_asa": _spread_deg(azimuths_deg[:-1], echoes),
            "echo_esa": _spread_deg(elevations_deg[:-1], echoes),
            "near_esa": np.hypot(np.average(above_deg, weights=near), _FINEST_DEG),
            "near": _share_db(near.sum()),
            "wide": _share_db(echoes[aside_deg > _WIDE_DEG].sum()),
            "steep": _share_db(echoes[above_deg > _STEEP_DEG].sum()),
        }
        return {name: float(values[stem]) for stem, name in angle_names(self.aperture.bandwidth_hz).items()}

    def arriving_power(self) -> ArrivingPower:
        """Each delay has a fit of its own, so that a faint echo is not lost beside the strongest wave."""
        lowest = max(self._profile.max() * 10 ** (-MAP_RANGE_DB / 10), _NOISE_PEAK * self._tap_noise)
        is_on_grid = np.arange(len(self._profile)) % (_OVERSAMPLING // 2) == 0
        waves = []
        for tap in np.flatnonzero(is_on_grid & (self._profile >= min(lowest, self._profile.max()))):
            spectrum = fit_spectrum(self.aperture, self._taps[:, [tap]], self._tap_noise)
            delays_ns = np.full(len(spectrum.powers), self._delays_ns[tap])
            waves.append([delays_ns, *angles_deg(spectrum.directions), spectrum.powers])
        *places, powers = np.hstack(waves)
        strongest = np.argsort(-powers)[: np.count_nonzero(powers >= powers.max() * 10 ** (-MAP_RANGE_DB / 10))]
        delays_ns, azimuths_deg, elevations_deg = np.array(places)[:, strongest]
        return ArrivingPower(delays_ns, azimuths_deg, elevations_deg, 10 * np.log10(powers[strongest] / powers.max()))

    @cached_property
    def _components(self) -> NDArray[np.complex128]:
        """(pairs, components): the readings' principal components over the tones. Their powers sum to a tone's."""
        vectors, values, _ = np.linalg.svd(self.readings, full_matrices=False)
        return vectors * values / np.sqrt(self.readings.shape[1])

    @cached_property
    def _spectrum(self) -> AngleSpectrum:
        return fit_spectrum(self.aperture, self._components[:, :_LOOKS], self.error)

    def _share_beyond(self, components: int) -> float:
        """The power that so many principal components leave, without the noise. Echoes at other delays make it."""
        pairs, tones = self.readings.shape
        powers = np.sum(np.abs(self._components) ** 2, axis=0)
        noise = self._tap_noise / np.sum(self._window**2) * (pairs - components) * (tones - components) / tones
        return max(powers[components:].sum() - noise, 0) / powers.sum()

    @cached_property
    def _window(self) -> Floats:
        window = np.hanning(self.readings.shape[1] + 2)[1:-1]
        return window / window.sum()

    @cached_property
    def _delays_ns(self) -> Floats:
        """A quarter of them lie before the strongest tap."""
        tones = self.readings.shape[1]
        taps = (np.arange(_OVERSAMPLING * tones) - _OVERSAMPLING * (tones // 4)) / _OVERSAMPLING
        return 1e9 * taps / self.aperture.bandwidth_hz

    @cached_property
    def _taps(self) -> NDArray[np.complex128]:
        """(pairs, delays)"""
        taps = fft.ifft(self.readings * self._window, len(self._delays_ns), norm="forward")
        strongest = np.vecdot(taps.T, taps.T).real.argmax()
        return np.roll(taps, np.abs(self._delays_ns).argmin() - strongest, axis=1)

    @cached_property
    def _profile(self) -> Floats:
        return np.mean(np.abs(self._taps) ** 2, axis=0)

    @cached_property
    def _tap_noise(self) -> float:
        """From the emptier delays. `error` would overstate it, since an error of phase stays at its wave's delay."""
        return float(np.quantile(self._profile, 0.25))


def _share_db(share: float) -> float:
    return float(10 * np.log10(max(share, 0) + _FAINTEST_SHARE))


def _spread_deg(angles_deg: Floats, powers: Floats) -> float:
    """Half of the sky does not wrap, so this is a plain rms spread."""
    return float(np.hypot(delay_spread(angles_deg, powers), _FINEST_DEG))
