"""A capture of the comb as a spectrum for each block, without other signals' carriers and bursts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.special
from numpy.typing import NDArray

from calibration.measure.channel.comb import Comb, Floats
from firmware_interface.samples import IQ, Capture

NOTCH_BINS = 0.03
"""Half the width of what is cut out around another signal's carrier: 3 kHz with the usual tones."""
JAMMED_BINS = 2 * NOTCH_BINS
"""A tone this near such a carrier cannot be read."""
HARMLESS_NOISE_SHARE = 4e-3
"""The radios' own phase noise may put this share of a tone's power between the tones."""
NEAR_FULL_SCALE = 0.7
"""A block that peaks above this may be the one that clipped. It leaves room for a profile's corrections."""

_QUIET_SHARE = 0.1
"""This share of the blocks is taken to be free of bursts."""
_FALSE_BURST_CHANCE = 1e-4
_OWN_CLIPPING_SNR = 4.0
_FEWEST_CLIPPED_BLOCKS = 16
_BLOCK_SAMPLES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class CombBlocks:
    gains: NDArray[np.complex64]
    """(blocks, tones): received over sent. Spoiled blocks and jammed tones hold 0."""
    noise: Floats
    """(blocks,): the noise power in each gain."""
    is_clean: NDArray[np.bool_]
    block_s: float
    offsets_hz: Floats
    clips: bool
    """The receiver's gain is too high for the steady signal, and not only for bursts."""

    @classmethod
    def of(cls, capture: Capture, comb: Comb, carriers: Sequence[float]) -> "CombBlocks":
        """`carriers` are other signals' steady lines, in cycles a sample."""
        length, rate_hz = comb.block_samples, capture.settings.sample_rate_hz
        samples = len(capture.iq) // length * length
        iq = _without_carriers(capture.iq, carriers, NOTCH_BINS / length) if carriers else capture.iq
        gains, noise = _read_bins(iq[:samples].reshape(-1, length), comb)
        gains[:, jammed_tones(comb, carriers)] = 0
        powers = mean_power(gains)
        is_clean = noise <= _usual_noise_limit(noise, len(comb.empty_bins)) + HARMLESS_NOISE_SHARE * powers
        clips = False
        if capture.clipped:
            peaks = np.abs(capture.iq[:samples].view(np.float32).reshape(-1, 2 * length)).max(axis=1)
            is_clipped = peaks > NEAR_FULL_SCALE
            by_the_comb = np.count_nonzero(is_clipped & (powers > _OWN_CLIPPING_SNR * noise))
            clips = bool(by_the_comb >= _FEWEST_CLIPPED_BLOCKS or is_clipped.mean() > 1 - _QUIET_SHARE)
            is_clean &= ~is_clipped
        gains[~is_clean] = 0
        return cls(gains, noise, is_clean, length / rate_hz, comb.frequencies * rate_hz, clips)

    def count_in(self, duration_s: float) -> int:
        """The blocks that last about so long, and at least one."""
        return max(round(duration_s / self.block_s), 1)

    def clean_between(self, first: int, stop: int) -> NDArray[np.int_]:
        first = max(first, 0)
        return first + np.flatnonzero(self.is_clean[first:stop])


def mean_power(gains: NDArray[np.complex64]) -> Floats:
    """The mean of the squared magnitudes over the last axis."""
    return np.vecdot(gains, gains).real.astype(float) / gains.shape[-1]


def jammed_tones(comb: Comb, carriers: Sequence[float]) -> NDArray[np.bool_]:
    distances_bins = np.abs(comb.bins[:, None] - comb.block_samples * np.array(carriers, float))
    return np.any(distances_bins < JAMMED_BINS, axis=1)


def _read_bins(blocks: IQ, comb: Comb) -> tuple[NDArray[np.complex64], Floats]:
    gains, noise = np.empty((len(blocks), comb.tones), np.complex64), np.empty(len(blocks))
    bins, empty_bins, at_once = comb.bins, comb.empty_bins, max(_BLOCK_SAMPLES_AT_ONCE // comb.block_samples, 1)
    for first in range(0, len(blocks), at_once):  # in pieces that stay in the processor's cache
        spectra = scipy.fft.fft(blocks[first : first + at_once])
        gains[first : first + at_once] = spectra.take(bins, axis=1)
        noise[first : first + at_once] = mean_power(spectra.take(empty_bins, axis=1))
    per_sent = 1 / (comb.block_samples * comb.spectrum)
    gains *= per_sent.astype(np.complex64)
    return gains, noise * abs(per_sent[0]) ** 2 + 1e-30


def _usual_noise_limit(noise: Floats, bins: int) -> float:
    """The mean power of `bins` bins of noise has a gamma distribution, whose scale the quietest blocks give."""
    quiet, highest = scipy.special.gammaincinv(bins, [_QUIET_SHARE, 1 - _FALSE_BURST_CHANCE])
    return float(np.quantile(noise, _QUIET_SHARE) * highest / quiet)


def _without_carriers(iq: IQ, carriers: Sequence[float], half_width: float) -> IQ:
    size = scipy.fft.next_fast_len(len(iq))
    spectrum = scipy.fft.fft(iq, size)
    reach = int(np.ceil(half_width * size))
    for frequency in carriers:
        spectrum[(round(frequency * size) + np.arange(-reach, reach + 1)) % size] = 0
    return scipy.fft.ifft(spectrum, overwrite_x=True)[: len(iq)]
