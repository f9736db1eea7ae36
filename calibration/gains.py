"""What each gain setting really gives, and the gains to work at."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from calibration.compression import LINEAR_DB, Compression
from calibration.estimates import Curve, Estimate, Real, Record, Steps, decibels, no_steps, student_95
from calibration.measure.gain import ClippingError, fit_gain, gain_settings, headroom
from calibration.probe import DITHERED_DB, TONE_DBFS, Probe, probing
from firmware_interface.contract import Radio
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError
from firmware_interface.settings import Range

LOUDEST_NOISE_DBFS = -22.0
QUIET_HEADROOM_DB = 8.0
REPEATS = 8
SWEPT_DBFS = (-45.0, -11.0)
MOST_MARGIN_DB = 0.2
TWELVE_BIT_ROUNDING_DBFS = -74.0
FAINTEST_UNDITHERED_DB = 19.0
"""Where noise does not dither the converter, a tone is read only this far or more above the rounding noise."""

WAVEFORM_DBFS = -12.0
"""The rms of the modem's bursts, for which gains are advised."""
CREST_DB = 8.0
HEADROOM_DB = CREST_DB + 6
"""From the rms to full scale: the highest peaks of QAM, and some to spare."""
PEAK_DB, PEAK_LOSS_DB = 6.0, 0.5
"""Peaks this far over the rms may lose this much, which keeps the distortion near -36 dB."""
SNR_GIVEN_UP_DB = 0.2
LEAST_HELPER_MOVE_DB = 5
"""Each move of the radio that keeps the level in range adds to the margins, so a smaller one is not made."""


class GainErrors(Record, frozen=True, omit_defaults=True):
    """True gain less the setting, in dB against the setting. Only differences can be seen, so each median is zero."""

    tx_db: Curve
    rx_db: Curve
    link_db: float
    """Captured dBFS less the sent dBFS and both true gains, with the pattern that was on show."""
    rounding_dbfs: float = TWELVE_BIT_ROUNDING_DBFS
    """The noise that the step between the receiver's sample values adds."""

    def level_dbfs(self, tx_gain_db: float, rx_gain_db: ArrayLike) -> Real:
        """The rms at which the modem's bursts would be captured, if nothing compressed or clipped."""
        sent_db = WAVEFORM_DBFS + tx_gain_db + self.tx_db.at(tx_gain_db)
        return sent_db + self.link_db + np.asarray(rx_gain_db) + self.rx_db.at(rx_gain_db)


class GainAdvice(Record, frozen=True):
    tx_gain_db: float
    rx_gain_db: float
    level_dbfs: float
    snr_db: float
    """The SNR over the whole band. At two samples a symbol, Es/N0 is 3 dB more."""


def measure_gain_errors(
    devices: Devices, noise_dbfs: Curve, compression: Compression, progress: Steps = no_steps
) -> GainErrors:
    """Step each radio's gain by about a decibel, as far as the tone can be read, with the amplifier kept linear."""
    amplifier, tx, rx = compression.amplifier(), devices.tx, devices.rx
    linear_db = amplifier.input_db(LINEAR_DB / 2) if amplifier else compression.highest_drive_db
    sent_dbfs = float(np.clip(linear_db - tx.highest_gain_db(), -30, TONE_DBFS))
    tx_high_db = tx.highest_gain_db() + min(round(linear_db - sent_dbfs - tx.highest_gain_db()), 0)
    quiet_db = [gain for gain, noise in zip(noise_dbfs.x, noise_dbfs.y, strict=True) if noise < LOUDEST_NOISE_DBFS]
    with probing(devices) as probe:
        rx_high_db = _highest_quiet_gain_db(probe, max(quiet_db, default=noise_dbfs.x[0]))
        gains_db = {
            tx: replace(tx.ranges().gain_db, high=max(tx_high_db, tx.ranges().gain_db.low)),
            rx: replace(rx.ranges().gain_db, high=rx_high_db),
        }
        probe.send(sent_dbfs)
        probe.level()
        rounding_dbfs = round(float(decibels(probe.link.rounding_power)), 1)
        # A converter is linear below its last bit only if noise dithers it.
        is_dithered = min(noise_dbfs.y) > rounding_dbfs + DITHERED_DB
        sweep = _GainSweep(probe, gains_db, -math.inf if is_dithered else rounding_dbfs + FAINTEST_UNDITHERED_DB)
        progress(0, 2)
        tx_db, _ = sweep.errors_db(tx, helper=rx)
        progress(1, 2)
        rx_db, median_db = sweep.errors_db(rx, helper=tx)
    progress(2, 2)
    return GainErrors(tx_db, rx_db, median_db - sent_dbfs - float(tx_db.at(sweep.start_db[tx])), rounding_dbfs)


def _highest_quiet_gain_db(probe: Probe, gain_db: float) -> float:
    """`gain_db`, or less where other signals would leave the tone no room."""
    probe.hold.fall_silent()
    probe.hold.set_rx_gain(gain_db)
    return fit_gain(probe.hold, probe.hear_level, headroom(QUIET_HEADROOM_DB))


class _GainSweep:
    """Walks one radio's gain down and up from where the probe is levelled, while the other keeps the level in range."""

    def __init__(self, probe: Probe, gains_db: dict[Radio, Range], faintest_dbfs: float) -> None:
        self._probe, self._gains_db, self._faintest_dbfs = probe, gains_db, faintest_dbfs
        self._swept_dbfs = max(SWEPT_DBFS[0], faintest_dbfs + 8), SWEPT_DBFS[1]
        self.start_db = {
            radio: probe.hold.set_gain(radio, gains.nearest(radio.settings().gain_db))
            for radio, gains in gains_db.items()
        }
        # Gains wander from one capture to the next, which the scatter within a capture does not show.
        repeats = [probe.tone_dbfs() for _ in range(REPEATS)]
        scatter_db = student_95(REPEATS - 1) * np.std([repeat.value for repeat in repeats], ddof=1)
        self._wander_db = math.sqrt(max(scatter_db**2 - np.mean([repeat.margin**2 for repeat in repeats]), 0.01**2))

    def errors_db(self, swept: Radio, helper: Radio) -> tuple[Curve, float]:
        """The curve, and the median that was taken off it: the level less both gains."""
        gains_db = self._gains_db[swept]
        points: dict[float, Estimate] = {}
        for end_db in (gains_db.low, gains_db.high):
            with suppress(ClippingError):  # another's long burst ends the walk, and spoils none of its points
                for gain_db, point in self._walk(swept, end_db, helper):
                    points[gain_db] = point
        if not points:
            raise MeasurementError("the signal is too weak to compare gain settings: shorten the path")
        median_db = float(np.median([point.value for point in points.values()]))
        return Curve.through({x: replace(y, value=y.value - median_db) for x, y in points.items()}), median_db

    def _walk(self, swept: Radio, end_db: float, helper: Radio) -> Iterator[tuple[float, Estimate]]:
        """Each move of `helper` is measured too, so that its own errors drop out."""
        gains_db = self._gains_db[swept]
        helped_db, doubt_db = self._probe.hold.set_gain(helper, self.start_db[helper]), self._wander_db
        last_db = None
        for asked_db in gain_settings(gains_db, self.start_db[swept], end_db):
            if (gain_db := self._probe.hold.set_gain(swept, asked_db)) == last_db:  # a table of gains has gaps
                continue
            last_db = gain_db
            heard = self._probe.tone_dbfs(0.1)
            if heard.margin > MOST_MARGIN_DB or heard.value < self._faintest_dbfs:
                break
            yield gain_db, Estimate(heard.value - gain_db - helped_db, math.hypot(heard.margin, doubt_db))
            if self._swept_dbfs[0] < heard.value < self._swept_dbfs[1]:
                continue
            before_db = helper.settings().gain_db
            after_db = self._gains_db[helper].nearest(before_db + round(sum(self._swept_dbfs) / 2 - heard.value))
            if abs(after_db - before_db) >= LEAST_HELPER_MOVE_DB:
                heard = self._probe.tone_dbfs(0.02)
                self._probe.hold.set_gain(helper, after_db)
                again = self._probe.tone_dbfs(0.02)
                helped_db += again.value - heard.value
                doubt_db = math.hypot(doubt_db, heard.margin, again.margin, self._wander_db, self._wander_db)
            elif heard.value >= self._swept_dbfs[1]:
                break


def advise_gains(noise_dbfs: Curve, compression: Compression, errors: GainErrors, tx_gains_db: Range) -> GainAdvice:
    """The most power that leaves the amplifier clean, and the least rx gain that gives up next to none of the SNR.

    They suit the modem's bursts through the pattern with which `errors` was measured, so show the strongest.
    """
    amplifier, rx_gains_db = compression.amplifier(), np.array(noise_dbfs.x)
    clean_db = amplifier.input_db(PEAK_LOSS_DB) - WAVEFORM_DBFS - PEAK_DB if amplifier else math.inf
    settings_db = gain_settings(tx_gains_db, compression.highest_drive_db, tx_gains_db.low)
    clean_settings_db = [gain_db for gain_db in settings_db if gain_db <= clean_db] or settings_db[-1:]
    for tx_gain_db in clean_settings_db:
        levels_dbfs = errors.level_dbfs(tx_gain_db, rx_gains_db)
        totals_dbfs = decibels(10 ** (levels_dbfs / 10) + 10 ** (np.array(noise_dbfs.y) / 10))
        if totals_dbfs[0] <= -HEADROOM_DB or tx_gain_db <= errors.tx_db.x[0]:
            break
    snrs_db = np.where(
        totals_dbfs <= max(-HEADROOM_DB, totals_dbfs[0]),
        levels_dbfs - np.maximum(noise_dbfs.y, errors.rounding_dbfs),
        -np.inf,
    )
    index = int(np.argmax(snrs_db >= snrs_db.max() - SNR_GIVEN_UP_DB))
    return GainAdvice(
        tx_gain_db, noise_dbfs.x[index], round(float(levels_dbfs[index]), 1), round(float(snrs_db[index]), 1)
    )
