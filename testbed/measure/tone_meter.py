"""One receiver's reading of the transmitter's tone, on one scale whatever its gain."""

import math

import numpy as np
from numpy.typing import ArrayLike

from calibration.measure.listener import SCAN_SAMPLES, Heard, ToneListener
from calibration.measure.tone import MAIN_SHARE, MIN_SAMPLES, ToneReading
from calibration.measure.tone_link import ToneLink, ToneNotHeardError, lower_gain
from firmware_interface.errors import check_whole_number
from firmware_interface.samples import MAX_CAPTURE_SAMPLES
from testbed.measure.holding import RigMeasurement
from testbed.rig import Rig
from testbed.rig.nodes.service import Service

TX_BACK_OFFS_DB = (0, 6, 12, 24, 36, 48)
STEP_READINGS, STEP_SNR = 6, 300.0
"""At this SNR, so many readings give a step to 0.1 dB rms."""


class ToneReceiver(Service, ToneListener):
    role = "rx"
    repeatable = True


class ToneMeter(RigMeasurement):
    """What `PowerMeter` does for each radio."""

    def __init__(self, rig: Rig, tx_gain_db: float | None = None, samples: int = 4096) -> None:
        super().__init__(rig, tx_gain_db, "PowerMeter")
        self.leader: ToneMeter | None = None
        """Another receiver's meter, already in its block, whose tone this one shares if it can."""
        self.samples = check_whole_number("samples", samples, MIN_SAMPLES, MAX_CAPTURE_SAMPLES)
        self.link: ToneLink
        """Where the tone is, and what else is on the air."""
        self.noise_power = 0.0
        """What the last reading would have been without the tone."""
        self.band_noise_power = 0.0
        """Across the sample rate, with the transmitter silent."""

    def __call__(self, pattern: ArrayLike) -> float:
        self.hold.claim()
        self.rig.panel.set_pattern(pattern)
        return self.read()

    def read(self) -> float:
        """The power with the panel as it is."""
        self.hold.claim()
        while True:
            if self.hold.rx_gain_db != self._scaled_gain_db:
                self._follow_gain()
            if not (readings := self.link.read(self.samples)):
                lower_gain(self.hold)
            elif self.hold.rx_gain_db == self._scaled_gain_db:  # a retuning can move the gain into another range
                break
        return self._scaled(readings[0])

    def is_on_scale(self) -> bool:
        """Whether a reading can be made now, without first measuring a step of the receiver's gain."""
        self.hold.claim()
        return self.hold.rx_gain_db == self._scaled_gain_db

    def power_of(self, heard: Heard) -> float:
        """From one pattern's part of a longer capture. NaN if that is in any doubt."""
        reading = self.link.accept(heard, self.samples)
        return math.nan if reading is None else self._scaled(reading)

    def _scaled(self, reading: ToneReading) -> float:
        scale = self._scale / MAIN_SHARE
        self.noise_power = reading.noise_power * scale
        return reading.power * scale

    def _begin(self) -> None:
        self.link = ToneLink(self.hold, self.rig.service(ToneReceiver), marked=True)
        self.link.shares_with = self.leader.link if self.leader else None
        self._scale, self._scaled_gain_db = 1.0, self.hold.rx_gain_db
        self._measured_scales = {self.hold.rx_gain_db: 1.0}
        self.link.find()
        self.band_noise_power = self.link.quiet.noise_power_at(self._scaled_gain_db)

    def _follow_gain(self) -> None:
        """Each gain has one scale, found from the nearest measured one, so errors do not pile up as the gain moves."""
        gain_db = self.hold.rx_gain_db
        known_db = min(self._measured_scales, key=lambda known_db: abs(known_db - gain_db))
        if known_db != gain_db and (step := self._measure_step(known_db, gain_db)):
            self._measured_scales[gain_db], known_db = self._measured_scales[known_db] * step, gain_db
        self._scale = self._measured_scales[known_db] * 10 ** ((known_db - gain_db) / 10)
        self._scaled_gain_db = gain_db
        self.link.find_again()

    def _measure_step(self, known_db: float, gain_db: float) -> float | None:
        """A radio's steps are inexact, so this one is read from a tone that suits both gains. None if none does."""
        hold, tx_gain_db = self.hold, self.hold.tx_gain_db
        if hold.rx.ranges().gain_db.nearest(known_db) != known_db:  # the carrier has moved to another band
            return None
        try:
            for back_off_db in TX_BACK_OFFS_DB:
                hold.set_tx_gain(hold.tx.ranges().gain_db.nearest(tx_gain_db - back_off_db))
                at_known, at_new = self._read_at(known_db), self._read_at(gain_db)
                if at_known and at_new:
                    return _power_ratio(at_known, at_new)
        except ToneNotHeardError:
            pass  # backed off too far, under a foreign signal that does the clipping
        finally:
            hold.set_rx_gain(gain_db)
            hold.set_tx_gain(tx_gain_db)
        return None

    def _read_at(self, rx_gain_db: float) -> list[ToneReading] | None:
        self.hold.set_rx_gain(rx_gain_db)
        return self.link.read(SCAN_SAMPLES, STEP_READINGS)


def _power_ratio(first: list[ToneReading], second: list[ToneReading]) -> float | None:
    """The ratio of the tone's powers without the noise. None if it is in more doubt than a nominal step is."""
    powers = np.array([np.mean([reading.power for reading in side]) for side in (first, second)])
    noises = np.array([np.mean([reading.noise_power for reading in side]) for side in (first, second)])
    if (powers < STEP_SNR * noises).any():
        return None
    return float((powers[0] - noises[0]) / (powers[1] - noises[1]))
