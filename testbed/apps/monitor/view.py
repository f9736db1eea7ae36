"""What the monitor knows: the latest snapshot, the last minute of readings, and how far to trust them."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
FLOOR_DBFS = -200.0
WARNING_S = 3.0
"""A warning stays for so long after its last cause, so that a link on the edge does not make the status flicker."""
MOST_LOST, MOST_DAMAGED = 0.02, 0.1
"""The shares of the frames that a green link may lose, and may fail to deliver intact."""

CLIPS = "The receiver clips: the level reads low"
LOSSY = "Frames are being lost"
NO_FRAMES = "No frames found: the level may be noise or interference"
DAMAGED = "Frames arrive with errors"
_WARNINGS = (CLIPS, LOSSY, NO_FRAMES, DAMAGED)
"""The first that applies is shown."""


@dataclass(frozen=True)
class Status:
    kind: Literal["live", "warning", "fault", "stale", "waiting", "asking", "ended"]
    text: str
    detail: str = ""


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
    curves: Sequence[LiveCurve]
    measured: frozenset[str]
    """The fields of `Reading` that any reading has had."""
    last_rows: LastRows | None
    has_report: bool


class View:
    """One thread updates it, and any may read it."""

    def __init__(self, tap: Tap | None = None) -> None:
        self._tap = tap
        self._lock = threading.Lock()
        self._pause: Status | None = Status("waiting", "Starting")
        self.forget_run()

    def forget_run(self) -> None:
        """Nothing of one run may show as another's."""
        with self._lock:
            self._snapshot = Snapshot()
            self._read_s = -math.inf
            self._history: deque[tuple[float, float, float, float, bool]] = deque(maxlen=MAX_HISTORY)
            self._measured: frozenset[str] = frozenset()
            self._warned_s: dict[str, float] = {}
            self.curves: Sequence[LiveCurve] = ()
            self.last_rows: LastRows | None = None
            self.report_folder: Path | None = None

    def update(self, snapshot: Snapshot, pause: Status | None = None) -> None:
        """`pause` says why nothing is being measured, if that is so."""
        reading = snapshot.reading
        with self._lock:
            if self._history and (pause or snapshot.fault) and not (self._pause or self._snapshot.fault):
                self._history.append((time.monotonic(), math.nan, math.nan, math.nan, False))  # breaks the lines
            if snapshot.points and snapshot.point != self._snapshot.point and not snapshot.task:
                self._warned_s = {}  # they were of another point of the sweep
            self._snapshot, self._pause = snapshot, pause
            if reading is None or reading.time_s == self._read_s:
                return
            self._read_s = reading.time_s
            self._measured |= _fields_of(reading)
            self._warned_s = self._warned_s | dict.fromkeys(_warnings(reading), reading.time_s)
            esn0_db, ser = (math.nan if value is None else value for value in (reading.esn0_db, reading.ser))
            self._history.append((reading.time_s, level_dbfs(reading), esn0_db, ser, not is_doubtful(reading)))
        if self._tap is not None and reading.iq is not None:
            self._tap(reading.iq)

    def now(self) -> Moment:
        with self._lock:
            snapshot, pause, rows = self._snapshot, self._pause, np.array(self._history, float).reshape(-1, 5)
            warned_s, measured = self._warned_s, self._measured
        now_s = time.monotonic()
        latest_s = max(snapshot.values_time_s if snapshot.values else -math.inf, snapshot.task_time_s)
        if snapshot.reading and latest_s - snapshot.reading.time_s > STALE_S:
            snapshot = snapshot.updated(reading=None)  # or an old level would pass for one as fresh as the rest
        rows[:, 0] -= now_s // HISTORY_STEP_S * HISTORY_STEP_S
        rows = rows[rows[:, 0] > -HISTORY_S]
        status = pause or _status(snapshot, warned_s, now_s)
        return Moment(
            snapshot,
            status,
            is_running=pause is None,
            is_fresh=status.kind in ("live", "warning"),
            history=rows[rows[:, 0] <= 0, :4],
            peak_dbfs=float(np.fmax.reduce(rows[rows[:, 4] == 1, 1], initial=np.nan)),
            curves=self.curves,
            measured=measured,
            last_rows=self.last_rows,
            has_report=self.report_folder is not None,
        )


def _status(snapshot: Snapshot, warned_s: dict[str, float], now_s: float) -> Status:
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
    if reading and (held := [text for text in _WARNINGS if reading.time_s - warned_s.get(text, -math.inf) < WARNING_S]):
        text, _, detail = held[0].partition(": ")
        return Status("warning", text, detail.capitalize())
    if snapshot.points_failed:
        return Status("warning", "Points have failed")
    return Status("live", "Live")


def _warnings(reading: Reading) -> list[str]:
    sent, lost = reading.frames_sent, reading.frames_lost
    applies = {
        CLIPS: reading.clipped,
        LOSSY: MOST_LOST * sent < lost < sent,
        NO_FRAMES: lost == sent if sent else _found_no_frame(reading),
        DAMAGED: (reading.per or 0.0) > MOST_DAMAGED,
    }
    return [text for text in _WARNINGS if applies[text]]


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
    if reading.power_dbfs is not None:
        return reading.power_dbfs
    if reading.iq is None:
        return math.nan
    if reading.level_gain_db is None or reading.rx_gain_db is None:
        return power_dbfs(reading.iq)
    return power_dbfs(reading.iq) + reading.level_gain_db - reading.rx_gain_db


def power_dbfs(iq: IQ) -> float:
    """Signal and noise, without the receiver's DC offset."""
    return max(float(decibels(np.var(iq))), FLOOR_DBFS)
