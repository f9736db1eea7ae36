"""Whether a run's reference points, which repeat one setting, differ by more than their intervals allow."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from testbed.experiments.columns import PACKET_COLUMNS, interval_columns, measured_columns, qualified, split_unit
from testbed.experiments.results import RunResults
from testbed.experiments.tallies import TALLY_COLUMNS, counts_errors
from testbed.measure.sounding.features import Floats, is_angle_feature, is_path_loss, sounded_bandwidth_hz
from testbed.phy.statistics import CONFIDENCE, rate_interval

FALSE_ALARMS = 0.01
"""The highest chance that a steady run is said to have drifted, however many references it has."""

# Standard deviations on a steady simulated link, rounded up. Rows state no interval for these quantities.
_FRAME_ESN0_DB = 0.35
_STRUCK_FRAME_ESN0_DB = 1.5
_POINT_ESN0_DB = 0.03
_GAIN_STEP_DB = 0.15
_POINT_POWER_DB = 0.005
_PATH_LOSS_DB = 0.1
_K_FACTOR_DB = 0.5
_DELAY_SPREAD_SHARE = 0.02

_POWERS = ("power_dbfs", "s21_db")
_LOSSLESS_ESN0_DB = 3.0
"""Above this Es/N0, noise alone loses no frames."""
_BURST_WIDENING = 1.5
"""An interval that reaches this many times as high as that of independent errors points to bursts of interference."""
_LEVEL = (1 + CONFIDENCE) / 2


@dataclass(frozen=True)
class DriftSeries:
    """One quantity at the reference points that could measure it. Each array is (references,)."""

    name: str
    unit: str
    points: Floats
    values: Floats
    below: Floats
    """From the value to the lower end of its 95% interval."""
    above: Floats
    degrees_of_freedom: float = np.inf
    is_level: bool = True
    """Whether a difference describes its change, where an error rate changes by factors."""

    def drift(self, false_alarms: float) -> tuple[int, int] | None:
        """The places of the two references that disagree most, in order, if chance does not explain them.

        Every pair gets an equal share of `false_alarms`, so the choice of the worst pair raises no more.
        """
        pairs = len(self.values) * (len(self.values) - 1) / 2
        strict, usual = scipy.special.stdtrit(self.degrees_of_freedom, [false_alarms / pairs / 2, _LEVEL])
        widening = -strict / usual
        reach = widening / np.sqrt(2)
        high, low = int(np.argmax(self.values - reach * self.below)), int(np.argmin(self.values + reach * self.above))
        if self.values[high] - self.values[low] > widening * np.hypot(self.below[high], self.above[low]):
            return min(high, low), max(high, low)
        return None

    def amount(self, change: float) -> str:
        return f"{change:.2f} dB" if self.unit == "dB" else f"{change:.3g} {self.unit}".strip()

    def describe(self, first: int, last: int) -> str:
        before, after = self.values[first], self.values[last]
        if self.is_level:
            change = f"{'rose' if after > before else 'fell'} by {self.amount(abs(after - before))}"
        else:
            change = f"went from {before:.1e} to {after:.1e}"
        return f"{self.name} {change} between points {self.points[first]:.0f} and {self.points[last]:.0f}"


def reference_tracks(run: RunResults) -> list[DriftSeries]:
    """What two references or more measured, the level first."""
    rows = run.results[run.results.reference == 1]
    if len(rows) < 2:
        return []
    columns = measured_columns(run)
    tracks: list[DriftSeries] = []
    if counts_errors(run):
        tracks += _error_tracks(rows)
        columns = [column for column in columns if column not in (*TALLY_COLUMNS, *PACKET_COLUMNS)]
    powers = [column for column in columns if column.endswith(_POWERS) and interval_columns(column, columns)]
    powers = powers if "readings" in columns else []
    tracks += [_power_track(rows, column) for column in powers]
    if "predicted" in columns:
        tracks += _scenario_tracks(rows)
    tracks += _stated_tracks(rows, [column for column in columns if column not in powers], takes_any=not tracks)
    return [track for track in tracks if len(track.values) > 1]


def describe_drift(run: RunResults) -> list[str]:
    """One sentence, or none for a run without references to compare."""
    tracks = reference_tracks(run)
    if not tracks:
        return []
    if np.isnan(tracks[0].above).any():
        span = tracks[0].amount(float(np.ptp(tracks[0].values)))
        if tracks[0].degrees_of_freedom == 0:
            return [
                f"The reference points span {span}. One reading has no interval to judge that by: raise stop.readings."
            ]
        return [f"The reference points span {span} in {tracks[0].name}, which has no interval to judge that by."]
    changes = [track.describe(*pair) for track in tracks if (pair := track.drift(FALSE_ALARMS / len(tracks)))]
    if not changes:
        return [f"The {run.results.reference.sum()} reference points agree within their intervals."]
    return [
        f"The reference points drifted beyond their intervals: {', and '.join(changes)}. "
        "Other points may be off by as much, which their own intervals do not include."
    ]


def _error_tracks(rows: pd.DataFrame) -> Iterator[DriftSeries]:
    heard = rows.dropna(subset="esn0_db")
    frame_db = _STRUCK_FRAME_ESN0_DB if _met_bursts(heard) else _FRAME_ESN0_DB
    variance = frame_db**2 / (heard.frames_sent - heard.frames_lost) + _POINT_ESN0_DB**2
    # The gain follows a drifting link when a point aims at an Es/N0.
    gains_db = heard.get("errors_tx_gain_db", heard.get("tx_gain_db"))
    if gains_db is not None and gains_db.nunique() > 1:
        yield _track("Es/N0 at equal gain", "dB", heard, heard.esn0_db - gains_db, variance + _GAIN_STEP_DB**2)
        return  # each aim lands a little elsewhere, and the SER with it
    yield _track("Es/N0", "dB", heard, heard.esn0_db, variance)
    columns = rows.point, rows.ser, rows.ser - rows.ser_low, rows.ser_high - rows.ser
    points, ser, below, above = np.array(columns, float)
    yield DriftSeries("the SER", "", points, ser, below, above, is_level=False)


def _met_bursts(rows: pd.DataFrame) -> bool:
    """Whether an interval is far wider than independent errors give, with neither noise nor few frames to blame."""
    telling = rows[(rows.esn0_db > _LOSSLESS_ESN0_DB) & (rows.frames_sent > 2)]
    counts = zip(telling.symbol_errors, telling.symbols, telling.ser_high, strict=True)
    return any(high > _BURST_WIDENING * rate_interval(errors, symbols)[1] for errors, symbols, high in counts)


def _power_track(rows: pd.DataFrame, column: str) -> DriftSeries:
    """A few readings estimate their scatter poorly, so the references pool it."""
    heard = rows.dropna(subset=column)
    degrees = heard.readings - 1
    variance = (
        ((heard[qualified(column, "high")] - heard[column]) / scipy.special.stdtrit(degrees, _LEVEL)).pow(2).mean()
    )
    receiver = "_".join(column.split("_")[:-2])
    name = f"the power at {receiver}" if receiver else "the power"
    return _track(name, "dB", heard, heard[column], variance + _POINT_POWER_DB**2, degrees.sum())


def _stated_tracks(rows: pd.DataFrame, columns: list[str], takes_any: bool) -> list[DriftSeries]:
    """A track for each column that has an interval. If none has, `takes_any` lets the first stand without one."""
    numbers = [column for column in columns if rows[column].dtype.kind in "iuf"]
    with_intervals = [column for column in numbers if interval_columns(column, numbers)]
    tracks = []
    for column in with_intervals or (numbers[:1] if takes_any else []):
        ends = list(interval_columns(column, numbers) or ())
        heard = rows[np.isfinite(rows[[column, *ends]]).all(axis=1)]
        values, unit = heard[column].to_numpy(float), split_unit(column)[1]
        below, above = np.abs(heard[ends].to_numpy(float).T - values) if ends else np.full((2, len(heard)), np.nan)
        unit = "dB" if unit.startswith("dB") else unit
        tracks.append(DriftSeries(column, unit, heard["point"].to_numpy(float), values, below, above))
    return tracks


def _scenario_tracks(rows: pd.DataFrame) -> Iterator[DriftSeries]:
    for name in sorted(filter(sounded_bandwidth_hz, rows.columns), reverse=True):
        if is_angle_feature(name):
            continue
        if is_path_loss(name):
            yield _track("the path loss", "dB", rows, rows[name], _PATH_LOSS_DB**2)
        elif name.endswith("_db"):
            yield _track("the K-factor", "dB", rows, rows[name], _K_FACTOR_DB**2)
        else:
            yield _track("the delay spread", "ns", rows, rows[name], (_DELAY_SPREAD_SHARE * rows[name]) ** 2)


def _track(
    name: str, unit: str, rows: pd.DataFrame, values: ArrayLike, variance: ArrayLike, degrees: float = np.inf
) -> DriftSeries:
    margins = np.broadcast_to(scipy.special.stdtrit(degrees, _LEVEL) * np.sqrt(np.asarray(variance, float)), len(rows))
    return DriftSeries(name, unit, rows.point.to_numpy(float), np.asarray(values, float), margins, margins, degrees)
