"""A plain tone and a spectrum analyser for tests of devices, which share nothing with the product's own meter."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = str(Path(__file__).parents[1])
"""For `sys.path`, in a script that imports this module."""
LOBE = np.arange(-2, 3)


class Line(NamedTuple):
    power: float
    noise_power: float
    frequency_hz: float

    @property
    def detected(self):
        return self.power > 10 * self.noise_power


def tone(samples=4096):
    """At an eighth of the sample rate, and -6 dBFS."""
    return (0.5 * np.exp(2j * np.pi * np.arange(samples) / 8)).astype(np.complex64)


def read_tone(capture, near_hz=None):
    """The strongest line away from DC, or the strongest within eight bins of `near_hz`."""
    samples, rate_hz = len(capture.iq), capture.settings.sample_rate_hz
    window = np.hanning(samples + 1)[:-1]
    spectrum = np.abs(np.fft.fft(capture.iq * window)) ** 2 / (samples * (window @ window))
    spectrum[[-1, 0, 1]] = noise = np.median(spectrum) / np.log(2)
    bins = np.arange(samples) if near_hz is None else round(near_hz / rate_hz * samples) + np.arange(-8, 9)
    lobe = bins[np.argmax(spectrum[bins % samples])] + LOBE
    powers = spectrum[lobe % samples]
    centre = np.average(lobe, weights=powers + 1e-300) / samples
    return Line(float(powers.sum()), float(noise * len(LOBE)), float(((centre + 0.5) % 1 - 0.5) * rate_hz))
