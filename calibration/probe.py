"""A tone across the link, found and levelled, on which every routine builds."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import Estimate, Real, decibels
from calibration.power import LOBE_BINS, gapless_capture, power_spectrum, read_tone
from firmware_interface.contract import Devices, Radio, Receiver
from firmware_interface.errors import MeasurementError
from firmware_interface.samples import IQ, Capture

PERIOD = 4096
TONE_CYCLES = 511
"""Per period. An odd number spreads the converter's rounding errors over every frequency."""
SECOND_TONE_CYCLES = 255
DETUNING = 3 / 64
"""Of the sample rate. The receiver listens this far below the carrier, so that no two radios' lines coincide."""
TONE_DBFS = -6.0
LEVEL_DBFS = -14.0
MAX_CLOCK_OFFSET_PPM = 60
MIN_SNR_DB = -10.0
"""Of the tone, over the whole band."""

_FIRST_BACK_OFF_DB = 40
_LARGEST_STEP_DB = 20
_LINE_RATIO = 5.0  # between two spectra of noise, each averaged over 16 blocks, the largest is about 4
_READING_BLOCK = 2048
_LINEAR_DB = 0.2


@contextmanager
def left_as_found(devices: Devices) -> Iterator[ExitStack]:
    """Whatever happens inside, end with the transmitter off, and the gains and carriers as they were."""
    with ExitStack() as stack:
        for radio in (devices.rx, devices.tx):
            found = radio.settings()
            stack.callback(radio.set_gain, found.gain_db)
            stack.callback(_tune_back, radio, found.frequency_hz)
        try:
            yield stack
        finally:
            devices.tx.stop()


def _tune_back(radio: Radio, frequency_hz: float) -> None:
    if radio.settings().frequency_hz != frequency_hz:
        radio.set_frequency(frequency_hz)


@contextmanager
def probing(devices: Devices) -> Iterator["Probe"]:
    """Send a tone and find it. The devices are left as found, and the transmitter off."""
    with left_as_found(devices) as stack:
        probe = Probe(devices, stack)
        probe.find()
        yield probe


def unclipped_capture(rx: Receiver, samples: int) -> Capture:
    """A capture at a gain that should not clip. A passing burst of interference is waited out."""
    for _ in range(3):
        if not (capture := gapless_capture(rx, samples)).clipped:
            return capture
    raise MeasurementError(
        f"{rx.name} clipped at gain {capture.settings.gain_db:g} dB, where it had not before, so something else is "
        "on the air or the bench was moved: switch the other source off or change frequency_hz, and calibrate again"
    )


def averaged_spectrum(iq: IQ, block: int = PERIOD) -> Real:
    """Power per bin in FFT order, averaged over whole blocks."""
    return np.mean([power_spectrum(part) for part in iq.reshape(-1, block)], axis=0, dtype=float)


def tone_waveform(level_dbfs: float, cycles: int = TONE_CYCLES) -> IQ:
    return (10 ** (level_dbfs / 20) * np.exp(2j * np.pi * cycles / PERIOD * np.arange(PERIOD))).astype(np.complex64)


class Probe:
    """Use `probing`. `tone_hz` is where the receiver hears the tone, and `sent_dbfs` the waveform's level."""

    def __init__(self, devices: Devices, stack: ExitStack) -> None:
        self.tx, self.rx, self.panel = devices.tx, devices.rx, devices.panel
        self.rate_hz = self.rx.settings().sample_rate_hz
        self.spacing_hz = self.tx.settings().sample_rate_hz * TONE_CYCLES / PERIOD
        """From the transmitter's carrier to the tone."""
        self.tone_hz = 0.0
        self.sent_dbfs = TONE_DBFS
        self._ceiling_db = self.tx.highest_gain_db()
        self._stack, self._pattern_saved = stack, False

    def send(self, level_dbfs: float = TONE_DBFS) -> None:
        self.tx.transmit(tone_waveform(level_dbfs))
        self.sent_dbfs = level_dbfs

    def show(self, pattern: ArrayLike) -> None:
        if not self._pattern_saved:
            self._stack.callback(self.panel.set_pattern, self.panel.read_pattern())
            self._pattern_saved = True
        self.panel.set_pattern(pattern)

    def capture(self, samples: int) -> Capture:
        return unclipped_capture(self.rx, samples)

    def powers(self, samples: int, block: int) -> Real:
        """The tone's power less the noise under it, in each block of one capture."""
        capture = self.capture(samples)
        readings = [read_tone(replace(capture, iq=part), self.tone_hz) for part in capture.iq.reshape(-1, block)]
        if readings[-1].detected:
            self.tone_hz = readings[-1].frequency_hz
        return np.array([reading.power - reading.noise_power for reading in readings])

    def tone_dbfs(self, wanted_margin_db: float = 0.05) -> Estimate:
        """The tone's level, from a longer capture if a short one is too noisy."""
        for blocks in (8, 64):
            power = Estimate.mean_of(self.powers(blocks * _READING_BLOCK, _READING_BLOCK))
            margin_db = float(decibels(power.value) - decibels(power.value - power.margin)) if power.value > 0 else 99.0
            if margin_db <= wanted_margin_db:
                break
        return Estimate(float(decibels(power.value)), margin_db)

    def level(self, target_dbfs: float = LEVEL_DBFS, spare_db: float = 20.0, only_down: bool = False) -> None:
        """Bring what the receiver hears to `target_dbfs`, or as near as the gains allow.

        The transmitter, whose gain is what beats noise, rises first, while the receiver stays `spare_db` above its
        lowest gain. Both move in whole decibels.
        """
        rx_gains, tx_low_db = self.rx.ranges().gain_db, self.tx.ranges().gain_db.low
        for _ in range(16):
            capture = gapless_capture(self.rx, PERIOD)
            change_db = round(min(target_dbfs - float(decibels(np.var(capture.iq))), _LARGEST_STEP_DB))
            if capture.clipped:
                change_db = min(change_db, -_LARGEST_STEP_DB)
            if only_down and change_db >= 0:
                return
            tx_db, rx_db = self.tx.settings().gain_db, capture.settings.gain_db
            above_lowest_db = rx_db + change_db - rx_gains.low
            rise_db = 0 if only_down or capture.clipped else min(max(above_lowest_db - spare_db, 0), _LARGEST_STEP_DB)
            new_tx_db = float(np.clip(tx_db + round(rise_db + min(above_lowest_db, 0)), tx_low_db, self._ceiling_db))
            new_rx_db = rx_gains.nearest(rx_db + change_db - (new_tx_db - tx_db))
            if abs(new_tx_db - tx_db) + abs(new_rx_db - rx_db) <= (0 if capture.clipped else 1):
                break
            # The receiver first, whose gain may be falling to make room.
            self.rx.set_gain(new_rx_db)
            self.tx.set_gain(new_tx_db)
        if capture.clipped:
            raise MeasurementError(
                f"{self.rx.name} clips at gain {rx_db:g} dB with the transmitter at {tx_db:g} dB: put an attenuator "
                "before the receiver, or switch off whatever else is on the air"
            )

    def back_off(self) -> None:
        """Lower the gain, for good, until the amplifier is linear. Compression mixes lines, and bends levels."""
        low_db = self.tx.ranges().gain_db.low
        while (gain_db := self.tx.settings().gain_db) > low_db:
            self.send(TONE_DBFS - 6)
            soft = self.tone_dbfs()
            self.send()
            loud = self.tone_dbfs()
            if 6 - (loud.value - soft.value) < _LINEAR_DB + loud.margin + soft.margin:
                return
            self._ceiling_db = self.tx.set_gain(max(gain_db - 4, low_db))

    def retune(self, frequency_hz: float) -> None:
        """Move the transmitter to `frequency_hz`, and the receiver so that the tone stays where it is."""
        before_hz = self.tx.settings().frequency_hz
        heard_hz = self.rx.settings().frequency_hz + self.tone_hz
        self._listen(heard_hz * (self.tx.set_frequency(frequency_hz) + self.spacing_hz) / (before_hz + self.spacing_hz))

    def find(self) -> None:
        """Look for the tone wherever the clocks may put it and, in case of a null, with other patterns too."""
        self.tx.set_gain(max(self.tx.highest_gain_db() - _FIRST_BACK_OFF_DB, self.tx.ranges().gain_db.low))
        carrier_hz, rng = self.tx.settings().frequency_hz, np.random.default_rng(0)
        farthest = int(np.ceil(1e-6 * MAX_CLOCK_OFFSET_PPM * carrier_hz / (0.3 * self.rate_hz)))
        heard = False
        for attempt in range(4):
            if attempt:
                self.show(rng.random(self.panel.layout.shape) < 0.5)
            for step in sorted(range(-farthest, farthest + 1), key=abs):
                if attempt or step:
                    self.rx.set_frequency(self.rx.ranges().frequency_hz.nearest(carrier_hz + 0.3 * step * self.rate_hz))
                if (tone_hz := self._spot_tone()) is None:
                    continue
                heard = True
                self._listen(self.rx.settings().frequency_hz + tone_hz)
                self.level()
                reading = read_tone(self.capture(16 * PERIOD), self.tone_hz)
                noise_power = reading.noise_power / (2 * LOBE_BINS + 1) * 16 * PERIOD
                if decibels(reading.power) - decibels(noise_power) > MIN_SNR_DB:
                    self.tone_hz = reading.frequency_hz
                    return
                break
        raise MeasurementError(
            f"{'the signal is too weak to calibrate with' if heard else 'no signal: the receiver hears no tone'} at "
            f"tx gain {self.tx.settings().gain_db:g} dB. Check the antennas and cables, shorten the path, or raise "
            "max_tx_gain_db. `ris-testbed doctor` tests each part."
        )

    def _listen(self, heard_hz: float) -> None:
        """Tune the receiver for a tone that its own crystal puts at `heard_hz`."""
        wanted_hz = heard_hz - self.spacing_hz - DETUNING * self.rate_hz
        self.tone_hz = heard_hz - self.rx.set_frequency(self.rx.ranges().frequency_hz.nearest(wanted_hz))

    def _spot_tone(self) -> float | None:
        """The frequency of the line that moves when the waveform does, as spurs, DC and other transmitters do not."""
        self.tx.transmit(tone_waveform(TONE_DBFS, SECOND_TONE_CYCLES))
        self.level()
        second = self._referred_spectrum()
        self.send()
        self.level(only_down=True)
        first = self._referred_spectrum()
        shift = round(self.spacing_hz / self.rate_hz * PERIOD * (1 - SECOND_TONE_CYCLES / TONE_CYCLES))
        evidence = np.minimum(first / second, np.roll(second / first, shift))
        if not (lines := evidence > _LINE_RATIO).any():
            return None
        return float(np.fft.fftfreq(PERIOD)[np.argmax(first * lines)] * self.rate_hz)

    def _referred_spectrum(self) -> Real:
        """Referred to unit gain. A line in a noiseless spectrum still has a floor under it."""
        capture = self.capture(16 * PERIOD)
        spectrum = averaged_spectrum(capture.iq)
        gains_db = capture.settings.gain_db + self.tx.settings().gain_db
        return (spectrum + 1e-7 * spectrum.max() + 1e-30) / 10 ** (gains_db / 10)
