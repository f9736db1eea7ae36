"""Spectra of a capture, and which stretches of it someone else's bursts have spoilt."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from firmware_interface.samples import IQ

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

BLOCK = 256
"""Short enough to fit between Wi-Fi packets, and long enough to keep a carrier 80 dB down 3/64 of the band away."""
HOP = BLOCK // 2
BURST_RISE_DB = 2.6
"""A block whose mean level is this far over the quietest blocks' holds a burst. Noise alone moves it by 0.4 dB rms."""


@lru_cache(maxsize=16)
def hann(samples: int) -> Floats:
    return np.hanning(samples + 1)[:-1].astype(np.float32)


def power_spectrum(iq: IQ, window: Floats | None = None) -> Floats:
    """Power per bin along the last axis, relative to full scale and in FFT order. The bins sum to the mean power."""
    window = hann(iq.shape[-1]) if window is None else window
    return np.abs(scipy.fft.fft(iq * window, overwrite_x=True)) ** 2 / (len(window) * (window @ window))


def noise_per_bin(spectrum: Floats) -> float:
    """The mean noise in a single spectrum. The median ignores lines, and is ln 2 of the mean of exponential bins."""
    middle = len(spectrum) // 2
    return float(np.partition(spectrum, middle)[middle] / np.log(2))


def shifted_down(iq: IQ, cycles_per_sample: float) -> IQ:
    """`iq` with the line at this frequency moved to zero."""
    # Sample 64a + b turns by the product of two phasors, which spares nearly all of the exponentials.
    radians = -2j * np.pi * cycles_per_sample
    coarse, fine = np.exp(radians * np.arange(0, len(iq), 64)), np.exp(radians * np.arange(64))
    return iq * np.outer(coarse.astype(np.complex64), fine.astype(np.complex64)).ravel()[: len(iq)]


@dataclass(frozen=True)
class CaptureBlocks:
    """A capture of a steady signal, cut into blocks that overlap by half."""

    iq: IQ
    spectra: Floats
    """(blocks, BLOCK)."""
    clean: Mask
    """False where a burst lies. If one burst fills the whole capture, nothing shows it."""

    @classmethod
    def of(cls, iq: IQ) -> "CaptureBlocks":
        spectra = power_spectrum(sliding_window_view(iq, BLOCK)[::HOP])
        # A mean of decibels hardly feels a line, however strong. The floor keeps rounding errors from counting.
        levels_db = 10 * np.log10(spectra + (1e-9 * spectra.max() + 1e-30)).mean(axis=1)
        quiet_db = np.sort(levels_db)[(len(levels_db) - 1) // 10]
        return cls(iq, spectra, levels_db < quiet_db + BURST_RISE_DB)

    def mean_spectrum(self) -> Floats:
        return self.spectra[self.clean].mean(axis=0)

    def gate(self) -> Floats:
        """A weight for each sample: 1 away from bursts, falling to 0 in them so gently that lines stay narrow."""
        gate = np.ones(len(self.iq), np.float32)
        if not self.clean.all():
            edged = np.concatenate([self.clean[:1], self.clean, self.clean[-1:], self.clean[-1:]])
            rising, falling = hann(BLOCK).reshape(2, HOP)
            gate[:] = (np.outer(edged[:-1], falling) + np.outer(edged[1:], rising)).ravel()[: len(gate)]
        return gate

    def phasors(self, cycles_per_sample: float) -> IQ:
        """The complex amplitude in each block of the line near this frequency."""
        return sliding_window_view(shifted_down(self.iq, cycles_per_sample), BLOCK)[::HOP] @ hann(BLOCK) / HOP

    def centres(self) -> NDArray[np.int_]:
        """The sample in the middle of each block."""
        return HOP * np.arange(1, len(self.clean) + 1)
