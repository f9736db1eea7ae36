"""The comb on the air: the radios' rate and tuning for it, their gains, and what else they hear."""

from functools import partial
from itertools import pairwise

import numpy as np

from calibration.measure import band
from calibration.measure.channel.alignment import aligned, power_of
from calibration.measure.channel.blocks import NOTCH_BINS
from calibration.measure.channel.comb import RATE_PER_BANDWIDTH, Comb
from calibration.measure.channel.listener import CombListener, Steady
from calibration.measure.gain import PeakWindow, fit_gain
from calibration.measure.hold import Hold
from calibration.measure.listener import Scan
from calibration.measure.reading_checks import tuning_of
from calibration.measure.tone_link import ToneLink, lower_gain
from firmware_interface.contract import Radio
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import Pattern

PEAK_WINDOW = PeakWindow(aim_dbfs=-15.0, low_dbfs=-33.0, high_dbfs=-6.0)
LEVEL_SAMPLES = 16384
GLANCE_S, STEADY_S = 1e-3, 8e-3
FEWEST_BLOCKS_HEARD = 64
STEADY_CAPTURES = 3
"""The best of so many is used, since a burst can fill one."""
MOST_CARRIERS = 8
LARGEST_OFFSET_BINS = 0.005
"""The receiver is tuned onto the transmitter's carrier again once that has drifted so far."""
LINEAR_ERROR = 10 ** (-42 / 10)
"""The share of the response's power that may change when the comb is sent at half its amplitude."""
BACK_OFFS = (1.0, 0.5, 0.25, 0.125, 0.0625)
SAME_RATE_SHARE = 1e-5


class CombSignal:
    """Use it inside the hold's block. The hold puts the rate and the receiver's tuning back."""

    def __init__(self, hold: Hold, listener: CombListener, comb: Comb, bandwidth_hz: float) -> None:
        self.hold, self.listener, self.comb = hold, listener, comb
        self.rate_hz = RATE_PER_BANDWIDTH * bandwidth_hz
        self.back_off = 1.0
        """The share of the comb's full amplitude that is sent. Responses are not corrected for it."""
        self.carriers: list[float] = []
        """Other signals' steady lines, in cycles a sample."""
        self.quiet: Scan
        self.clock_offset_hz = 0.0
        """How far the transmitter's carrier lies above the receiver's, before the receiver is tuned onto it."""
        self._tunings: object = None
        self._trimmed_hz: float | None = None

    @property
    def carrier_hz(self) -> float:
        asked_hz = self.hold.tx.asked_frequency_hz.value
        return self.hold.tx.settings().frequency_hz if np.isnan(asked_hz) else asked_hz

    def claim(self) -> None:
        """Afterwards the comb is on the air, whatever another measurement or the user has tuned meanwhile."""
        self.hold.claim()
        if self._tunings != self._read_tunings():
            self.start()
        self.hold.require_only_sender()

    def start(self) -> None:
        self._tunings = None
        self.hold.fall_silent()
        self._untrim()
        self._set_rate()
        tone = ToneLink(self.hold, self.listener, marked=False)
        tone.find()
        self.clock_offset_hz = 0.0
        self.hold.borrow_tuning(self._untrim)
        self._trim(tone.tone_hz - tone.sent_hz)
        self.listen_to_others()

    def listen_to_others(self) -> bool:
        """Returns whether it found a carrier that it did not know."""
        known = np.array(self.carriers)
        self.hold.fall_silent()
        scans = [self.listener.scan() for _ in range(STEADY_CAPTURES)]
        self.quiet = min(scans, key=lambda scan: scan.floor)
        self.carriers = [frequency for frequency, _ in band.foreign_lines(self.quiet)[:MOST_CARRIERS]]
        self._send(self.back_off)
        return any((np.abs(known - new) * self.comb.block_samples > NOTCH_BINS / 2).all() for new in self.carriers)

    def follow(self, carrier_offset_hz: float) -> None:
        """Keep the receiver on the transmitter's carrier, given how far off a capture found that."""
        if abs(carrier_offset_hz) > LARGEST_OFFSET_BINS * self.rate_hz / self.comb.block_samples:
            self._trim(carrier_offset_hz)
            if self.carriers:
                self.listen_to_others()

    def level_of(self, pattern: Pattern) -> tuple[float, float]:
        """Show it, and give its amplitude and `level_noise` at a nominal 0 dB of gain, from the best of two glances."""
        self.hold.panel.set_pattern(pattern)
        levels = []
        for _ in range(2):
            steady, gain = self._hear_unclipped(GLANCE_S), 10 ** (self.hold.rx_gain_db / 20)
            levels.append((steady.noise / gain**2, steady.amplitude / gain, steady.level_noise / gain))
        return min(levels)[1:]

    def hear(self) -> Steady:
        """The comb through the pattern on show. It lowers the receiver's gain if that clips."""
        while True:
            gain_db = self.hold.rx_gain_db
            heard = [self._hear_unclipped(STEADY_S) for _ in range(STEADY_CAPTURES)]
            if self.hold.rx_gain_db == gain_db:
                return min(heard, key=lambda steady: steady.noise)

    def fit_levels(self) -> Steady:
        """Fit the receiver's gain to the pattern on show, and back the comb off until nothing compresses it."""
        self._send(1.0)
        fit_gain(self.hold, partial(self.listener.level, LEVEL_SAMPLES), PEAK_WINDOW)
        louder = self.hear()
        self.follow(louder.carrier_offset_hz)
        for back_off, quieter_back_off in pairwise(BACK_OFFS):
            self._send(quieter_back_off)
            quieter, ratio = self.hear(), back_off / quieter_back_off
            change = power_of(aligned(ratio * quieter.response, louder.response) - louder.response)
            if change <= LINEAR_ERROR * louder.amplitude**2 + 3 * (louder.noise + ratio**2 * quieter.noise):
                self._send(back_off)
                return louder
            louder = quieter
        raise MeasurementError(
            f"the channel changed each time that the signal was halved, at tx gain {self.hold.tx_gain_db:g} dB. Either "
            "someone or something is moving in the room, or an amplifier is saturated: lower tx_gain_db."
        )

    def gain_step_to(self, rx_gain_db: float, heard: Steady) -> float:
        """The amplitude at that gain over that of `heard`, at the present gain. A radio's steps are inexact."""
        hold, own_gain_db, own_back_off = self.hold, self.hold.rx_gain_db, self.back_off
        nominal = 10 ** ((rx_gain_db - own_gain_db) / 20)
        if rx_gain_db == own_gain_db or hold.rx.ranges().gain_db.nearest(rx_gain_db) != rx_gain_db:
            return nominal
        try:
            hold.set_rx_gain(rx_gain_db)
            for back_off in BACK_OFFS[BACK_OFFS.index(own_back_off) :]:
                self._send(back_off)
                if (there := self._hear(STEADY_S)) is not None:
                    is_exact = there.noise / self.comb.tones < LINEAR_ERROR * there.amplitude**2
                    return there.amplitude / back_off / (heard.amplitude / own_back_off) if is_exact else nominal
            return nominal
        finally:
            hold.set_rx_gain(own_gain_db)
            self._send(own_back_off)

    def _send(self, back_off: float) -> None:
        self.back_off = back_off
        self.hold.transmit(np.float32(back_off) * self.comb.waveform())

    def _hear(self, duration_s: float) -> Steady | None:
        samples = max(round(duration_s * self.rate_hz), FEWEST_BLOCKS_HEARD * self.comb.block_samples)
        return self.listener.hear_comb(self.comb, self.carriers, samples)

    def _hear_unclipped(self, duration_s: float) -> Steady:
        while (steady := self._hear(duration_s)) is None:
            lower_gain(self.hold)
        return steady

    def _read_tunings(self) -> object:
        return tuning_of(self.hold.tx.settings()), tuning_of(self.hold.rx.settings())

    def _set_rate(self) -> None:
        radios: list[Radio] = [self.hold.tx, self.hold.rx]
        for radio, rate_hz in [(radio, radio.settings().sample_rate_hz) for radio in radios]:
            if abs(rate_hz / self.rate_hz - 1) > SAME_RATE_SHARE:
                accepted_hz = radio.set_sample_rate(self.rate_hz)
                self.hold.borrow_tuning(partial(radio.set_sample_rate, rate_hz))
                if abs(accepted_hz / self.rate_hz - 1) > SAME_RATE_SHARE:
                    raise InputError(
                        f"{radio.name} runs at {accepted_hz / 1e6:g} MS/s when asked for {self.rate_hz / 1e6:g}: use "
                        f"bandwidth_hz = {accepted_hz / RATE_PER_BANDWIDTH:.9g}"
                    )

    def _trim(self, offset_hz: float) -> None:
        """With both on one carrier, the receiver's DC and images fall between the tones, like the transmitter's."""
        rx = self.hold.rx
        tuned_hz = rx.settings().frequency_hz
        self._trimmed_hz = rx.set_frequency(rx.ranges().frequency_hz.nearest(tuned_hz + offset_hz))
        self.clock_offset_hz += self._trimmed_hz - tuned_hz
        self._tunings = self._read_tunings()

    def _untrim(self) -> None:
        """A receiver that the user has retuned meanwhile stays where it is."""
        trimmed_hz, self._trimmed_hz, rx = self._trimmed_hz, None, self.hold.rx
        if trimmed_hz is not None and rx.settings().frequency_hz == trimmed_hz:
            rx.set_frequency(trimmed_hz - self.clock_offset_hz)
