"""What the monitor knows: the latest snapshot, the last minute of readings, and how far to trust them."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibration.estimates import decibels
from firmware_interface.samples import IQ
from testbed.apps.monitor.sweep_curves import LastRows, LiveCurve
from testbed.apps.monitor.tap import Tap
from testbed.rig.live.snapshot import Reading, Snapshot

HISTORY_S = 60.0
HISTORY_STEP_S = 1 / 3
"""The history moves in steps of about two pixels, which spares the browser most of its drawing."""
MAX_HISTORY = 2400
STALE_S = 2.0
"""A reading that is older than this no longer counts as live."""
FLOOR_DBFS = -200.0
WARNING_S = 3.0
"""A warning stays for so long after its last cause, so that a link on the edge does not make the status flicker."""
MOST_LOST, MOST_DAMAGED = 0.02, 0.1
"""The shares of the frames that a green link may lose, and may fail to deliver intact."""


@dataclass(frozen=True)
class Status:
    kind: Literal["live", "warning", "fault", "stale", "waiting", "asking", "ended"]
    text: str
    detail: str = ""


CLIPS = Status("warning", "The receiver clips", "The level reads low")
LOSSY = Status("warning", "Frames are being lost")
NO_FRAMES = Status("warning", "No frames found", "The level may be noise or interference")
DAMAGED = Status("warning", "Frames arrive with errors")
_WARNINGS = (CLIPS, LOSSY, NO_FRAMES, DAMAGED)
"""The first that applies is shown."""


class _HistoryRow(NamedTuple):
    """With only a time, it is a gap in the plotted lines."""

    time_s: float
    level_dbfs: float = math.nan
    esn0_db: float = math.nan
    ser: float = math.nan
    trusted_dbfs: float = math.nan
    """The level again, unless it is doubtful."""


@dataclass(frozen=True)
class Moment:
    """A view as it is now."""

    snapshot: Snapshot
    status: Status
    is_running: bool
    is_fresh: bool
    """False while the reading on show is old."""
    history: NDArray[np.float64]
    """A row for each reading: seconds from the last step, level in dBFS, Es/N0 in dB, and SER. NaN is unmeasured."""
    peak_dbfs: float
    """The highest trusted level of the history, or NaN."""
    curves: Sequence[LiveCurve]
    measured: frozenset[str]
    """The fields of `Reading` that any reading has had."""
    last_rows: LastRows | None
    has_report: bool


class View:
    """Gathers snapshots into what the page shows. One thread updates it, and any may read it."""

    def __init__(self, tap: Tap | None = None) -> None:
        self._tap = tap
        self._lock = threading.Lock()
        self._pause: Status | None = Status("waiting", "Starting")
        self.forget_run()

    def forget_run(self) -> None:
        """Drop all that is known, so that nothing of one run shows as another's."""
        with self._lock:
            self._snapshot = Snapshot()
            self._read_s = -math.inf
            self._history: deque[_HistoryRow] = deque(maxlen=MAX_HISTORY)
            self._measured: frozenset[str] = frozenset()
            self._warned_s: dict[Status, float] = {}
            self.curves: Sequence[LiveCurve] = ()
            self.last_rows: LastRows | None = None
            self.report_folder: Path | None = None

    def update(self, snapshot: Snapshot, pause: Status | None = None) -> None:
        """Take in a snapshot. `pause` says why nothing is being measured, if that is so."""
        reading = snapshot.reading
        with self._lock:
            if self._history and (pause or snapshot.fault) and not (self._pause or self._snapshot.fault):
                self._history.append(_HistoryRow(time.monotonic()))
            if snapshot.points and snapshot.point != self._snapshot.point and not snapshot.task:
                self._warned_s = {}  # they were of another point of the sweep
            self._snapshot, self._pause = snapshot, pause
            if reading is None or reading.time_s == self._read_s:
                return
            self._read_s = reading.time_s
            self._measured |= _fields_of(reading)
            self._warned_s = self._warned_s | dict.fromkeys(_warnings(reading), reading.time_s)
            esn0_db, ser = (math.nan if value is None else value for value in (reading.esn0_db, reading.ser))
            level = level_dbfs(reading)
            trusted = math.nan if is_doubtful(reading) else level
            self._history.append(_HistoryRow(reading.time_s, level, esn0_db, ser, trusted))
        if self._tap is not None and reading.iq is not None:
            self._tap(reading.iq)

    def now(self) -> Moment:
        with self._lock:
            snapshot, pause = self._snapshot, self._pause
            rows = np.array(self._history, float).reshape(-1, len(_HistoryRow._fields))
            warned_s, measured = self._warned_s, self._measured
        now_s = time.monotonic()
        latest_s = max(snapshot.values_time_s if snapshot.values else -math.inf, snapshot.task_time_s)
        if snapshot.reading and latest_s - snapshot.reading.time_s > STALE_S:
            snapshot = snapshot.updated(reading=None)  # or an old level would pass for one as fresh as the rest
        times_s, levels_dbfs, esn0s_db, sers, trusted_dbfs = rows.T
        times_s = times_s - now_s // HISTORY_STEP_S * HISTORY_STEP_S
        is_recent = times_s > -HISTORY_S
        status = pause or _status(snapshot, warned_s, now_s)
        return Moment(
            snapshot,
            status,
            is_running=pause is None,
            is_fresh=status.kind in ("live", "warning"),
            history=np.column_stack([times_s, levels_dbfs, esn0s_db, sers])[is_recent & (times_s <= 0)],
            peak_dbfs=float(np.fmax.reduce(trusted_dbfs[is_recent], initial=np.nan)),
            curves=self.curves,
            measured=measured,
            last_rows=self.last_rows,
            has_report=self.report_folder is not None,
        )


def _status(snapshot: Snapshot, warned_s: dict[Status, float], now_s: float) -> Status:
    if snapshot.fault:
        return Status("fault", "Trying again after a fault", snapshot.fault)
    if snapshot.prompt:
        return Status("asking", "Waiting for you", snapshot.prompt)
    reading = snapshot.reading
    last_s = max(reading.time_s if reading else -math.inf, snapshot.values_time_s if snapshot.values else -math.inf)
    if (age_s := now_s - last_s) > STALE_S:
        if reading is None:
            return Status("waiting", "Running, with no reading yet")
        return Status("stale", "Stale", f"The last reading is {age_s:.0f} s old.")
    for warning in _WARNINGS:
        if reading and reading.time_s - warned_s.get(warning, -math.inf) < WARNING_S:
            return warning
    if snapshot.points_failed:
        return Status("warning", "Points have failed")
    return Status("live", "Live")


def _warnings(reading: Reading) -> list[Status]:
    sent, lost = reading.frames_sent, reading.frames_lost
    applies = {
        CLIPS: reading.clipped,
        LOSSY: MOST_LOST * sent < lost < sent,
        NO_FRAMES: lost == sent if sent else _found_no_frame(reading),
        DAMAGED: (reading.per or 0.0) > MOST_DAMAGED,
    }
    return [warning for warning in _WARNINGS if applies[warning]]


def _fields_of(reading: Reading) -> set[str]:
    optional = ("iq", "symbols", "esn0_db", "ser", "power_dbfs")
    fields = {name for name in optional if getattr(reading, name) is not None}
    if reading.coded and reading.goodput_bps is not None:
        fields.add("coded")
    return fields | {"scenario"} if reading.scenario or reading.scenario_label else fields


def is_doubtful(reading: Reading) -> bool:
    """Whether its level may not be that of our signal."""
    return reading.clipped or _found_no_frame(reading)


def _found_no_frame(reading: Reading) -> bool:
    return reading.esn0_db is not None and math.isnan(reading.esn0_db)


def level_dbfs(reading: Reading) -> float:
    """Return a reading's level, referred to its `level_gain_db` if it states one, or NaN if it has no level."""
    if reading.power_dbfs is not None:
        return reading.power_dbfs
    if reading.iq is None:
        return math.nan
    if reading.level_gain_db is None or reading.rx_gain_db is None:
        return power_dbfs(reading.iq)
    return power_dbfs(reading.iq) + reading.level_gain_db - reading.rx_gain_db


def power_dbfs(iq: IQ) -> float:
    """Return the power of signal and noise, without the receiver's DC offset."""
    return max(float(decibels(np.var(iq))), FLOOR_DBFS)
