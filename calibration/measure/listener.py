"""The receiver's side of a tone measurement. Only small results leave it, so it can run in a node."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from calibration.measure.gain import ClippingError, PeakLevel
from calibration.measure.spectra import BLOCK, CaptureBlocks, hann, noise_per_bin, power_spectrum
from calibration.measure.tone import LOBE, ToneReading, read_tone
from firmware_interface.contract import Receiver
from firmware_interface.errors import DeviceError
from firmware_interface.samples import Capture
from firmware_interface.settings import RadioSettings

CAPTURE_ATTEMPTS = 3
SCAN_SAMPLES, STEP_SAMPLES = 16384, 2048
ARITHMETIC_ERROR = 1e-13
"""The error of a spectrum in single precision, as a share of its strongest bin's power."""
_MIDDLE = np.arange(-BLOCK // 3, BLOCK // 3)


def gapless_capture(rx: Receiver, samples: int) -> Capture:
    """Capture again when samples were dropped: that is the host's failure, and says nothing of the link."""
    for _ in range(CAPTURE_ATTEMPTS):
        if not (capture := rx.capture(samples)).overflowed:
            return capture
    raise DeviceError(f"{rx.name} keeps losing samples: lower sample_rate_hz, or free the host and its USB", "rx")


def unclipped_capture(rx: Receiver, samples: int) -> Capture:
    """Capture at a gain that should not clip. Only bursts may clip, which the caller leaves out."""
    for _ in range(CAPTURE_ATTEMPTS):
        capture = gapless_capture(rx, samples)
        if not clips_between_bursts(capture):
            return capture
    raise late_clipping_error(rx)


def clips_between_bursts(capture: Capture) -> bool:
    return capture.clipped and PeakLevel.between_bursts(CaptureBlocks.of(capture.iq), clipped=True).clipped


def late_clipping_error(rx: Receiver) -> ClippingError:
    return ClippingError(
        f"{rx.name} clipped at gain {rx.settings().gain_db:g} dB, where it had not before, so something else is "
        "on the air or the bench was moved: switch the other source off or change frequency_hz, and measure again"
    )


@dataclass(frozen=True)
class Scan:
    """What is steadily on the air across the receiver's band, in `BLOCK` bins in FFT order."""

    powers: np.ndarray
    floor: float
    """The noise in each of `powers`, from the middle of the band, where a real receiver's filter is flat."""
    lines: np.ndarray
    """The exact frequency of the strongest line in each bin, in cycles a sample."""
    line_powers: np.ndarray
    line_floor: float
    """The noise in each of `line_powers`."""
    level: PeakLevel
    burst_share: float
    settings: RadioSettings
    time_s: float
    sample_step: float = 0.0
    """The smallest difference between two sample values, which tells the resolution. It is 0 if all were alike."""

    def noise_power_at(self, gain_db: float) -> float:
        """Across the whole sample rate, referred to that gain of the receiver by the nominal step."""
        return float(self.floor * BLOCK * 10 ** ((gain_db - self.settings.gain_db) / 10))


@dataclass(frozen=True)
class Heard:
    readings: list[ToneReading]
    clipped: bool
    settings: RadioSettings
    time_s: float


class ToneListener(ABC):
    """Its methods are also the requests of the rx node's tone service."""

    @property
    @abstractmethod
    def rx(self) -> Receiver: ...

    def level(self, samples: int) -> PeakLevel:
        capture = gapless_capture(self.rx, samples)
        return PeakLevel.between_bursts(CaptureBlocks.of(capture.iq), capture.clipped)

    def scan(self, samples: int = SCAN_SAMPLES) -> Scan:
        """`samples` is a multiple of 512."""
        capture = gapless_capture(self.rx, samples)
        blocks, per_bin = CaptureBlocks.of(capture.iq), samples // BLOCK
        window = hann(samples) * blocks.gate()
        # Cutting bursts out spreads part of each line away from its bin, which this makes up for.
        fine = power_spectrum(capture.iq, window) * (samples / 2 / window.sum())
        peaks = np.arange(0, samples, per_bin) - per_bin // 2
        peaks += np.roll(fine, per_bin // 2).reshape(BLOCK, per_bin).argmax(axis=1)
        lobes = fine[(peaks[:, None] + LOBE) % samples].astype(float)
        line_powers = lobes[:, 1:-1].sum(axis=1) + 1e-30
        powers = blocks.mean_spectrum()
        # A coarse converter can read one constant value in silence, and then has only the arithmetic's errors.
        least = ARITHMETIC_ERROR * float(powers.max()) + 1e-30
        steps = np.diff(np.unique(capture.iq.real[:STEP_SAMPLES]))
        return Scan(
            powers=powers,
            floor=float(np.sort(powers[_MIDDLE])[len(_MIDDLE) // 2]) + least,
            lines=((peaks + lobes @ LOBE / (lobes.sum(axis=1) + 1e-30)) / samples + 0.5) % 1 - 0.5,
            line_powers=line_powers,
            line_floor=3 * noise_per_bin(fine) + least,
            level=PeakLevel.between_bursts(blocks, capture.clipped),
            burst_share=float(1 - blocks.clean.mean()),
            settings=capture.settings,
            time_s=capture.time_s,
            sample_step=float(steps.min()) if steps.size else 0.0,
        )

    def read(self, samples: int, parts: int, at_hz: float) -> Heard:
        """One capture, read in `parts` of `samples` each."""
        capture = gapless_capture(self.rx, samples * parts)
        readings = [read_tone(replace(capture, iq=part), at_hz) for part in capture.iq.reshape(parts, samples)]
        return Heard(readings, clips_between_bursts(capture), capture.settings, capture.time_s)


class SwitchingListener(ToneListener):
    """Also makes a capture in two requests, between which the caller switches the panel."""

    _is_capturing = False

    def start_capture(self, samples: int) -> None:
        self.rx.start_capture(samples)
        self._is_capturing = True

    def _finish_capture(self) -> Capture | None:
        """None if it was finished already, as when a request is repeated because the transmitter dropped out."""
        if not self._is_capturing:
            return None
        self._is_capturing = False
        return self.rx.finish_capture()


class DirectListener(ToneListener):
    """Works in the caller's process, wherever the receiver is."""

    def __init__(self, rx: Receiver) -> None:
        self._rx = rx

    @property
    def rx(self) -> Receiver:
        return self._rx
