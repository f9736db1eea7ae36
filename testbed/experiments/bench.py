"""Measures points on one open rig, and reopens it after a device fault."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from calibration.measure.band import describe_others, survey
from firmware_interface.errors import DeviceError, InputError, MeasurementError
from firmware_interface.layout import pattern_to_hex
from firmware_interface.samples import IQ
from testbed.experiments.choosing import check_patterns, choice_key, choose, fixed_pattern, is_measured
from testbed.experiments.job import Job
from testbed.experiments.measurements import Measurement
from testbed.experiments.plan import Plan, Point
from testbed.measure.tone_meter import ToneReceiver
from testbed.rig import Rig, open_rig
from testbed.store.marker import timestamp
from testbed.store.rows import Row
from testbed.store.run_record import Choice, as_cell
from testbed.surface.named_patterns import AS_RECORDED

FIRST_RETRY_WAIT_S = 1.0
LONGEST_RETRY_WAIT_S = 60.0

T = TypeVar("T")
_log = logging.getLogger(__name__)


@dataclass
class Outcome:
    number: int
    row: Row | None = None
    """None if the point failed."""
    choice: Choice | None = None
    symbols: IQ | None = None
    recordings: dict[str, bytes] = field(default_factory=dict)
    """Files by name, from a worker that cannot reach the run folder."""
    faults: list[str] = field(default_factory=list)
    """One per failed attempt."""
    device_failed: bool = False
    failed_device: str | None = None
    """Which one, if that is known."""


class Bench:
    """Sets everything that a point depends on at its start, so points can run in any order and in any process."""

    def __init__(self, job: Job, folder: Path | None = None, show: Callable[..., None] = lambda **_: None) -> None:
        self.job, self.folder, self._show_live = job, folder, show
        self.cancelled = threading.Event()
        self._rig: Rig | None = None
        self._rig_keys: dict[str, Any] = {}
        self._devices: Any = None
        self._last_choice: Choice | None = None

    def check(self, plan: Plan) -> dict[str, Any]:
        """Open the rig, refuse what does not fit its limits, panel or sounder, and return the rig's description."""
        rig = self._open(plan[0].rig_keys)
        plan.check_limits(rig.tx.limits, rig.settings.sample_rate_hz)
        check_patterns(self.job, plan, rig.panel.layout)
        if self.job.experiment.measure == "scenario":
            self._check_classifier(rig, plan.axes["frequency_hz"])
            self._check_classifiers_pattern(rig, plan)
        return rig.describe() | {"settings": self.job.rig.to_table()}

    def other_signals(self, point: Point) -> str:
        """What the receiver hears with the transmitter off, in words, at the carrier of `point`."""
        return self._retrying(lambda: describe_others(survey(self._tune(point).service(ToneReceiver))), [])

    def compare(self, label: str, point: Point) -> Choice:
        """What the pattern `label` gains under the conditions of `point`."""
        return self._retrying(lambda: self._choose(label, point), [])

    def measure(self, point: Point, choice: Choice | None) -> Outcome:
        """`choice` is the pattern that the run has already chosen for the point's conditions, if any."""
        outcome = Outcome(point.number, choice=choice)
        try:
            self._retrying(lambda: self._attempt(point, outcome), outcome.faults)
        except DeviceError as error:
            outcome.device_failed, outcome.failed_device = True, error.device
        except MeasurementError as error:
            outcome.faults.append(str(error))
        return outcome

    def close(self) -> None:
        rig, self._rig = self._rig, None
        if rig is not None:
            rig.close()

    def _check_classifier(self, rig: Rig, frequencies_hz: list[float]) -> None:
        from testbed.learn.scenario.live import Sounder

        classes = set()
        for frequency_hz in {min(frequencies_hz), max(frequencies_hz)}:
            self._retune(rig, frequency_hz)
            classes.add(tuple(Sounder(rig, self.job.classifier()).classifier.classes))
        if len(classes) > 1:
            raise InputError(
                "the built-in classifier has other classes at the ends of grid.frequency_hz: split the grid"
            )

    def _check_classifiers_pattern(self, rig: Rig, plan: Plan) -> None:
        """A sounding shows its model's pattern, so a row that named another would not say what was measured."""
        classifier = self.job.classifier()
        if classifier is None or classifier.sent_pattern_hex is None:
            return
        recorded = fixed_pattern(self.job, AS_RECORDED, rig, plan[0])
        for label in plan.axes["pattern"]:
            varies = label == "bench" or is_measured(self.job, label)
            if varies or (fixed_pattern(self.job, label, rig, plan[0]) != recorded).any():
                raise InputError(
                    f"scenario_model holds only under the pattern that it was recorded with, which {label[:40]} is "
                    f'not: remove grid.pattern, or make it "{AS_RECORDED}"'
                )

    def _retrying(self, work: Callable[[], T], faults: list[str]) -> T:
        while True:
            try:
                result = work()
                self._show_live(fault="")
                return result
            except DeviceError as error:
                faults.append(str(error))
                self._show(fault=str(error), failed_device=error.device)
                with suppress(DeviceError):
                    self.close()
                if len(faults) > self.job.experiment.retries:
                    raise
                wait_s = min(FIRST_RETRY_WAIT_S * 2 ** (len(faults) - 1), LONGEST_RETRY_WAIT_S)
                _log.warning("%s (trying again in %g s)", error, wait_s)
                self.cancelled.wait(wait_s)

    def _attempt(self, point: Point, outcome: Outcome) -> None:
        label = point.values["pattern"]
        if outcome.choice is None and is_measured(self.job, label):
            outcome.choice = self._choose(label, point)
        rig = self._tune(point)
        if outcome.choice is None:
            pattern = fixed_pattern(self.job, label, rig, point)
        else:
            pattern = rig.panel.layout.pattern_from_hex(outcome.choice.pattern_hex)
        rig.panel.set_pattern(pattern)
        rig.tx.set_gain(point.values.get("tx_gain_db", rig.settings.tx_gain_db))
        if "rx_gain_db" in point.values:
            rig.rx.set_gain(point.values["rx_gain_db"])
        rig.begin_point(point.seed, point.number * self.job.experiment.simulated_point_s)
        self._show(pattern=pattern, point={key: str(value) for key, value in point.values.items()}, fault="")
        measurement = Measurement(self.job, rig, point, self.folder, self._show)
        measured = measurement.take()
        # A panel that rebooted, or a node that restarted, says so only when next asked.
        if (rig.panel.read_pattern() != pattern).any():
            raise DeviceError(f"{rig.panel.name} lost its pattern during the point: check its power supply", "panel")
        rig.check_nodes()
        stated = {key: as_cell(value) for key, value in point.values.items()}
        outcome.symbols = measurement.symbols
        outcome.row = {"point": point.number, **stated, **measured, "pattern_hex": pattern_to_hex(pattern)}
        outcome.row |= {"reference": int(point.is_reference), "finished_at": timestamp()}

    def _choose(self, label: str, point: Point) -> Choice:
        if self._last_choice is None or self._last_choice.key != choice_key(label, point):
            rig = self._tune(point)
            choice = choose(self.job, label, rig, point)
            rig.check_nodes()
            self._last_choice = choice
        return self._last_choice

    def _tune(self, point: Point) -> Rig:
        rig = self._open(point.rig_keys)
        self._retune(rig, point.values["frequency_hz"])
        rig.rx.set_gain(rig.rx.ranges().gain_db.nearest(rig.settings.rx_gain_db))
        return rig

    def _retune(self, rig: Rig, frequency_hz: float) -> None:
        if frequency_hz != rig.settings.frequency_hz:  # retuning a real radio recalibrates it
            rig.set_frequency(frequency_hz)

    def _open(self, rig_keys: dict[str, Any]) -> Rig:
        if self._rig is None or rig_keys != self._rig_keys:
            self.close()
            self._rig = open_rig(self.job.rig.with_keys(rig_keys) if rig_keys else self.job.rig)
            self._rig_keys = rig_keys
            described = self._rig.describe()
            devices = described["devices"] | {"profile": (described["profile"] or {}).get("sha256")}
            if not rig_keys and self._devices not in (None, devices):  # another scene may have other serial numbers
                self.close()
                raise DeviceError(
                    f"the rig came back with other devices or another profile: {devices} in place of {self._devices}"
                )
            self._devices = devices
        return self._rig

    def _show(self, **fields: Any) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        self._show_live(**fields)
