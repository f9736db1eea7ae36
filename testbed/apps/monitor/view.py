"""What the monitor knows: the latest snapshot, the last minute of readings, and how far to trust them."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from calibration.estimates import decibels
from firmware_interface.samples import IQ
from testbed.apps.monitor.sweep_curves import Curve
from testbed.apps.monitor.tap import Tap
from testbed.experiments.live_feed import Reading, Snapshot

HISTORY_S = 60.0
HISTORY_STEP_S = 1 / 3
"""The history moves in steps of about two pixels, which spares the browser most of its drawing."""
MAX_HISTORY = 2400
STALE_S = 2.0
FLOOR_DBFS = -200.0


@dataclass(frozen=True)
class Status:
    kind: Literal["live", "warning", "fault", "stale", "waiting", "asking", "ended"]
    text: str


@dataclass(frozen=True)
class Moment:
    """A view as it is now."""

    snapshot: Snapshot
    status: Status
    is_running: bool
    is_fresh: bool
    """False while the reading on show is old."""
    history: NDArray[np.float64]
    """(readings, 4): seconds from the last step, level in dBFS, Es/N0 in dB and error rate; NaN if not measured."""
    peak_dbfs: float
    """The highest trusted level of the history, or NaN."""
    curves: Sequence[Curve]
    measured: frozenset[str]
    """The fields of `Reading` that any reading has had."""


class View:
    """One thread updates it, and any may read it."""

    def __init__(self, tap: Tap | None = None) -> None:
        self._tap = tap
        self._lock = threading.Lock()
        self._snapshot = Snapshot()
        self._pause: Status | None = Status("waiting", "Starting")
        self._read_s = -math.inf
        self._history: deque[tuple[float, float, float, float, bool]] = deque(maxlen=MAX_HISTORY)
        self._measured: frozenset[str] = frozenset()
        self.curves: Sequence[Curve] = ()

    def update(self, snapshot: Snapshot, pause: Status | None = None) -> None:
        """`pause` says why nothing is being measured, if that is so."""
        reading = snapshot.reading
        with self._lock:
            if (pause or snapshot.fault) and not (self._pause or self._snapshot.fault):
                self._history.append((time.monotonic(), math.nan, math.nan, math.nan, False))  # breaks the lines
            self._snapshot, self._pause = snapshot, pause
            if reading is None or reading.time_s == self._read_s:
                return
            self._read_s = reading.time_s
            self._measured |= _fields_of(reading)
            esn0_db, ser = (math.nan if value is None else value for value in (reading.esn0_db, reading.ser))
            self._history.append((reading.time_s, level_dbfs(reading), esn0_db, ser, not doubt(reading)))
        if self._tap is not None and reading.iq is not None:
            self._tap(reading.iq)

    def now(self) -> Moment:
        with self._lock:
            snapshot, pause, rows = self._snapshot, self._pause, np.array(self._history, float).reshape(-1, 5)
        now_s = time.monotonic()
        if snapshot.reading and snapshot.values and snapshot.values_time_s - snapshot.reading.time_s > STALE_S:
            snapshot = snapshot.updated(reading=None)  # or an old level would pass for one as fresh as the values
        rows[:, 0] -= now_s // HISTORY_STEP_S * HISTORY_STEP_S
        rows = rows[rows[:, 0] > -HISTORY_S]
        status = pause or _status(snapshot, now_s)
        return Moment(
            snapshot,
            status,
            is_running=pause is None,
            is_fresh=status.kind in ("live", "warning"),
            history=rows[rows[:, 0] <= 0, :4],
            peak_dbfs=float(np.fmax.reduce(rows[rows[:, 4] == 1, 1], initial=np.nan)),
            curves=self.curves,
            measured=self._measured,
        )


def _status(snapshot: Snapshot, now_s: float) -> Status:
    if snapshot.fault:
        return Status("fault", f"Trying again after a fault. {snapshot.fault}")
    if snapshot.prompt:
        return Status("asking", f"Waiting for you: {snapshot.prompt}")
    if snapshot.reading is None and not snapshot.values:
        return Status("waiting", "Running, with no reading yet")
    last_s = max(snapshot.reading.time_s if snapshot.reading else -math.inf, snapshot.values_time_s)
    if (age_s := now_s - last_s) > STALE_S:
        return Status("stale", f"Stale: the last reading is {age_s:.0f} s old")
    reason = doubt(snapshot.reading) if snapshot.reading else ""
    return Status("warning", reason) if reason else Status("live", "Live")


def _fields_of(reading: Reading) -> set[str]:
    optional = ("iq", "symbols", "esn0_db", "ser", "power_dbfs")
    fields = {name for name in optional if getattr(reading, name) is not None}
    return fields | {"scenario"} if reading.scenario or reading.scenario_label else fields


def doubt(reading: Reading) -> str:
    """Why the level of a reading is not that of our signal, if it is not."""
    if reading.clipped:
        return "The receiver clips: the level reads low"
    if reading.esn0_db is not None and math.isnan(reading.esn0_db):
        return "No frames found: the level may be noise or interference"
    return ""


def level_dbfs(reading: Reading) -> float:
    if reading.power_dbfs is not None:
        return reading.power_dbfs
    return math.nan if reading.iq is None else power_dbfs(reading.iq)


def power_dbfs(iq: IQ) -> float:
    """Signal and noise, without the receiver's DC offset."""
    return max(float(decibels(np.var(iq))), FLOOR_DBFS)
