"""The test tone, and the one way to read its power. Free-running radios share no phase, so power is all there is."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.special

from calibration.measure.gain import is_near_full_scale
from calibration.measure.spectra import CaptureBlocks, Floats, hann, noise_per_bin, power_spectrum, shifted_down
from firmware_interface.samples import IQ, Capture

PERIOD = 4096
"""The waveform's length in samples."""
TONE_CYCLES = 511
"""Cycles a period: about an eighth of the rate. An odd number spreads the converter's rounding over every frequency."""
TONE_AMPLITUDE = 0.5

MARK_PERIOD = 32
MARK_RAD = 0.3
"""A marked tone's phase swings this far. That puts a weak line on each side, which no foreign carrier brings along."""
MAIN_SHARE, _MARK_SHARE = (float(scipy.special.jv(order, MARK_RAD)) ** 2 for order in (0, 1))
"""Of a marked tone's power, what stays in the tone itself and what goes into each of those lines."""

MIN_SAMPLES = 256
MIN_GATED_SAMPLES = 2048
LONGEST_SEGMENT = 1 << 15
"""Over more samples the oscillators' wander would spread the tone beyond its bins."""
LOBE_BINS = 2
"""Half the width of the Hann window's main lobe."""
LOBE = np.arange(-LOBE_BINS, LOBE_BINS + 1)
NEIGHBOURS = np.concatenate([np.arange(-12, -3), np.arange(4, 13)])
"""The bins from which a foreign line can leak into the lobe."""
ROOM = 3 / 64
"""The share of the sample rate kept clear on each side of the tone, for its mark and a strong neighbour's skirts."""
PEAK_REACH = 1 / 256
"""How far off a scan that bursts have cut short can put the tone, as a share of the sample rate."""
DETECTION_RATIO = 10.0
"""The strongest peak of noise alone stays near half of this."""
CLEAN_SNR = 1e4
"""Noise this far below the tone moves a reading by under 0.1 dB."""


@dataclass(frozen=True)
class ToneReading:
    """Powers are relative to full scale. All but `room_power` are those of one lobe."""

    power: float
    """The noise under the tone is included, so it is never negative."""
    noise_power: float
    """The part of `power` that noise alone would give."""
    frequency_hz: float
    """The frequency of the strongest line at or near the place that was read, relative to the receiver's carrier."""
    peak_power: float
    """What a reading at that frequency would have given."""
    neighbour_power: float
    """The power beside the tone, noise included."""
    room_power: float
    """The power of all that lies within `ROOM` of the tone, the tone included, less twice the noise there."""
    mark_power: float
    """The mean of the places where a mark's two lines would be, noise included."""
    clean_share: float
    """The share of the samples that was read. The others held bursts, and were left out."""

    @property
    def detected(self) -> bool:
        return self.power > DETECTION_RATIO * self.noise_power

    @property
    def is_off_centre(self) -> bool:
        return self.peak_power > 1.02 * self.power + DETECTION_RATIO * self.noise_power

    @property
    def bears_mark(self) -> bool:
        """Whether the mark is as strong as a tone of this power has it, as far as noise lets one tell."""
        expected = max(self.power - self.noise_power, 0) * _MARK_SHARE / MAIN_SHARE
        allowed = 0.04 * expected + 3 * np.sqrt(expected * self.noise_power) + 3 * self.noise_power
        return bool(abs(self.mark_power - self.noise_power - expected) <= allowed)


@lru_cache(maxsize=8)
def tone(amplitude: float = TONE_AMPLITUDE, cycles: int = TONE_CYCLES, marked: bool = False) -> IQ:
    """One period, read-only. Its envelope is constant with or without the mark, so an amplifier treats both alike."""
    index = np.arange(PERIOD)
    radians = 2 * np.pi * cycles / PERIOD * index
    if marked:
        radians += MARK_RAD * np.sin(2 * np.pi * index / MARK_PERIOD)
    waveform = (amplitude * np.exp(1j * radians)).astype(np.complex64)
    waveform.flags.writeable = False
    return waveform


def segment_samples(samples: int) -> int:
    """The length of the equal pieces in which a capture is read."""
    return samples // math.ceil(samples / LONGEST_SEGMENT)


def read_tone(capture: Capture, at_hz: float) -> ToneReading:
    """The power within two bins of `at_hz` and nowhere else, so that neither a null nor a neighbour misleads it."""
    rate_hz = capture.settings.sample_rate_hz
    length = segment_samples(len(capture.iq))
    segments = capture.iq[: len(capture.iq) // length * length].reshape(-1, length)
    readings = [_read_segment(capture, segment, at_hz / rate_hz) for segment in segments]
    if len(readings) == 1:
        return readings[0]

    def mean(field: str) -> float:
        # A segment that one burst fills looks clean, but it has the burst's noise.
        weights = [(reading.clean_share + 1e-9) / (reading.noise_power + 1e-30) for reading in readings]
        return float(np.average([getattr(reading, field) for reading in readings], weights=weights))

    return ToneReading(
        power=mean("power"),
        noise_power=mean("noise_power"),
        frequency_hz=mean("frequency_hz"),
        peak_power=mean("peak_power"),
        neighbour_power=mean("neighbour_power"),
        room_power=mean("room_power"),
        mark_power=mean("mark_power"),
        clean_share=mean("clean_share"),
    )


def _read_segment(capture: Capture, iq: IQ, cycles_per_sample: float) -> ToneReading:
    centred, window = shifted_down(iq, cycles_per_sample), hann(len(iq))
    spectrum = power_spectrum(centred)
    lobe_share, spilt_share, clean_share, kept = 1.0, 0.0, 1.0, iq
    noise_power = _nearby_noise(spectrum)
    # At a burst's band edge, only the bins next to the tone show it.
    is_clear = spectrum[LOBE].sum() > CLEAN_SNR * max(noise_power, spectrum[NEIGHBOURS].mean() * len(LOBE))
    if len(iq) >= MIN_GATED_SAMPLES and (capture.clipped or not is_clear):
        blocks = CaptureBlocks.of(iq)
        if not blocks.clean.all():
            gate = blocks.gate()
            gated, kept = window * gate, iq * gate
            spectrum, own = power_spectrum(centred, gated), power_spectrum(np.ones_like(centred), gated)
            lobe_share, spilt_share = float(own[LOBE].sum()), float(own[NEIGHBOURS].mean()) * len(LOBE)
            noise_power, clean_share = noise_per_bin(spectrum) * len(LOBE), float(gated.sum() / window.sum())
    if capture.clipped and is_near_full_scale(kept):
        clean_share = 0.0  # a burst that clips squeezes the tone, even from elsewhere in the band
    power, mark_bin = float(spectrum[LOBE].sum()) / lobe_share, round(len(iq) / MARK_PERIOD)
    room, reach = round(ROOM * len(iq)), max(round(PEAK_REACH * len(iq)), LOBE_BINS)
    peak_bin = int(np.argmax(spectrum[np.arange(-reach, reach + 1)])) - reach
    if spectrum[LOBE + peak_bin].sum() < DETECTION_RATIO * noise_power:
        peak_bin = 0
    peak = spectrum[LOBE + peak_bin].astype(float)
    moved_bins = peak_bin + (float(peak @ LOBE / peak.sum()) if peak.any() else 0.0)
    return ToneReading(
        power=power,
        noise_power=noise_power / lobe_share,
        frequency_hz=(cycles_per_sample + moved_bins / len(iq)) * capture.settings.sample_rate_hz,
        peak_power=float(peak.sum()) / lobe_share,
        neighbour_power=(float(spectrum[NEIGHBOURS].mean()) * len(LOBE) - spilt_share * power) / lobe_share,
        room_power=float(spectrum[:room].sum() + spectrum[-room:].sum()) - 4 * room * noise_power / len(LOBE),
        mark_power=float(spectrum[LOBE + mark_bin].sum() + spectrum[LOBE - mark_bin].sum()) / 2 / lobe_share,
        clean_share=clean_share,
    )


def _nearby_noise(spectrum: Floats) -> float:
    """The noise in one lobe, from the eighth of the band around the tone, since a burst need not fill the rest."""
    reach = max(len(spectrum) // 16, 64)
    return noise_per_bin(np.concatenate([spectrum[-reach:], spectrum[:reach]])) * len(LOBE)
