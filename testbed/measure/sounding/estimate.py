"""The sounding waveform, and the channel estimated from it between two free-running radios."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from calibration.measure.spectra import CaptureBlocks
from firmware_interface.errors import MeasurementError
from firmware_interface.samples import IQ, phasors
from testbed.measure.sounding.foreign_lines import HARMED_TONES, subtract_lines
from testbed.measure.sounding.tones import TONE_INDICES, TONES, advance, strongest_delay

PERIOD_SAMPLES = 384
SAMPLES_PER_TAP = PERIOD_SAMPLES / TONES
"""The sample rate over the sounded bandwidth. The outer third is left empty, since a radio's filters droop there."""

# A quarter of a tone off centre, LO leakage and IQ images turn against the tones each period, and average out.
_TONE_OFFSET = 1 / 4
_PEAK = 0.7
_SEARCH_PERIODS = 16
_SHIFTS = np.arange(-(PERIOD_SAMPLES - TONES) // 2, (PERIOD_SAMPLES - TONES) // 2 + 1)
"""The carrier offsets, in tones, at which every tone lies inside the receiver's band."""
_FAR_SHIFTS = np.setdiff1d(np.arange(PERIOD_SAMPLES) - PERIOD_SAMPLES // 2, _SHIFTS)
_SURELY_GATHERED = 0.1
"""A wrong shift gives about 2 / TONES."""


@dataclass(frozen=True)
class ChannelEstimate:
    tones: NDArray[np.complex64]
    """(TONES,) received over sent amplitude, with the strongest path at delay 0 and an arbitrary common phase."""
    noise_power: float
    """Left in each tone after averaging."""
    periods: int
    carrier_offset: float
    """In cycles per sample."""
    clock_offset_ppm: float
    """Transmitter minus receiver."""

    @property
    def fills_band(self) -> bool:
        """False if what repeated was someone else's carrier: no channel lifts one tone so far above the rest."""
        powers = np.abs(self.tones) ** 2
        return bool(powers.max() < 20 * powers.mean())

    @property
    def averaged_snr_db(self) -> float:
        ratio = np.mean(np.abs(self.tones) ** 2) / self.noise_power - 1
        return float(10 * np.log10(max(ratio, 1e-3)))

    @property
    def snr_db(self) -> float:
        """Within the sounded band, before averaging."""
        return self.averaged_snr_db - float(10 * np.log10(self.periods))


@cache
def _sent_tones() -> NDArray[np.complex64]:
    """Equal amplitudes with phases for a low crest factor. A chirp would confuse carrier offset with delay."""
    spectrum = np.zeros(4 * TONES, complex)
    phases = np.pi * np.sqrt(2) * (np.arange(TONES) ** 3 % 1009)
    for _ in range(60):
        spectrum[TONE_INDICES] = np.exp(1j * phases)
        phases = np.angle(fft.fft(np.exp(1j * np.angle(fft.ifft(spectrum))))[TONE_INDICES])
    return (spectrum[TONE_INDICES] * _PEAK / np.abs(fft.ifft(spectrum, norm="forward")).max()).astype(np.complex64)


@cache
def sounding_waveform() -> IQ:
    """Repeats without a seam."""
    spectrum = np.zeros(PERIOD_SAMPLES, complex)
    spectrum[TONE_INDICES] = _sent_tones()
    periods = np.tile(fft.ifft(spectrum, norm="forward"), round(1 / _TONE_OFFSET))
    return (periods * np.exp(2j * np.pi * _TONE_OFFSET / PERIOD_SAMPLES * np.arange(periods.size))).astype(np.complex64)


def estimate_channel(iq: IQ, foreign_lines: Sequence[float] = ()) -> ChannelEstimate:
    """Average a capture of at least 32 periods, starting anywhere. The carrier may be off by a sixth of the rate.

    Periods that hold others' bursts are left out, and `foreign_lines`, in cycles a sample, are taken out.
    """
    periods = iq[: iq.size // PERIOD_SAMPLES * PERIOD_SAMPLES].reshape(-1, PERIOD_SAMPLES).copy()
    count, index, clean = len(periods), np.arange(len(periods)), _clean_periods(periods)
    subtract_lines(periods, clean, foreign_lines)
    periods -= periods.mean(axis=1)[clean].mean()
    periods[~clean] = 0

    fraction = np.angle(np.vdot(periods[:-1], periods[1:])) / (2 * np.pi)  # of a tone spacing
    samples = np.arange(PERIOD_SAMPLES) / PERIOD_SAMPLES
    periods *= np.outer(phasors(-2 * np.pi * fraction * index), phasors(-2 * np.pi * fraction * samples))
    spectra = fft.fft(periods)
    shift = _whole_tone_shift(spectra[index[clean][:_SEARCH_PERIODS]].mean(axis=0))
    rough, half = spectra[:, (TONE_INDICES + shift) % PERIOD_SAMPLES], count // 2
    slip_per_period = strongest_delay(rough[half : 2 * half] * rough[:half].conj(), pooled_axis=0) / half
    clock_offset = -float(slip_per_period) / TONES

    # The clock offset also spreads the tones off the FFT's grid, so read each at its true frequency.
    tones = periods @ phasors(-2 * np.pi * np.outer(samples, TONE_INDICES * (1 + clock_offset) + shift))
    tones = advance(tones / (PERIOD_SAMPLES * _sent_tones()), slip_per_period * index)[clean]
    count = len(tones)
    for reference_periods in (_SEARCH_PERIODS, count):  # follow the oscillators' phase, against a better mean each time
        tones *= np.exp(-1j * np.angle(tones @ tones[:reference_periods].mean(axis=0).conj()))[:, None]
    noise_power = max(float(tones.var(axis=0, ddof=1).mean()) / count, 1e-30)

    mean = tones.mean(axis=0)
    mean = advance(mean, strongest_delay(mean))
    # Receivers notch 0 Hz, and so did removing the mean. A foreign line takes a tone beside it along.
    places = np.array(foreign_lines) * PERIOD_SAMPLES - shift - fraction
    harmed = np.rint(places[abs(places - np.rint(places)) < HARMED_TONES]).astype(int)
    kept = ~np.isin(TONE_INDICES, [-shift, *harmed])
    mean[~kept] = np.interp(TONE_INDICES[~kept], TONE_INDICES[kept], mean[kept])
    carrier_offset = (shift + fraction - _TONE_OFFSET) / PERIOD_SAMPLES
    return ChannelEstimate(mean, noise_power, count, float(carrier_offset), 1e6 * clock_offset)


def _clean_periods(periods: IQ) -> NDArray[np.bool_]:
    """Where bursts leave too few, all are used, and the bursts count as noise."""
    clean = CaptureBlocks.of(periods.ravel()).gate().reshape(periods.shape).min(axis=1) > 0.99
    half = len(clean) // 2
    pairs = np.count_nonzero(clean[:half] & clean[half : 2 * half])  # the clock offset is read from these
    return clean if pairs >= _SEARCH_PERIODS / 2 else np.ones_like(clean)


def _whole_tone_shift(spectrum: NDArray[np.complex64]) -> int:
    """Only at the right shift do the sent phases cancel, and the energy gather in a few taps."""
    gathered = _gathered(spectrum, _SHIFTS)
    if gathered.max() < _SURELY_GATHERED and (far := _gathered(spectrum, _FAR_SHIFTS)).max() > 2 * gathered.max():
        share = abs(_FAR_SHIFTS[far.argmax()]) / PERIOD_SAMPLES
        raise MeasurementError(
            f"the two radios' carriers lie {share:.2f} of the sample rate apart, and a sounding allows a sixth: sound "
            f"at least {6.1 * share:.1f} times this bandwidth, or use the profile from "
            "`ris-testbed calibrate --only clock`."
        )
    return int(_SHIFTS[gathered.argmax()])


def _gathered(spectrum: NDArray[np.complex64], shifts: NDArray[np.int_]) -> NDArray[np.float64]:
    """For each shift, how far the energy lies in a few taps: 1 if all of the strongest shift's is in one."""
    candidates = spectrum[(TONE_INDICES + shifts[:, None]) % PERIOD_SAMPLES] / _sent_tones()
    powers = np.abs(fft.ifft(candidates)).astype(float) ** 2
    return np.vecdot(powers, powers) / (powers.sum(axis=1).max() ** 2 + 1e-300)
