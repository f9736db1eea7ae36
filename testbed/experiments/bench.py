"""Measures points on one open rig, and reopens it after a device fault."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from calibration.measure.band import describe_others, survey
from firmware_interface.errors import DeviceError, MeasurementError
from firmware_interface.layout import Pattern
from testbed.experiments.arranging import Arranger, counting_patterns
from testbed.experiments.choosing import (
    RANDOM_ROUNDS,
    between_random_patterns,
    choice_key,
    gain_between,
    pattern_gains,
)
from testbed.experiments.failure import Failure
from testbed.experiments.job import Job, Values
from testbed.experiments.measurement import Measured, Measurement, gains_read_back
from testbed.experiments.patterns import PatternRule
from testbed.experiments.plan import Plan, Point
from testbed.experiments.rig_checks import check_open_rig
from testbed.experiments.told_rig import ToldRig
from testbed.measure import PowerMeter
from testbed.measure.tone_meter import ToneReceiver
from testbed.rig import Rig, open_rig
from testbed.store.marker import timestamp
from testbed.store.run_record import PatternChoice, SetRecord, StoredGain, as_cell
from testbed.store.seeds import derived_seed

FIRST_RETRY_WAIT_S = 1.0
LONGEST_RETRY_WAIT_S = 60.0

T = TypeVar("T")
_log = logging.getLogger(__name__)


@dataclass
class PointOutcome:
    number: int
    row: dict[str, Any] | None = None
    """None if the point failed."""
    measured: Measured = field(default_factory=Measured)
    choice: PatternChoice | None = None
    set_records: list[SetRecord] = field(default_factory=list)
    recordings: dict[str, bytes] = field(default_factory=dict)
    """Files by name, from a worker that cannot reach the run folder."""
    faults: list[str] = field(default_factory=list)
    """One per failed attempt."""
    device_failed: bool = False
    failed_device: str | None = None
    """Which one, if that is known."""
    failure: Failure | None = None
    """It ends the run, once the points that are under way have their rows."""


class Bench:
    """Sets everything that a point depends on at its start, so points can run in any order and in any process.

    A `lent` rig is one that the user has open. It is never closed or opened again.
    """

    def __init__(
        self,
        job: Job,
        folder: Path | None = None,
        show: Callable[..., None] = lambda **_: None,
        lent: Rig | None = None,
    ) -> None:
        self.job, self.folder, self._show_live, self._lent = job, folder, show, lent
        self.cancelled = threading.Event()
        self._arranger = Arranger(job, self._show)
        self._rig: Rig | None = None
        self._rig_keys: dict[str, Any] = {}
        self._devices: Any = None
        self._last_choice: PatternChoice | None = None

    def check(self, plan: Plan) -> dict[str, Any]:
        """Open the rig, refuse what does not fit its devices, and return the rig's description."""
        first = plan[0].values
        check_open_rig(self.job, plan, self._open(first))
        for measurement in self.job.measurements.values():
            measurement.check(self._rig_for(first), self.job.view(plan[0]), plan)
        return self._open(first).describe() | {"settings": self.job.rig.to_table()}

    def other_signals(self, point: Point) -> str:
        """What the receiver hears with the transmitter off, in words, at the carrier of `point`."""

        def listen() -> str:
            rig = self._rig_for(point.values)
            if not rig.has("rx"):
                return ""
            self._arranger.set_quick_axes(rig, self._while_choosing(point.values))
            return describe_others(survey(rig.service(ToneReceiver)))

        return self._retrying(listen, [])

    def compare(self, label: str, point: Point) -> PatternChoice:
        """What the pattern `label` gains under the conditions of `point`."""
        return self._retrying(lambda: self._choose(label, point), [])

    def measure(self, point: Point, choice: PatternChoice | None) -> PointOutcome:
        """`choice` is the pattern that the run has already chosen for the point's conditions, if any."""
        outcome = PointOutcome(point.number, choice=choice)
        self._guarded(lambda: self._attempt(point, outcome), outcome)
        return outcome

    def _guarded(self, work: Callable[[], None], outcome: PointOutcome) -> bool:
        """Whether it succeeded. `outcome` gets its faults."""
        try:
            self._retrying(work, outcome.faults)
            return True
        except DeviceError as error:
            outcome.device_failed, outcome.failed_device = True, error.device
        except MeasurementError as error:
            outcome.faults.append(str(error))
        except Exception as error:  # the user's code can fail in any way
            outcome.failure = Failure.of(error)
            outcome.faults.append(str(outcome.failure))
        return False

    def close(self) -> None:
        rig, self._rig = self._rig, None
        if rig is not None:
            try:
                self._arranger.forget(rig)
            finally:
                if rig is self._lent:
                    rig.silence()
                else:
                    rig.close()

    def _retrying(self, work: Callable[[], T], faults: list[str]) -> T:
        while True:
            try:
                result = self._ending_silent(work)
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

    def _ending_silent(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except DeviceError:
            raise  # closing the rig silences it
        except BaseException as error:
            if self._rig is not None:
                with suppress(DeviceError):  # the next point meets the fault again, if it lasts
                    self._rig.silence()
            if isinstance(error, ConnectionError | TimeoutError):  # how the link to the user's own instrument fails
                raise DeviceError(f"{type(error).__name__}: {error}\n{Failure.of(error).own_frames}".strip()) from error
            raise

    def _attempt(self, point: Point, outcome: PointOutcome) -> None:
        rule = self.job.rule_at(point.values)
        if rule and rule.is_chosen and outcome.choice is None:
            outcome.choice = self._choose(point.values["pattern"], point)
        rig, measured, pattern = self._rig_for(point.values), Measured(), None
        with_panel = rule is None or rule.needs_panel_in_place
        if outcome.choice is not None:
            pattern = rig.panel.layout.pattern_from_hex(outcome.choice.pattern_hex)
        elif rule and rule.uses_rig:
            pattern = self._computed_pattern(rule, point)
        for name, measurement in self.job.measurements.items():
            with self._arranger.arranged(rig, point.values, with_panel) as retuned:
                as_set = replace(point, values=point.values | retuned)
                if self._arranger.setter_shows_pattern:
                    pattern = rig.panel.read_pattern()
                elif with_panel and rig.has("panel"):
                    rig.panel.set_pattern(pattern := self._pattern(rule, as_set) if pattern is None else pattern)
                gains = gains_read_back(rig)
                self._take(name, measurement, as_set, pattern, measured)
        rig.check_nodes()
        self._complete(outcome, as_set, gains, pattern, measured)

    def _complete(
        self, outcome: PointOutcome, point: Point, gains: dict[str, float], pattern: Pattern | None, measured: Measured
    ) -> None:
        rig = self._open(point.values)
        stated = {key: as_cell(value) for key, value in point.values.items()}
        row = {"point": point.number} | stated | gains | measured.cells
        if rig.has("panel"):
            row["pattern_hex"] = "" if pattern is None else rig.panel.layout.pattern_to_hex(pattern)
        outcome.measured = measured
        outcome.row = row | {"reference": int(point.is_reference), "finished_at": timestamp()}

    def _take(self, name: str, measurement: Measurement, point: Point, pattern: Pattern | None, into: Measured) -> None:
        rig = self._rig_for(point.values)
        rig.begin_point(point.seed, point.number * self.job.experiment.simulated_point_s)
        rate_hz = rig.settings.sample_rate_hz
        self._show(pattern=pattern, point=point.values, reading=None, fault="", sample_rate_hz=rate_hz)
        with counting_patterns(rig) as shown:
            returned = measurement(rig, self.job.view(point, self._show, self.folder))
            into.add(name, returned, point.values, is_alone=len(self.job.measurements) == 1)
        was_changed = measurement.may_change_pattern and (shown.count or measurement.runs_elsewhere)
        # A panel that rebooted, or a node that restarted, says so only when next asked.
        if pattern is not None and not was_changed and (rig.panel.read_pattern() != pattern).any():
            raise DeviceError(f"{rig.panel.name} lost its pattern during the point: check its power supply", "panel")

    def _pattern(self, rule: PatternRule | None, point: Point) -> Pattern:
        rig = self._open(point.values)
        if rule is None:
            return rig.panel.layout.plain_reflector()
        held = self.job.view(self._held(point), self._show)
        return rule.pattern(self._told(rig, held), held)

    def _computed_pattern(self, rule: PatternRule, point: Point) -> Pattern:
        """In a block of its own, so that the measurement finds nothing that the pattern's function left."""
        rig = self._rig_for(point.values)
        with self._arranger.arranged(rig, point.values) as retuned:
            rig.panel.set_pattern(rig.panel.layout.plain_reflector())
            rig.begin_point(derived_seed(point.seed, "pattern"), point.number * self.job.experiment.simulated_point_s)
            return self._pattern(rule, replace(point, values=point.values | retuned))

    def _held(self, point: Point) -> Point:
        return replace(point, values=point.values | self.job.experiment.hold)

    def _choose(self, label: str, point: Point) -> PatternChoice:
        """The result does not depend on which of the points with these conditions asks first."""
        key = choice_key(self.job, label, point.values)
        if self._last_choice is None or self._last_choice.key != key:
            seed, rule = derived_seed(self.job.experiment.seed, key), self.job.inputs.rule(label)
            held = self._held(replace(point, seed=seed))
            found = self._chosen(rule, held) if rule.needs_panel_in_place else self._gains_without_panel(held)
            self._last_choice = PatternChoice(key, label, self.job.conditions(point.values), *found)
        return self._last_choice

    def _chosen(self, rule: PatternRule, held: Point) -> tuple[str, int, StoredGain, StoredGain]:
        pattern, readings = None if rule.is_chosen else self._computed_pattern(rule, held), 0
        rig = self._rig_for(held.values)
        with self._arranger.arranged(rig, self._while_choosing(held.values)) as retuned:
            rig.panel.set_pattern(rig.panel.layout.plain_reflector())
            rig.begin_point(held.seed, 0.0)
            with PowerMeter(rig) as meter:
                if pattern is None:
                    pattern, readings = rule.choose(meter, self.job.view(replace(held, values=held.values | retuned)))
                gains = pattern_gains(meter, pattern, self.job.experiment.seed)
        rig.check_nodes()
        return rig.panel.layout.pattern_to_hex(pattern), readings, *gains

    def _gains_without_panel(self, held: Point) -> tuple[str, int, StoredGain, StoredGain]:
        """These readings cannot be interleaved, since a person may have to carry the panel."""
        rig, values = self._rig_for(held.values), self._while_choosing(held.values)
        with self._arranger.arranged(rig, values):
            rig.panel.set_pattern(plain := rig.panel.layout.plain_reflector())
            rig.begin_point(held.seed, 0.0)
            with PowerMeter(rig) as meter:
                baselines = between_random_patterns(meter, plain, self.job.experiment.seed)
        with self._arranger.arranged(rig, values, with_panel=False), PowerMeter(rig) as meter:
            powers = [meter.read() for _ in range(RANDOM_ROUNDS)]
        return "", 0, gain_between(powers, baselines[0]), gain_between(powers, baselines[1])

    def _while_choosing(self, values: Values) -> dict[str, Any]:
        """A pattern serves every gain, so it is chosen at those of the rig file."""
        return {axis.name: values[axis.name] for axis in self.job.axes if axis.is_condition}

    def _rig_for(self, values: Values) -> Rig:
        return self._told(self._open(values), values)

    def _told(self, rig: Rig, values: Values) -> Rig:
        """The open rig, with the radios and the positions that these values name."""
        experiment = self.job.experiment_at(values)
        if bench := self.job.bench_at(values):
            rig = ToldRig(rig, bench)
        tx = None if experiment.transmitter == rig.tx_name else experiment.transmitter
        rx = None if experiment.receiver == rig.rx_name else experiment.receiver
        return rig.using(tx, rx) if tx or rx else rig

    def _open(self, values: Values) -> Rig:
        rig_keys = self.job.keys_of("rig", values)
        if self._rig is None or rig_keys != self._rig_keys:
            self.close()
            self._arranger.opened = self.job.rig_at(values)
            self._rig, self._rig_keys = self._lent or open_rig(self._arranger.opened), rig_keys
            described = self._rig.describe()
            devices = described["devices"] | {"profile": (described["profile"] or {}).get("sha256")}
            if not rig_keys and self._devices not in (None, devices):  # another scene may have other serial numbers
                self.close()
                raise DeviceError(
                    f"the rig came back with other devices or another profile: {devices} in place of {self._devices}"
                )
            self._devices = devices
            self._arranger.take_over(self._rig)
        return self._rig

    def _show(self, **fields: Any) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        self._show_live(**fields)
