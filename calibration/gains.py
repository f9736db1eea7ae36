"""The noise floor, what each gain setting really gives, and the gains to work at."""

import math
from collections.abc import Iterable

import numpy as np
import scipy.fft
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from calibration.compression import LINEAR_DB, Compression
from calibration.estimates import NORMAL_95, Curve, Estimate, Record, Steps, decibels, no_steps
from calibration.power import gapless_capture
from calibration.probe import TONE_DBFS, Probe, left_as_found, probing
from firmware_interface.contract import Devices, Radio
from firmware_interface.errors import MeasurementError
from firmware_interface.settings import Range

NOISE_BLOCKS, NOISE_BLOCK = 16, 1024
LOUDEST_NOISE_DBFS = -22.0
SWEPT_DBFS = (-45.0, -11.0)
MOST_MARGIN_DB = 0.2
ROUNDING_DBFS = -74.0
FAINTEST_UNDITHERED_DBFS = -55.0

WAVEFORM_DBFS = -12.0
"""The rms of the modem's bursts, for which gains are advised."""
CREST_DB = 8.0
HEADROOM_DB = CREST_DB + 6
"""From the rms to full scale: the highest peaks of QAM, and some to spare."""
PEAK_DB, PEAK_LOSS_DB = 6.0, 0.5
"""Peaks this far over the rms may lose this much, which keeps the distortion near -36 dB."""
SNR_GIVEN_UP_DB = 0.2


class GainErrors(Record, frozen=True):
    """True gain less the setting, in dB against the setting. Only differences can be seen, so each median is zero."""

    tx_db: Curve
    rx_db: Curve
    link_db: float
    """Captured dBFS less the sent dBFS and both true gains, with the pattern that was on show."""

    def level_dbfs(self, tx_gain_db: float, rx_gain_db: ArrayLike) -> NDArray[np.float64]:
        """The rms at which the modem's bursts would be captured, if nothing compressed or clipped."""
        sent_db = WAVEFORM_DBFS + tx_gain_db + self.tx_db.at(tx_gain_db)
        return sent_db + self.link_db + np.asarray(rx_gain_db) + self.rx_db.at(rx_gain_db)


class GainAdvice(Record, frozen=True):
    tx_gain_db: float
    rx_gain_db: float
    level_dbfs: float
    snr_db: float
    """Over the whole band. At two samples a symbol, Es/N0 is 3 dB more."""


def measure_noise_floor(devices: Devices, progress: Steps = no_steps) -> Curve:
    """Noise in dBFS over the sample rate, against the rx gain, up to the highest gain at which it does not clip."""
    rx, points = devices.rx, {}
    gains_db = _whole_steps(rx.ranges().gain_db.low, rx.ranges().gain_db.high)
    # The density is read clear of DC and of the edges, where a real receiver's filter lowers it.
    flat = np.abs(np.abs(scipy.fft.fftfreq(NOISE_BLOCK)) - 0.185) < 0.165
    with left_as_found(devices):
        devices.tx.stop()
        for done, gain_db in enumerate(gains_db):
            progress(done, len(gains_db))
            gain_db = rx.set_gain(gain_db)
            captures = (gapless_capture(rx, NOISE_BLOCKS * NOISE_BLOCK) for _ in range(3))
            if (capture := next((capture for capture in captures if not capture.clipped), None)) is None:
                break
            spectra = np.abs(scipy.fft.fft(capture.iq.reshape(NOISE_BLOCKS, -1), norm="ortho")[:, flat]) ** 2
            blocks_dbfs = decibels(spectra.mean(axis=1))
            # Blocks that hold someone else's packet stand far out of the others.
            points[gain_db] = Estimate.mean_of(blocks_dbfs[blocks_dbfs <= np.quantile(blocks_dbfs, 0.25) + 1])
    progress(len(gains_db), len(gains_db))
    if not points:
        raise MeasurementError(
            f"{rx.name} clips at its lowest gain with the transmitter off: switch off whatever else is on the air, "
            "or put an attenuator before the receiver"
        )
    return Curve.through(points)


def measure_gain_errors(
    devices: Devices, noise_dbfs: Curve, compression: Compression, progress: Steps = no_steps
) -> GainErrors:
    """Step each radio's gain by whole decibels, as far as the tone can be read, with the amplifier kept linear."""
    amplifier, tx, rx = compression.amplifier(), devices.tx, devices.rx
    linear_db = amplifier.drive_db(LINEAR_DB / 2) if amplifier else compression.highest_drive_db
    sent_dbfs = float(np.clip(linear_db - tx.highest_gain_db(), -30, TONE_DBFS))
    tx_high_db = tx.highest_gain_db() + min(math.floor(linear_db - sent_dbfs - tx.highest_gain_db() + 0.5), 0)
    tx_gains = replace(tx.ranges().gain_db, high=max(tx_high_db, tx.ranges().gain_db.low))
    quiet_db = [gain for gain, noise in zip(noise_dbfs.x, noise_dbfs.y, strict=True) if noise < LOUDEST_NOISE_DBFS]
    rx_gains = replace(rx.ranges().gain_db, high=max(quiet_db, default=noise_dbfs.x[0]))
    # A converter is linear below its last bit only if noise dithers it.
    least_dbfs = -math.inf if min(noise_dbfs.y) > ROUNDING_DBFS + 3 else FAINTEST_UNDITHERED_DBFS
    with probing(devices) as probe:
        probe.send(sent_dbfs)
        probe.level()
        start_db = {tx: tx_gains.nearest(tx.settings().gain_db), rx: rx_gains.nearest(rx.settings().gain_db)}
        curves: list[Curve] = []
        for swept, gains, helper, helper_gains in ((tx, tx_gains, rx, rx_gains), (rx, rx_gains, tx, tx_gains)):
            points: dict[float, Estimate] = {}
            for end_db in (gains.low, gains.high):
                progress(2 * len(curves) + bool(points), 4)
                for radio, gain_db in start_db.items():
                    radio.set_gain(gain_db)
                points |= _walk(probe, swept, _whole_steps(start_db[swept], end_db), helper, helper_gains, least_dbfs)
            if not points:
                raise MeasurementError("the signal is too weak to compare gain settings: shorten the path")
            median_db = float(np.median([point.value for point in points.values()]))
            curves.append(Curve.through({x: replace(y, value=y.value - median_db) for x, y in points.items()}))
    progress(4, 4)
    return GainErrors(curves[0], curves[1], median_db - sent_dbfs - float(curves[0].at(start_db[tx])))


def _whole_steps(first_db: float, last_db: float) -> list[float]:
    return [first_db + math.copysign(step, last_db - first_db) for step in range(int(abs(last_db - first_db)) + 1)]


def _walk(
    probe: Probe, swept: Radio, gains_db: Iterable[float], helper: Radio, helper_gains: Range, least_dbfs: float
) -> dict[float, Estimate]:
    """The level less both gains at each of `gains_db`.

    `helper` keeps the level in range. Each of its moves is measured too, so that its own errors drop out.
    """
    points: dict[float, Estimate] = {}
    helped_db, doubt_db = helper.settings().gain_db, 0.0
    for gain_db in gains_db:
        gain_db = swept.set_gain(gain_db)
        heard = probe.tone_dbfs(0.1)
        # The radios' gains wander a little even within a sweep.
        margin_db = math.hypot(heard.margin, doubt_db, NORMAL_95 * 0.005)
        if margin_db > MOST_MARGIN_DB or heard.value < least_dbfs:
            break
        points[gain_db] = Estimate(heard.value - gain_db - helped_db, margin_db)
        if SWEPT_DBFS[0] < heard.value < SWEPT_DBFS[1]:
            continue
        before_db = helper.settings().gain_db
        after_db = helper_gains.nearest(before_db + round(sum(SWEPT_DBFS) / 2 - heard.value))
        if abs(after_db - before_db) >= 5:
            heard = probe.tone_dbfs(0.02)
            helper.set_gain(after_db)
            again = probe.tone_dbfs(0.02)
            helped_db, doubt_db = (
                helped_db + again.value - heard.value,
                math.hypot(doubt_db, heard.margin, again.margin),
            )
        elif heard.value >= SWEPT_DBFS[1]:
            break
    return points


def advise_gains(noise_dbfs: Curve, compression: Compression, errors: GainErrors) -> GainAdvice:
    """The most power that leaves the amplifier clean, and the least rx gain that gives up next to none of the SNR.

    They suit the modem's bursts through the pattern with which `errors` was measured, so show the strongest.
    """
    amplifier, rx_gains_db = compression.amplifier(), np.array(noise_dbfs.x)
    clean_db = amplifier.drive_db(PEAK_LOSS_DB) - WAVEFORM_DBFS - PEAK_DB if amplifier else math.inf
    highest_db = compression.highest_drive_db - math.ceil(max(compression.highest_drive_db - clean_db, 0))
    for tx_gain_db in _whole_steps(highest_db, min(highest_db, errors.tx_db.x[0])):
        levels_dbfs = errors.level_dbfs(tx_gain_db, rx_gains_db)
        totals_dbfs = decibels(10 ** (levels_dbfs / 10) + 10 ** (np.array(noise_dbfs.y) / 10))
        if totals_dbfs[0] <= -HEADROOM_DB:
            break
    snrs_db = np.where(
        totals_dbfs <= max(-HEADROOM_DB, totals_dbfs[0]), levels_dbfs - np.maximum(noise_dbfs.y, ROUNDING_DBFS), -np.inf
    )
    index = int(np.argmax(snrs_db >= snrs_db.max() - SNR_GIVEN_UP_DB))
    return GainAdvice(
        tx_gain_db, noise_dbfs.x[index], round(float(levels_dbfs[index]), 1), round(float(snrs_db[index]), 1)
    )
