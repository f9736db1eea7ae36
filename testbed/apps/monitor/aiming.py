"""Keeps frames on the air of an idle rig and reads their level, for someone turning an antenna."""

import logging
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from calibration.measure.gain import Level, PeakWindow, step_gain
from firmware_interface.errors import DeviceError, MeasurementError, check_whole_number
from firmware_interface.layout import Pattern
from testbed.apps.doctor.silence import confirm_silent
from testbed.apps.monitor.view import Status, View, power_dbfs
from testbed.experiments.live_feed import INTERVAL_S, Snapshot, reception_fields
from testbed.measure import FrameLink, Tally
from testbed.phy.models import load_model
from testbed.rig import Rig, RigSettings, load_rig, open_rig
from testbed.rig.shutdown import uninterrupted
from testbed.surface.named_patterns import pattern_on_rig, pattern_source

if TYPE_CHECKING:
    from testbed.learn.scenario.live import Sounder

FRAME_SYMBOLS = 1024
FRAMES_PER_READING = 4
COUNTED_READINGS = 20
PEAK_WINDOW = PeakWindow(aim_dbfs=-10.0, low_dbfs=-24.0)
CHECK_INTERVAL_S = 1.0
RETRY_WAIT_S = 1.0

_log = logging.getLogger(__name__)


class Aimer:
    """Holds the rig while its `with` block lasts, and transmits during `run`.

    `scheme` and `pattern` are as in an experiment file. A stated `rx_gain_db` is held. Otherwise the gain steps down
    from the rig file's when the receiver clips, and levels are referred back. `scenario` is True, or a classifier's
    folder, to sound the channel once a second.
    """

    def __init__(
        self,
        rig: str | Path | RigSettings = "sim",
        *,
        scheme: str = "qpsk",
        pattern: str = "plain",
        tx_gain_db: float | None = None,
        rx_gain_db: float | None = None,
        scenario: bool | Path = False,
        seed: int = 0,
    ) -> None:
        # As keys of the rig, so that searches and soundings keep to them too.
        gains = {"tx_gain_db": tx_gain_db, "rx_gain_db": rx_gain_db}
        stated = {key: gain for key, gain in gains.items() if gain is not None}
        self._settings = load_rig(rig).with_keys(stated, "monitor")
        self._model, self._source = load_model(scheme), pattern_source(pattern)
        self._names = {"scheme": Path(scheme).name, "pattern": Path(pattern).name}
        self._holds_gain, self._scenario = rx_gain_db is not None, scenario
        self._seed = check_whole_number("seed", seed, 0, 2**63 - 1)
        self._rig: Rig | None = None
        self._pattern: Pattern | None = None
        self._sounder: Sounder | None = None
        self._snapshot = Snapshot(title="Aiming")

    def __enter__(self) -> Self:
        try:
            self._open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with uninterrupted():
            self._close()
            confirm_silent(self._settings)

    def run(self, view: View, stop: threading.Event) -> None:
        """Until `stop`. After a device fault the rig is closed, and opened again for as long as that takes."""
        view.update(self._snapshot, Status("waiting", "Starting the link"))
        while not stop.is_set():
            try:
                rig = self._rig or self._open()
                with self._link:
                    self._measure(rig, view, stop)
            except DeviceError as error:
                if str(error) != self._snapshot.fault:
                    _log.warning("%s (trying again)", error)
                self._show(view, fault=str(error), failed_device=error.device)
                self._close()
                stop.wait(RETRY_WAIT_S)

    def _open(self) -> Rig:
        self._rig = rig = open_rig(self._settings)
        if self._pattern is None:
            self._pattern = pattern_on_rig(self._source, rig, self._seed)
        rig.panel.set_pattern(self._pattern)
        self._link = FrameLink(rig, self._model, FRAME_SYMBOLS * self._model.bits // 8, self._seed)
        if self._scenario:
            from testbed.learn.scenario.live import Sounder, current_bandwidth_hz

            classifier = None if self._scenario is True else self._scenario
            # A user's classifier states its own bandwidth.
            self._sounder = Sounder(rig, classifier, None if classifier else current_bandwidth_hz(rig))
        self._level_gain_db = rig.rx.set_gain(rig.settings.rx_gain_db)
        tuning = rig.rx.settings()
        self._conditions = {
            **self._names,
            "frequency_hz": str(tuning.frequency_hz),
            "tx_gain_db": f"{rig.tx.set_gain(rig.settings.tx_gain_db):g}",
        }
        self._snapshot = self._snapshot.updated(
            rig=rig.describe(), sample_rate_hz=tuning.sample_rate_hz, pattern=self._pattern, point=self._conditions
        )
        return rig

    def _close(self) -> None:
        rig, self._rig = self._rig, None
        try:
            if rig is not None:
                rig.close()
        except DeviceError as error:
            _log.warning("%s", error)

    def _measure(self, rig: Rig, view: View, stop: threading.Event) -> None:
        recent: deque[Tally] = deque(maxlen=COUNTED_READINGS)
        scenario: dict[str, Any] = {}
        check_s, clock_lead_s = 0.0, rig.clock.now_s() - time.monotonic()
        while not stop.is_set():
            started_s = time.monotonic()
            if started_s > check_s:
                self._check_devices(rig)
                scenario = self._sound()
                # A simulated rig's clock moves only when used. It must keep up for drift and schedules to show.
                rig.clock.sleep(max(0.0, time.monotonic() + clock_lead_s - rig.clock.now_s()))
                check_s = time.monotonic() + CHECK_INTERVAL_S
            _, reception = next(self._link.receptions(sys.maxsize, FRAMES_PER_READING * FRAME_SYMBOLS))
            recent.append(reception.tally)
            self._show(
                view,
                **reception_fields(reception, sum(recent, Tally()), self._link.modem.model),
                **scenario,
                power_dbfs=power_dbfs(reception.snippet) + self._level_gain_db - self._link.hold.rx_gain_db,
                point=self._conditions | self._gain_conditions(),
                fault="",
            )
            if not self._holds_gain:
                level = Level.of(reception.snippet, bool(reception.tally.clipped_captures))
                step_gain(self._link.hold, level, PEAK_WINDOW, highest_rx_db=self._level_gain_db)
            stop.wait(started_s + INTERVAL_S - time.monotonic())

    def _check_devices(self, rig: Rig) -> None:
        """The panel is otherwise never spoken to, so its death would go unseen."""
        if (rig.panel.read_pattern() != self._pattern).any():
            raise DeviceError(f"{rig.panel.name} lost its pattern: check its power supply", "panel")

    def _sound(self) -> dict[str, Any]:
        if self._sounder is None:
            return {}
        try:
            with self._sounder as sounder:
                sounder.snapshot()
        except MeasurementError as error:
            return {"scenario_note": str(error)}
        answer = sounder.fused()
        note = " ".join(sounder.notes)
        return {"scenario": answer.probabilities, "scenario_label": answer.label, "scenario_note": note}

    def _gain_conditions(self) -> dict[str, str]:
        gain_db = self._link.hold.rx_gain_db
        lowered = f" (level referred to {self._level_gain_db:g})" if gain_db != self._level_gain_db else ""
        return {"rx_gain_db": f"{gain_db:g}{lowered}"}

    def _show(self, view: View, **fields: Any) -> None:
        self._snapshot = self._snapshot.updated(**fields)
        view.update(self._snapshot)
