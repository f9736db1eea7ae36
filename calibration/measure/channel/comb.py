"""The signal: a comb of equal tones with a nearly constant envelope."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from firmware_interface.settings import Range

Floats = NDArray[np.float64]
Response = NDArray[np.complex128]
"""A complex gain for each tone."""

BANDWIDTH_HZ = Range(1e6, 40e6)
RATE_PER_BANDWIDTH = 1.5
"""The tones then stay within the third of the sample rate, either side, that a radio's filters pass flat."""
COMB_RMS = 0.5
FEWEST_TONES, MOST_TONES = 8, 1024
USUAL_SPACING_HZ = 312.5e3
"""Echoes up to 3.2 µs apart can be told from each other."""
LEAST_SPACING_HZ = 39e3
"""A block then lasts 77 µs, which is about as long as a switch."""

_BINS_PER_TONE = 3
_OVERSAMPLING = 4
_FLATTENING_ROUNDS = 200


@dataclass(frozen=True)
class Comb:
    """Tones lie on every third bin of a block's spectrum, one bin above the multiples of three.

    So the images of IQ imbalance fall on the bins between, and DC and LO leakage on bin 0. The other multiples of
    three hold only noise and other signals.
    """

    tones: int

    @property
    def block_samples(self) -> int:
        return round(_BINS_PER_TONE * RATE_PER_BANDWIDTH * self.tones)

    @property
    def bins(self) -> NDArray[np.int_]:
        return _BINS_PER_TONE * (np.arange(self.tones) - self.tones // 2) + 1

    @property
    def empty_bins(self) -> NDArray[np.int_]:
        return self.bins[self.bins != 1] - 1

    @property
    def frequencies(self) -> Floats:
        """In cycles a sample."""
        return self.bins / self.block_samples

    @property
    def spectrum(self) -> Response:
        """The complex amplitude of each tone."""
        return COMB_RMS / np.sqrt(self.tones) * _flat_envelope_phasors(self.tones)

    def waveform(self) -> IQ:
        """One block."""
        spectrum = np.zeros(self.block_samples, complex)
        spectrum[self.bins] = self.spectrum
        return scipy.fft.ifft(spectrum, norm="forward").astype(np.complex64)


def usual_tones(bandwidth_hz: float) -> int:
    return max(2 * round(bandwidth_hz / USUAL_SPACING_HZ / 2), FEWEST_TONES)


@lru_cache(maxsize=8)
def _flat_envelope_phasors(tones: int) -> Response:
    """A chirp's phases, refined by making the envelope and the tones' magnitudes constant in turn."""
    phasors = np.exp(1j * np.pi * np.arange(tones) ** 2 / tones)
    for _ in range(_FLATTENING_ROUNDS):
        envelope = np.exp(1j * np.angle(scipy.fft.ifft(phasors, _OVERSAMPLING * tones)))
        phasors = np.exp(1j * np.angle(scipy.fft.fft(envelope)[:tones]))
    return phasors
