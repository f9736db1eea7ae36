"""Whether another signal has got into a reading of the tone."""

import math

import numpy as np

from calibration.measure.listener import Heard
from calibration.measure.tone import LOBE, ToneReading, segment_samples
from firmware_interface.settings import RadioSettings

RAISED_RATIO = 4.0
"""Noise alone does not rise this far above its usual level."""
HARMLESS_NOISE_SHARE = 3e-4
"""Noise with this share of the tone's power moves a reading by 0.07 dB rms at most."""
MOST_OWN_SKIRT_SHARE = 0.02
"""The share of the tone's power that the radios' own phase noise is allowed to put beside it."""
LEAST_CLEAN_SHARE = 0.2
LARGEST_MOVE_BINS = 0.6


class ReadingChecks:
    """Learns the receiver's own noise and the radios' own phase noise, so that it can tell others' from them."""

    def __init__(self, marked: bool) -> None:
        self._marked = marked
        self._skirt_share = HARMLESS_NOISE_SHARE
        self.rounding_power = 0.0
        """The noise that the receiver's resolution adds to any signal, though not to a silence below its last bit."""
        self._tuning = 0.0, 0.0
        self._least_noise_by_gain: dict[float, float] = {}

    def note_noise(self, settings: RadioSettings, noise_power: float) -> None:
        """`noise_power` is over the whole band. The least that is heard at each gain is the receiver's own."""
        if tuning_of(settings) != self._tuning:
            self._tuning, self._least_noise_by_gain = tuning_of(settings), {}
        least = self._least_noise_by_gain.get(settings.gain_db, math.inf)
        self._least_noise_by_gain[settings.gain_db] = min(least, noise_power)

    def note_sample_step(self, step: float) -> None:
        if step:
            self.rounding_power = min(step**2 / 6, self.rounding_power or math.inf)

    def note_own_skirt(self, reading: ToneReading) -> None:
        """For a reading whose place has just been proven quiet, so that what lies beside the tone is the rig's own."""
        share = RAISED_RATIO * (reading.neighbour_power - reading.noise_power) / reading.power
        self._skirt_share = float(np.clip(share, HARMLESS_NOISE_SHARE, MOST_OWN_SKIRT_SHARE))

    def free_of_bursts(self, heard: Heard, samples: int) -> list[ToneReading]:
        """The readings, of `samples` each, whose noise is the receiver's own or too weak to matter."""
        lobe_share = len(LOBE) / segment_samples(samples)
        usable = [reading for reading in heard.readings if reading.clean_share >= LEAST_CLEAN_SHARE]
        if usable:
            self.note_noise(heard.settings, min(reading.noise_power for reading in usable) / lobe_share)
        allowed = RAISED_RATIO * max(self._own_noise(heard.settings.gain_db), self.rounding_power) * lobe_share
        quiet = [
            reading
            for reading in usable
            if reading.noise_power <= allowed / reading.clean_share + HARMLESS_NOISE_SHARE * reading.power
        ]
        # A neighbour in only some of them is a burst. One in all of them is a reason to look for another place.
        return [reading for reading in quiet if not self._has_neighbour(reading)] or quiet

    def suggest_another_line(self, reading: ToneReading, moved_bins: float) -> bool:
        """Whether a line that is not the tone may be in or near the reading's bins."""
        has_stronger_neighbour = reading.room_power > RAISED_RATIO * (reading.power + reading.noise_power)
        if has_stronger_neighbour or reading.is_off_centre or self._has_neighbour(reading):
            return True
        lacks_mark = self._marked and not reading.bears_mark
        return reading.detected and (lacks_mark or abs(moved_bins) > LARGEST_MOVE_BINS)

    def _has_neighbour(self, reading: ToneReading) -> bool:
        return reading.neighbour_power > RAISED_RATIO * reading.noise_power + self._skirt_share * reading.power

    def _own_noise(self, gain_db: float) -> float:
        """Noise rises with the gain, and no faster, so every gain that was heard bounds the others."""
        return min(noise * 10 ** (max(gain_db - db, 0) / 10) for db, noise in self._least_noise_by_gain.items())


def tuning_of(settings: RadioSettings) -> tuple[float, float]:
    return settings.frequency_hz, settings.sample_rate_hz
