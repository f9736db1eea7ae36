"""Received power for a panel pattern: the `measure` function of selectors, searches and beam patterns."""

from contextlib import ExitStack
from typing import Any, Self

from numpy.typing import ArrayLike

from calibration.measure.listener import SCAN_SAMPLES, Listener
from calibration.measure.tone import CLEAN_SNR, MAIN_SHARE, MIN_SAMPLES, ToneReading
from calibration.measure.tone_link import ToneLink, ToneNotHeardError, lower_gain
from firmware_interface.errors import check_whole_number
from firmware_interface.samples import MAX_CAPTURE_SAMPLES
from testbed.measure.holding import hold_rig
from testbed.rig import Rig
from testbed.rig.nodes.service import Service

TX_BACK_OFFS_DB = (0, 12, 24, 36, 48)


class ToneReceiver(Service, Listener):
    role = "rx"
    repeatable = True


class PowerMeter:
    """Sends a tone while its `with` block lasts. Call it with a pattern, bool (rows, columns), for the power received.

    It transmits at `tx_gain_db`, else at the gain last set, else at the rig file's, and puts back every gain that it
    changed. Powers are linear, relative to full scale at the receiver's gain on entry: a reading at another gain, after
    clipping or `rig.rx.set_gain`, is referred back by the measured step. A reading is of the rig's own tone, clear of
    other signals, or it raises MeasurementError.
    """

    def __init__(self, rig: Rig, tx_gain_db: float | None = None, samples: int = 4096) -> None:
        self.rig, self._given_db = rig, tx_gain_db
        self._samples = check_whole_number("samples", samples, MIN_SAMPLES, MAX_CAPTURE_SAMPLES)
        self._hold = hold_rig(rig, "PowerMeter", tx_gain_db)
        self.link: ToneLink
        """Where the tone is, and what else is on the air."""
        self.noise_power = 0.0
        """What the last reading would have been without the tone."""

    def __enter__(self) -> Self:
        hold = hold_rig(self.rig, "PowerMeter", self._given_db)
        self.link = ToneLink(hold, self.rig.service(ToneReceiver), marked=True)
        with ExitStack() as on_failure:
            self._hold = on_failure.enter_context(hold)
            self._scale, self._scaled_gain_db = 1.0, hold.rx_gain_db
            self.link.find()
            on_failure.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._hold.__exit__(*error)

    def __call__(self, pattern: ArrayLike) -> float:
        self._hold.claim()
        self.rig.panel.set_pattern(pattern)
        return self.read()

    def read(self) -> float:
        """The power with the panel as it is."""
        self._hold.claim()
        while True:
            if self._hold.rx_gain_db != self._scaled_gain_db:
                self._measure_gain_step()
            if readings := self.link.read(self._samples):
                break
            lower_gain(self._hold)
        reading, scale = readings[0], self._scale / MAIN_SHARE
        self.noise_power = reading.noise_power * scale
        return reading.power * scale

    def _measure_gain_step(self) -> None:
        """A radio's steps are inexact, so this one is measured, on a tone weak enough for both gains."""
        hold, tx_gain_db = self._hold, self._hold.tx_gain_db
        old_db, new_db = hold.rx.ranges().gain_db.nearest(self._scaled_gain_db), hold.rx_gain_db
        step = 10 ** ((self._scaled_gain_db - new_db) / 10)
        try:
            for back_off_db in TX_BACK_OFFS_DB:
                hold.set_tx_gain(hold.tx.ranges().gain_db.nearest(tx_gain_db - back_off_db))
                old, new = self._read_at(old_db), self._read_at(new_db)
                if old and new:
                    if all(reading.power > CLEAN_SNR * reading.noise_power for reading in (old, new)):
                        step = old.power / new.power * 10 ** ((self._scaled_gain_db - old_db) / 10)
                    break
        except ToneNotHeardError:
            pass  # backed off too far, under a foreign signal that does the clipping: the nominal step has to do
        finally:
            hold.set_rx_gain(new_db)
            hold.set_tx_gain(tx_gain_db)
        self._scale, self._scaled_gain_db = self._scale * step, new_db
        self.link.find_again()

    def _read_at(self, rx_gain_db: float) -> ToneReading | None:
        self._hold.set_rx_gain(rx_gain_db)
        readings = self.link.read(SCAN_SAMPLES)
        return readings[0] if readings else None
