"""A plain tone across a link. Unlike a measurement's, it never looks twice, which would hide a stale capture."""

import math

import numpy as np

from calibration.measure.spectra import power_spectrum
from calibration.measure.tone import LOBE, PERIOD, ToneReading, read_tone, tone
from firmware_interface.samples import IQ
from testbed.apps.contract.trial import CannotCheckError, expect
from testbed.apps.gain_keys import tx_gain_key
from testbed.rig.rig import Rig

SAMPLES = 16384
TONE_SHARE = 1 / 8
"""The distance from the carrier to the tone, as a share of the sample rate."""
HIGHEST_PEAK = 0.25
GAIN_STEP_DB = 6
LEAST_OVER_NOISE = 1000
"""The tone's least SNR in its own bins. Noise then moves a reading by 0.3 dB rms once the level has been lowered."""


def probe_tone(amplitude: float = 0.5, side: int = 1) -> IQ:
    return tone(amplitude, side * round(TONE_SHARE * PERIOD))


class ProbeTone:
    """Sends the tone from `rig.tx` at the rig's gain, and finds it at `rig.rx`, as the line that follows a move."""

    def __init__(self, rig: Rig) -> None:
        self._rx = rig.rx
        rig.tx.set_gain(rig.tx.ranges().gain_db.nearest(min(rig.settings.tx_gain_db, rig.tx.highest_gain_db())))
        rig.tx.transmit(probe_tone(side=-1))
        self._leave_headroom()
        below = self._rx.capture(SAMPLES)
        rig.tx.transmit(probe_tone())
        above = self._rx.capture(SAMPLES)
        before, after = power_spectrum(below.iq), power_spectrum(above.iq)
        bins_hz = np.fft.fftfreq(SAMPLES, 1 / above.settings.sample_rate_hz)
        self.frequency_hz = float(bins_hz[np.argmax(after - 2 * before)])
        self.moved_from_hz = float(bins_hz[np.argmax(before - 2 * after)])
        """Where the receiver heard the tone that was sent as far below the carrier."""
        self.reference = read_tone(above, self.frequency_hz)
        expect(
            self.reference.detected and self.reference.power > 4 * read_tone(below, self.frequency_hz).power,
            "the first capture after a new tone does not hold it. Either captures are stale, or nothing crosses the "
            "link: run `ris-testbed doctor`",
        )
        if self.reference.power < LEAST_OVER_NOISE * self.reference.noise_power:
            raise CannotCheckError(f"the tone is too faint to tell a fault from noise: raise {tx_gain_key(rig)}")

    @property
    def snr_db(self) -> float:
        """The tone's power over the noise of the whole band."""
        return 10 * math.log10(self.reference.power / (self.reference.noise_power * SAMPLES / len(LOBE) + 1e-30))

    def read(self, shift_hz: float = 0.0) -> ToneReading:
        return read_tone(self._rx.capture(SAMPLES), self.frequency_hz + shift_hz)

    def level_db(self, shift_hz: float = 0.0) -> float:
        """The tone's level in a new capture, against its first. The clocks may have drifted by a few bins."""
        return 10 * math.log10(max(self.read(shift_hz).peak_power, 1e-30) / self.reference.peak_power)

    def _leave_headroom(self) -> None:
        gain_db, gains_db = self._rx.settings().gain_db, self._rx.ranges().gain_db
        while gain_db > gains_db.low and np.abs(self._rx.capture(4096).iq).max() > HIGHEST_PEAK:
            gain_db = max(gain_db - GAIN_STEP_DB, gains_db.low)
            self._rx.set_gain(gain_db)
