"""Received power for a panel pattern: the `measure` function of selectors, searches and beam patterns."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calibration.power import MIN_SAMPLES, ToneReading, gapless_capture, read_tone, tone
from firmware_interface.errors import MeasurementError, check_whole_number
from firmware_interface.samples import MAX_CAPTURE_SAMPLES
from testbed.nodes.service import Service
from testbed.rig import Rig

GAIN_STEP_DB = 10.0
TX_BACK_OFFS_DB = (12, 24, 36, 48)
CLEAN_SNR = 1e4
FINDING_PATTERNS = 4
FINDING_SAMPLES = 16384

Tuning = tuple[float, float]
"""The carrier and the sample rate, in Hz."""


class ToneReceiver(Service):
    role = "rx"
    repeatable = True

    def read(self, samples: int, near_hz: float | None) -> tuple[ToneReading, Tuning]:
        capture = gapless_capture(self.rx, samples)
        return read_tone(capture, near_hz), (capture.settings.frequency_hz, capture.settings.sample_rate_hz)


class PowerMeter:
    """Sends a tone while its `with` block lasts. Call it with a pattern, bool (rows, columns), for the power received.

    Powers are linear, relative to full scale at the receiver gain on entry. A reading that clips is taken again at a
    lower gain and referred back by the measured step, so none is returned clipped. The gain is restored on exit.
    """

    def __init__(self, rig: Rig, tx_gain_db: float | None = None, samples: int = 4096) -> None:
        self._rig, self._samples = rig, check_whole_number("samples", samples, MIN_SAMPLES, MAX_CAPTURE_SAMPLES)
        self._tx_gain_db = rig.settings.tx_gain_db if tx_gain_db is None else tx_gain_db
        self._receiver = rig.service(ToneReceiver)
        self._tone_hz: float | None = None
        self._tuning: Tuning | None = None
        self.noise_power = 0.0
        """What the last reading would have been without the tone."""

    def __enter__(self) -> Self:
        self._entry_gain_db = self._gain_db = self._rig.rx.settings().gain_db
        self._scale = 1.0
        self._rig.tx.set_gain(self._tx_gain_db)
        self._rig.tx.transmit(tone())
        try:
            self._find_tone()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._rig.tx.stop()
        if self._gain_db != self._entry_gain_db:
            self._rig.rx.set_gain(self._entry_gain_db)

    def __call__(self, pattern: ArrayLike) -> float:
        self._rig.panel.set_pattern(pattern)
        return self.read()

    def read(self) -> float:
        """The power with the panel as it is."""
        tuning, reading = self._tuning, self._read_unclipped(self._samples, self._tone_hz)
        if self._tuning != tuning:  # which has moved the tone
            self._find_tone()
            reading = self._read_unclipped(self._samples, self._tone_hz)
        self.noise_power = reading.noise_power * self._scale
        return reading.power * self._scale

    def _read_unclipped(self, samples: int, near_hz: float | None) -> ToneReading:
        while (reading := self._read_tone(samples, near_hz)).clipped:
            self._lower_gain()
        if reading.detected:
            self._tone_hz = reading.frequency_hz
        return reading

    def _read_tone(self, samples: int, near_hz: float | None) -> ToneReading:
        reading, self._tuning = self._receiver.read(samples, near_hz)
        return reading

    def _lower_gain(self) -> None:
        """A radio's steps are inexact, so this one is measured, on a tone weak enough for both gains."""
        tx, rx, gain_db = self._rig.tx, self._rig.rx, self._gain_db
        if gain_db <= rx.ranges().gain_db.low:
            raise MeasurementError("the receiver clips even at its lowest gain: lower tx_gain_db, or add an attenuator")
        for back_off_db in TX_BACK_OFFS_DB:
            tx.set_gain(tx.ranges().gain_db.nearest(self._tx_gain_db - back_off_db))
            if not (before := self._read_tone(FINDING_SAMPLES, self._tone_hz)).clipped:
                break
        self._gain_db = rx.set_gain(rx.ranges().gain_db.nearest(gain_db - GAIN_STEP_DB))
        after = self._read_tone(FINDING_SAMPLES, self._tone_hz)
        tx.set_gain(self._tx_gain_db)
        measured = not before.clipped and after.power > CLEAN_SNR * after.noise_power
        self._scale *= before.power / after.power if measured else 10 ** ((gain_db - self._gain_db) / 10)

    def _find_tone(self) -> None:
        """Learn where the clocks put the tone. The pattern on show may be a null, so try a few others."""
        if self._hears_tone():
            return
        panel, rng = self._rig.panel, np.random.default_rng(0)
        shown = panel.read_pattern()
        try:
            for _ in range(FINDING_PATTERNS):
                panel.set_pattern(rng.random(panel.layout.shape) < 0.5)
                if self._hears_tone():
                    return
        finally:
            panel.set_pattern(shown)
        raise MeasurementError(
            f"the receiver hears no tone at tx gain {self._tx_gain_db:g} dB: check the antennas and cables, or raise "
            "tx_gain_db. `ris-testbed doctor` tests each part."
        )

    def _hears_tone(self) -> bool:
        return self._read_unclipped(max(self._samples, FINDING_SAMPLES), None).detected
