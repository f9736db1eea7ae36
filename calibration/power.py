"""Received power from a tone. Free-running radios share no phase, so power is all that one capture can give."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from firmware_interface.contract import Receiver
from firmware_interface.errors import DeviceError, InputError, MeasurementError
from firmware_interface.samples import IQ, Capture

TONE_AMPLITUDE = 0.5
TONE_CYCLES_PER_SAMPLE = 1 / 8
"""Away from the receiver's DC notch and the transmitter's LO leakage."""
MIN_SAMPLES = 256
LOBE_BINS = 2
"""Half the width of the Hann window's main lobe."""
DETECTION_RATIO = 10.0
"""The strongest peak of noise alone stays near half of this."""
CAPTURE_ATTEMPTS = 3


@dataclass(frozen=True)
class ToneReading:
    power: float
    """Relative to full scale, the noise under the tone included, so it is never negative."""
    noise_power: float
    """The part of `power` that noise alone would give."""
    frequency_hz: float
    """Relative to the receiver's carrier."""
    clipped: bool

    @property
    def detected(self) -> bool:
        return self.power > DETECTION_RATIO * self.noise_power


def tone(samples: int = 4096) -> IQ:
    """A tone at an eighth of the sample rate. It repeats without a seam when `samples` is a multiple of 8."""
    return (TONE_AMPLITUDE * np.exp(2j * np.pi * TONE_CYCLES_PER_SAMPLE * np.arange(samples))).astype(np.complex64)


@cache
def _window(samples: int) -> NDArray[np.float32]:
    """Hann, scaled so that the spectrum's bins sum to the mean power."""
    window = np.hanning(samples + 1)[:-1]
    return (window / np.sqrt(samples * np.sum(window**2))).astype(np.float32)


def power_spectrum(iq: IQ) -> NDArray[np.float32]:
    """Power per bin relative to full scale, in FFT order."""
    return np.abs(scipy.fft.fft(iq * _window(len(iq)))) ** 2


def read_tone(capture: Capture, near_hz: float | None = None) -> ToneReading:
    """Measure the strongest tone away from DC or, so that a null does not read as a noise peak, that at `near_hz`."""
    samples, sample_rate_hz = len(capture.iq), capture.settings.sample_rate_hz
    if samples < MIN_SAMPLES:
        raise InputError(f"a power reading needs at least {MIN_SAMPLES} samples, not {samples}")
    spectrum = power_spectrum(capture.iq)
    lobe = np.arange(-LOBE_BINS, LOBE_BINS + 1)
    # The median ignores tones, and is ln 2 of the mean of exponential bins.
    noise_power = float(np.partition(spectrum, samples // 2)[samples // 2]) / np.log(2) * len(lobe)
    spectrum[[-1, 0, 1]] = noise_power / len(lobe)  # all that the window leaves of DC
    peak = int(np.argmax(spectrum))
    # A clear tone is trusted over `near_hz` only close to it, where drift can have moved it.
    if near_hz is not None:
        expected = round(near_hz / sample_rate_hz * samples)
        nearby = expected + np.arange(-4 * LOBE_BINS, 4 * LOBE_BINS + 1)
        peak = int(nearby[np.argmax(spectrum[nearby % samples])])
        if spectrum[(peak + lobe) % samples].sum() < DETECTION_RATIO * noise_power:
            peak = expected
    powers = spectrum[(peak + lobe) % samples].astype(float)
    centre = peak + (powers @ lobe / powers.sum() if powers.any() else 0.0)
    frequency_hz = ((centre / samples + 0.5) % 1 - 0.5) * sample_rate_hz
    return ToneReading(float(powers.sum()), float(noise_power), float(frequency_hz), capture.clipped)


def gapless_capture(rx: Receiver, samples: int) -> Capture:
    """Capture again when samples were dropped: that is the host's failure, and says nothing of the link."""
    for _ in range(CAPTURE_ATTEMPTS):
        if not (capture := rx.capture(samples)).overflowed:
            return capture
    raise DeviceError(f"{rx.name} keeps losing samples: lower sample_rate_hz, or free the host and its USB")


def peak_dbfs(capture: Capture) -> float:
    """The largest I or Q value."""
    return float(20 * np.log10(max(np.abs(capture.iq.view(np.float32)).max(), 2.0**-12)))


def fit_gain(rx: Receiver, headroom_db: float, samples: int = 4096) -> float:
    """Lower the receiver's gain until what it hears now peaks `headroom_db` below full scale. Returns the gain."""
    gains_db = rx.ranges().gain_db
    while True:
        capture = rx.capture(samples)
        gain_db, excess_db = capture.settings.gain_db, peak_dbfs(capture) + headroom_db
        if excess_db <= 0 and not capture.clipped:
            return gain_db
        if gain_db <= gains_db.low:
            if not capture.clipped:
                return gain_db
            raise MeasurementError(
                f"{rx.name} clips even at its lowest gain: lower tx_gain_db, or put an attenuator before it"
            )
        rx.set_gain(gains_db.nearest(gain_db - max(np.ceil(excess_db), gains_db.step)))
