"""A pure tone across the link, found and levelled, on which every routine builds."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import Estimate, Real, decibels
from calibration.measure.band import others_remark
from calibration.measure.gain import PeakLevel, PeakWindow, TxShare, fit_gain, lowered
from calibration.measure.hold import Hold
from calibration.measure.listener import (
    CAPTURE_ATTEMPTS,
    DirectListener,
    late_clipping_error,
    unclipped_capture,
)
from calibration.measure.spectra import CaptureBlocks
from calibration.measure.tone import LOBE, PERIOD, ToneReading
from calibration.measure.tone_link import ToneLink, ToneNotHeardError
from firmware_interface.contract import Radio
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from firmware_interface.samples import IQ

DETUNING = 3 / 64
"""The receiver listens this share of the sample rate below the carrier, so that the radios' lines do not coincide."""
FARTHEST_TONE_CYCLES = 1100
"""The tone's images then stay inside the band too."""
TONE_DBFS = -6.0
LEVEL_DBFS = -14.0
MIN_SNR_DB = -10.0
"""The least SNR of the tone, over the whole band, that calibration works with."""
DITHERED_DB = 6.0
"""Noise this far above the rounding noise makes a receiver linear to 1% below its last bit."""

_FIRST_BACK_OFF_DB = 40
_LEVEL_TOLERANCE_DB = 1.5
_READING_BLOCK = 2048
_LINEAR_DB = 0.2
_LINEARITY_STEP_DB = 6
"""The amplifier is linear if the tone, sent this much softer, is heard as much softer."""
_BACK_OFF_STEP_DB = 4


@contextmanager
def probing(devices: Devices) -> Iterator["Probe"]:
    """Send a tone and find it. The devices are left as found, and the transmitter off."""
    with Hold(devices, "calibration") as hold:
        for radio in (devices.rx, devices.tx):
            hold.borrow_tuning(partial(_tune_back, radio, radio.settings().frequency_hz))
        probe = Probe(hold)
        probe.find()
        yield probe
        probe.link.confirm()


def _tune_back(radio: Radio, frequency_hz: float) -> None:
    if radio.settings().frequency_hz != frequency_hz:
        radio.set_frequency(frequency_hz)


class Probe:
    """Use `probing`. `sent_dbfs` is the waveform's level. The tone may move, so read its frequencies when needed."""

    def __init__(self, hold: Hold) -> None:
        self.hold, self.tx, self.rx = hold, hold.tx, hold.rx
        self._listener = DirectListener(self.rx)
        self.link = ToneLink(hold, self._listener, marked=False)
        self.rate_hz = self.rx.settings().sample_rate_hz
        self.sent_dbfs = TONE_DBFS
        self._ceiling_db = self.tx.highest_gain_db()

    @property
    def tone_hz(self) -> float:
        """Where the receiver hears the tone."""
        return self.link.tone_hz

    @property
    def spacing_hz(self) -> float:
        """From the transmitter's carrier to the tone."""
        return self.link.sent_hz

    def send(self, level_dbfs: float = TONE_DBFS, distort: Callable[[IQ], IQ] | None = None) -> None:
        self.link.send(10 ** (level_dbfs / 20), distort)
        self.sent_dbfs = level_dbfs

    def show(self, pattern: ArrayLike) -> None:
        self.hold.borrowed_panel.show(pattern)

    def capture(self, samples: int) -> CaptureBlocks:
        """Bring `tone_hz` up to date, and then capture."""
        self.powers(PERIOD, PERIOD)
        return CaptureBlocks.of(unclipped_capture(self.rx, samples).iq)

    def powers(self, samples: int, block: int) -> Real:
        """The tone's power less the noise under it, in the blocks of one capture that no burst has spoilt."""
        return np.array([reading.power - reading.noise_power for reading in self._read(block, samples // block)])

    def power_of(self, pattern: Pattern, samples: int = PERIOD) -> float:
        self.show(pattern)
        return float(self.powers(samples, PERIOD).mean())

    def tone_dbfs(self, wanted_margin_db: float = 0.05) -> Estimate:
        """The tone's level, from a longer capture if a short one is too noisy. Its margin is 99 if it is too faint."""
        for blocks in (8, 64):
            try:
                power = Estimate.mean_of(self.powers(blocks * _READING_BLOCK, _READING_BLOCK))
            except ToneNotHeardError:
                power = Estimate(0.0, 0.0)
            margin_db = float(decibels(power.value) - decibels(power.value - power.margin)) if power.value > 0 else 99.0
            if margin_db <= wanted_margin_db:
                break
        return Estimate(float(decibels(power.value)), margin_db)

    def hear_level(self) -> PeakLevel:
        return self._listener.level(PERIOD)

    def level(self, target_dbfs: float = LEVEL_DBFS, spare_db: float = 20.0, only_down: bool = False) -> None:
        """Bring the peak of what the receiver hears to `target_dbfs`, or as near as the gains allow.

        The transmitter's gain rises first, while the receiver stays `spare_db` above its lowest gain.
        """
        window = PeakWindow(target_dbfs, target_dbfs - _LEVEL_TOLERANCE_DB, target_dbfs + _LEVEL_TOLERANCE_DB)
        if only_down:
            window, spare_db = PeakWindow(target_dbfs, high_dbfs=window.high_dbfs), math.inf
        fit_gain(self.hold, self.hear_level, window, TxShare(self._ceiling_db, spare_db))

    def back_off(self) -> None:
        """Lower the gain, for good, until the amplifier is linear. Compression mixes lines, and bends levels."""
        gains_db = self.tx.ranges().gain_db
        asked_db = self.hold.tx_gain_db  # a radio with a table of gains may not follow every step
        while asked_db > gains_db.low:
            self.send(TONE_DBFS - _LINEARITY_STEP_DB)
            soft = self.tone_dbfs()
            self.send()
            loud = self.tone_dbfs()
            if _LINEARITY_STEP_DB - (loud.value - soft.value) < _LINEAR_DB + loud.margin + soft.margin:
                return
            asked_db = lowered(gains_db, asked_db, _BACK_OFF_STEP_DB)
            self._ceiling_db = self.hold.set_tx_gain(asked_db)

    def retune(self, frequency_hz: float) -> None:
        """Move the transmitter to `frequency_hz`, and the receiver with it. The gains stay."""
        heard_share = self._heard_carrier_hz() / self.tx.settings().frequency_hz
        self._listen(heard_share * self.tx.set_frequency(frequency_hz))
        self.link.find_again()

    def find(self) -> None:
        self.hold.set_tx_gain(max(self._ceiling_db - _FIRST_BACK_OFF_DB, self.tx.ranges().gain_db.low))
        self.link.find(self.level)
        self._listen(self._heard_carrier_hz())
        self.link.farthest_cycles = FARTHEST_TONE_CYCLES
        self.link.find(self.level)
        for attempt in range(4 if self.hold.panel_if_any else 1):  # the pattern on show may be a null
            if attempt:
                self.show(self.hold.panel.layout.random_pattern(np.random.default_rng(attempt)))
            self.level()
            reading = self._read(4 * PERIOD)[0]
            if decibels(reading.power) - decibels(reading.noise_power / len(LOBE) * 4 * PERIOD) > MIN_SNR_DB:
                return
        raise MeasurementError(
            f"the signal is too weak to calibrate with at tx gain {self.hold.tx_gain_db:g} dB. Check the antennas and "
            "cables, shorten the path, or raise max_tx_gain_db. `ris-testbed doctor` tests each part."
            f"{others_remark(self.link.quiet)}"
        )

    def _read(self, samples: int, parts: int = 1) -> list[ToneReading]:
        for _ in range(CAPTURE_ATTEMPTS):
            if readings := self.link.read(samples, parts):
                return readings
        raise late_clipping_error(self.rx)

    def _heard_carrier_hz(self) -> float:
        """The transmitter's carrier, by the receiver's crystal."""
        return self.rx.settings().frequency_hz + self.tone_hz - self.spacing_hz

    def _listen(self, heard_carrier_hz: float) -> None:
        self.rx.set_frequency(self.rx.ranges().frequency_hz.nearest(heard_carrier_hz - DETUNING * self.rate_hz))
