"""Where the transmitter stops being linear. Its input level is the waveform's level in dBFS plus the tx gain."""

import math
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from calibration.estimates import NORMAL_95, Curve, Estimate, Real, Record, Steps, no_steps, student_95
from calibration.measure.gain import lowered
from calibration.probe import probing
from firmware_interface.devices import Devices
from firmware_interface.errors import MeasurementError

LEVELS_DBFS = np.arange(0, -36.1, -1.5)
"""The waveform is scaled rather than the gain, because a converter is more linear than an attenuator is exact."""
LINEAR_DB = 0.05
MOST_MARGIN_DB = 0.3
MIN_POINTS = 8
OTHER_LINES_DB = 0.2
"""The image and the leakage reach the amplifier too, and can move the point this far."""
BACK_OFF_DB = 15
"""The tx gain is lowered by this much, and the sweep repeated, if even the softest tone was compressed."""


class Amplifier(NamedTuple):
    """Rapp's model of an amplifier's compression."""

    one_db_input_db: float
    smoothness: float

    @property
    def saturation_db(self) -> float:
        """The input level at which a linear amplifier would give the saturated output."""
        return self.one_db_input_db - _knee_db(1.0, self.smoothness)

    def loss_db(self, input_db: ArrayLike) -> Real:
        scale = self.smoothness * math.log(10) / 10
        return np.logaddexp(0, scale * (np.asarray(input_db) - self.saturation_db)) / scale

    def input_db(self, loss_db: float) -> float:
        return self.saturation_db + _knee_db(loss_db, self.smoothness)


def _knee_db(loss_db: float, smoothness: float) -> float:
    return 10 / smoothness * math.log10(10 ** (smoothness * loss_db / 10) - 1)


class Compression(Record, frozen=True):
    one_db_drive_db: Estimate | None
    """The input level that loses 1 dB. It is None if the highest input level loses less."""
    highest_drive_db: float
    """The highest input level that was tried."""
    gain_change_db: Curve
    """The change from the linear gain, against the input level."""

    def amplifier(self) -> Amplifier | None:
        """A curve through the readings, to be trusted up to `highest_drive_db`. None if they show no compression."""
        amplifier = _fit(self.gain_change_db)[0]
        return amplifier if amplifier.loss_db(self.highest_drive_db) > LINEAR_DB else None


def measure_compression(devices: Devices, progress: Steps = no_steps) -> Compression:
    """Step a tone down from full scale at the highest gain that the rig allows and the receiver can take."""
    with probing(devices) as probe:
        probe.send(0.0)
        probe.level(spare_db=0)
        while True:
            gain_db, points = probe.tx.settings().gain_db, {}
            for done, level_dbfs in enumerate(LEVELS_DBFS):
                progress(done, len(LEVELS_DBFS))
                probe.send(level_dbfs)
                if (heard := probe.tone_dbfs(0.03)).margin <= MOST_MARGIN_DB:
                    points[gain_db + level_dbfs] = Estimate(heard.value - level_dbfs, heard.margin)
            if len(points) < MIN_POINTS:
                raise MeasurementError(
                    "the signal is too weak to follow down to where the transmitter is linear: shorten the path"
                )
            amplifier, linear_db, margin_db = _fit(Curve.through(points))
            if amplifier.loss_db(min(points)) < 2 * LINEAR_DB or gain_db - BACK_OFF_DB < probe.tx.ranges().gain_db.low:
                break
            if amplifier.loss_db(gain_db) < 6:
                break  # so gentle a curve has no point that a lower gain would still reach
            probe.hold.set_tx_gain(lowered(probe.tx.ranges().gain_db, gain_db, BACK_OFF_DB))
    progress(len(LEVELS_DBFS), len(LEVELS_DBFS))
    curve = Curve.through({level: Estimate(point.value - linear_db, point.margin) for level, point in points.items()})
    reached = amplifier.one_db_input_db <= gain_db
    point = Estimate(amplifier.one_db_input_db, math.hypot(margin_db, OTHER_LINES_DB))
    return Compression(point if reached else None, gain_db, curve)


def _fit(curve: Curve) -> tuple[Amplifier, float, float]:
    """The amplifier, its linear gain, and the margin of its 1 dB point, which a poor fit widens."""
    inputs_db, gains_db = np.array(curve.x), np.array(curve.y)
    errors_db = np.hypot(np.array(curve.margins) / NORMAL_95, 0.01)

    def misfit(values: Real) -> Real:
        return (values[2] - Amplifier(*values[:2]).loss_db(inputs_db) - gains_db) / errors_db

    linear_db = np.median(gains_db[: len(gains_db) // 3])
    start_db = np.max(inputs_db[gains_db > linear_db - 1])
    bounds = [inputs_db[0] - 30, 0.5, -np.inf], [inputs_db[-1] + 30, 20, np.inf]
    fit = scipy.optimize.least_squares(misfit, [start_db, 2, linear_db], bounds=bounds)
    freedom = len(inputs_db) - 3
    variance = np.linalg.pinv(fit.jac.T @ fit.jac)[0, 0] * max(2 * fit.cost / freedom, 1)
    return Amplifier(*fit.x[:2].tolist()), float(fit.x[2]), student_95(freedom) * math.sqrt(variance)
