"""Reads the level on an idle rig again and again, for someone turning an antenna."""

import logging
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from firmware_interface.errors import DeviceError, InputError, MeasurementError, check_whole_number
from firmware_interface.layout import Pattern
from testbed.apps.doctor.silence import confirm_silent
from testbed.apps.monitor import aiming_sources
from testbed.apps.monitor.aiming_sources import Readings
from testbed.apps.monitor.view import Status, View
from testbed.measure import PowerMeter
from testbed.phy.modem import Modem
from testbed.phy.parts import DEFAULT_WAVEFORM
from testbed.rig import Rig, RigSettings, load_rig, open_rig, unconfirmed
from testbed.rig.live.feed import INTERVAL_S
from testbed.rig.live.snapshot import Snapshot
from testbed.rig.shutdown import uninterrupted
from testbed.surface.named_patterns import (
    measured_pattern,
    needs_readings,
    pattern_on_rig,
    pattern_source,
)

if TYPE_CHECKING:
    from testbed.learn.scenario.live import Sounder

CHECK_INTERVAL_S = 1.0
"""The idle devices are checked, and any scenario is sounded, this often."""
RETRY_WAIT_S = 1.0

_log = logging.getLogger(__name__)


class Aimer:
    """Holds the rig while its `with` block lasts. During `run` it sends frames from `tx` to `rx`, if it has both.

    With no transmitter it only listens, and `rx` may also name an analyser. The link and `pattern` are as in an
    experiment file. A stated `rx_gain_db` is held. Otherwise the gain steps down from the rig file's when the frames
    clip, and levels are referred back. `scenario` is True, or a classifier's folder, to sound the channel each second.
    """

    def __init__(
        self,
        rig: str | Path | RigSettings = "sim",
        *,
        tx: str | None = None,
        rx: str | None = None,
        scheme: str | None = None,
        waveform: str | None = None,
        code: str | None = None,
        pattern: str | None = None,
        tx_gain_db: float | None = None,
        rx_gain_db: float | None = None,
        scenario: bool | Path = False,
        seed: int = 0,
    ) -> None:
        settings = load_rig(rig)
        if tx is not None and tx not in settings.transmitter_keys:
            others = " or ".join(settings.transmitter_keys) or "another rig"
            raise InputError(f"--tx {tx} is no transmitter of this rig: use {others}")
        self._tx, self._rx = tx or "tx", rx
        receiver = rx or next(iter(settings.receiver_keys), "rx")
        self.transmits = self._tx in settings.transmitter_keys and receiver in settings.receiver_keys
        for_frames = {
            "--tx": tx,
            "--scheme": scheme,
            "--waveform": waveform,
            "--code": code,
            "--tx-gain-db": tx_gain_db,
            "--scenario": scenario or None,
        }
        _refuse_unless(self.transmits, "a transmitter and a receiver", for_frames, settings)
        _refuse_unless(receiver in settings.receiver_keys, "a receiver", {"--rx-gain-db": rx_gain_db}, settings)
        _refuse_unless(settings.has("panel"), "a panel", {"--pattern": pattern}, settings)
        # The gains become keys of the rig, so that searches and soundings keep to them too.
        gains = {
            "tx_gain_db" if self._tx == "tx" else f"transmitters.{self._tx}.gain_db": tx_gain_db,
            "rx_gain_db" if receiver == "rx" else f"receivers.{receiver}.gain_db": rx_gain_db,
        }
        self._settings = settings.with_keys({key: gain for key, gain in gains.items() if gain is not None}, "monitor")
        self._scheme_name, self._pattern_name = scheme or "qpsk", pattern or "plain"
        self._modem = Modem(self._scheme_name, waveform=waveform or DEFAULT_WAVEFORM, code=code)
        self._parts = {key: name for key, name in (("waveform", waveform), ("code", code)) if name}
        self._source = pattern_source(self._pattern_name)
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
        """Show readings until `stop`. After a device fault the rig is closed, and opened again until that succeeds."""
        view.update(self._snapshot, Status("waiting", "Starting the link"))
        while not stop.is_set():
            try:
                rig = self._rig or self._open()
                with closing(self._readings(rig)) as readings:
                    self._measure(rig, readings, view, stop)
            except DeviceError as error:
                if str(error) != self._snapshot.fault:
                    _log.warning("%s (trying again)", error)
                self._show(view, fault=str(error), failed_device=error.device)
                self._close()
                self._show(view)  # closing tells whether the transmitter is silent
                stop.wait(RETRY_WAIT_S)

    def _open(self) -> Rig:
        self._rig = rig = open_rig(self._settings)
        self._reader = aiming_sources.choose_reader(rig, self._rx)
        if self._reader in rig.receivers:
            self._rig = rig = rig.using(tx=self._tx if self.transmits else None, rx=self._reader)
        self._conditions = {"frequency_hz": str(rig.settings.frequency_hz)}
        if self.transmits:
            self._conditions["scheme"] = Path(self._scheme_name).name
            self._conditions |= self._parts
            if self._tx != "tx":
                self._conditions["transmitter"] = self._tx
        if rig.has("panel"):
            if self._pattern is None:
                self._pattern = self._choose_pattern(rig)
            rig.panel.set_pattern(self._pattern)
            self._conditions["pattern"] = Path(self._pattern_name).name
        if self._scenario:
            from testbed.learn.scenario.live import Sounder, current_bandwidth_hz

            classifier = None if self._scenario is True else self._scenario
            # A user's classifier states its own bandwidth.
            self._sounder = Sounder(rig, classifier, None if classifier else current_bandwidth_hz(rig))
        self._snapshot = self._snapshot.updated(
            rig=rig.describe(),
            sample_rate_hz=rig.settings.sample_rate_hz,
            level_source=self._reader,
            pattern=self._pattern,
            point=self._conditions,
        )
        return rig

    def _choose_pattern(self, rig: Rig) -> Pattern:
        if not needs_readings(self._source):
            return pattern_on_rig(self._source, rig, self._seed)
        with PowerMeter(rig, receivers=self._reader) as meter:  # for the level on show, whatever else the rig has
            return np.array(measured_pattern(self._source, meter, self._seed)[0])

    def _close(self) -> None:
        rig, self._rig = self._rig, None
        try:
            if rig is not None:
                rig.close()
        except DeviceError as error:
            _log.warning("%s", error)

    def _readings(self, rig: Rig) -> Readings:
        if self.transmits:
            return aiming_sources.frame_readings(rig, self._modem, self._seed, self._holds_gain)
        if self._reader in rig.receivers:
            return aiming_sources.listening_readings(rig)
        return aiming_sources.analyser_readings(rig, self._reader)

    def _measure(self, rig: Rig, readings: Readings, view: View, stop: threading.Event) -> None:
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
            fields = next(readings)
            point = self._conditions | fields.pop("point")
            self._show(view, **fields, **scenario, point=point, fault="")
            stop.wait(started_s + INTERVAL_S - time.monotonic())

    def _check_devices(self, rig: Rig) -> None:
        """The panel, and the nodes of idle devices, are otherwise never spoken to, so their death would go unseen."""
        if rig.has("panel") and (rig.panel.read_pattern() != self._pattern).any():
            raise DeviceError(f"{rig.panel.name} lost its pattern: check its power supply", "panel")
        rig.check_nodes()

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

    def _show(self, view: View, **fields: Any) -> None:
        self._snapshot = self._snapshot.updated(**fields)
        view.update(self._snapshot.updated(warnings=list(unconfirmed.TRANSMITTERS.values())))


def _refuse_unless(is_there: bool, needed: str, options: dict[str, Any], settings: RigSettings) -> None:
    if not is_there and (given := [option for option, value in options.items() if value is not None]):
        raise InputError(
            f"{given[0]} needs {needed} in use, and this rig has {', '.join(settings.devices)}: leave it out, "
            "or choose other devices with --tx and --rx"
        )
