"""Measures a task's points: together for the measurements that take batches, and then one by one for the others."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.experiments.batch_measurement import BatchSession
from testbed.experiments.batches import Task, apart_from_pattern
from testbed.experiments.bench import Bench, PointOutcome
from testbed.experiments.measurement import Measured, gains_read_back
from testbed.experiments.plan import Point
from testbed.store.run_record import PatternChoice, SetRecord


@dataclass
class _OpenSession:
    """A session that is open, and the state of the rig when it began."""

    label: str
    conditions: dict[str, Any]
    session: BatchSession
    retuned: dict[str, float]
    gains: dict[str, float]
    pattern: Pattern
    """The one on show, for a grid without patterns."""
    stack: ExitStack
    records: list[SetRecord] = field(default_factory=list)


@dataclass
class _Taken:
    """What the measurements that take batches have for one point."""

    point: Point
    choice: PatternChoice | None
    pattern: Pattern | None = None
    gains: dict[str, float] = field(default_factory=dict)
    returned: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    refusal: MeasurementError | None = None


class BatchBench(Bench):
    _session: _OpenSession | None = None
    _set_starts: dict[tuple[str, int], SetRecord | None] | None = None

    def measure_task(self, task: Task) -> Iterator[PointOutcome]:
        """An outcome for each point that needs its row, or fewer if one of them ends the run."""
        if not self.job.batch_measurements:
            yield from (self.measure(point, task.choices[point.number]) for point in task.points)
            return
        batch = [_Taken(point, task.choices.get(point.number)) for point in task.points]
        wanted = [each for each in batch if each.point.number in task.choices]
        whole = PointOutcome(wanted[0].point.number)
        is_measured = self._guarded(partial(self._attempt_batch, task, batch, whole), whole)
        for each in wanted:
            outcome = replace(whole, number=each.point.number, choice=each.choice, faults=list(whole.faults))
            if is_measured:
                whole.faults = []  # the first point tells of them
                if each.refusal:
                    outcome.faults.append(str(each.refusal))
                else:
                    self._guarded(partial(self._attempt_rest, each, outcome), outcome)
            yield outcome
            if outcome.failure:
                return

    def close(self) -> None:
        try:
            self._end_session()
        finally:
            super().close()

    def _attempt_batch(self, task: Task, batch: list[_Taken], whole: PointOutcome) -> None:
        self._find_patterns(batch)
        whole.set_records = []
        try:
            for label in self.job.batch_measurements:
                held = self._session_for(label, task, whole)
                for each in batch:
                    each.point, each.gains = replace(each.point, values=each.point.values | held.retuned), held.gains
                    if each.pattern is None:
                        rule = self.job.rule_at(each.point.values)
                        each.pattern = self._pattern(rule, each.point) if rule else held.pattern
                views = [self.job.view(each.point, self._show, self.folder) for each in batch]
                patterns: list[Any] = [each.pattern for each in batch]
                self._show(pattern=patterns[0], point=dict(views[0]), reading=None, fault="")
                for each, returned in zip(batch, held.session.measure(views, patterns), strict=True):
                    if isinstance(returned, MeasurementError):
                        each.refusal = returned
                    else:
                        each.returned[label] = returned
            self._open(task.points[0].values).check_nodes()
        except BaseException as error:
            self._end_session(error)
            for each, point in zip(batch, task.points, strict=True):
                each.point, each.refusal = point, None
            raise
        if self.job.rig.is_simulated or len(self.job.measurements) > 1:
            self._end_session()

    def _find_patterns(self, batch: list[_Taken]) -> None:
        """Find the patterns that need the rig to themselves. A reference shares the choice of the point it repeats."""
        choices = {each.choice.label: each.choice for each in batch if each.choice}
        for each in batch:
            rule, label = self.job.rule_at(each.point.values), each.point.values.get("pattern", "")
            if rule and rule.is_chosen:
                if label not in choices:
                    self._end_session()
                    choices[label] = self._choose(label, each.point)
                each.choice = choices[label]
                each.pattern = self._open(each.point.values).panel.layout.pattern_from_hex(each.choice.pattern_hex)
            elif rule and rule.uses_rig:
                self._end_session()
                each.pattern = self._computed_pattern(rule, each.point)

    def _session_for(self, label: str, task: Task, whole: PointOutcome) -> _OpenSession:
        first, held = task.points[0], self._session
        if held and (held.label, held.conditions) == (label, apart_from_pattern(first.values)):
            whole.set_records += held.records
            return held
        record = task.set_records.get(label)
        if self.job.rig.is_simulated and self.job.batch_measurements[label].keeps_sets:
            record = record or self._simulated_set_start(label, task)
            if record and record.point == first.number:  # this batch began the set, and does so again
                record = None
        held = self._begin_session(label, first, task.set_number, record and record.kept)
        if record is None and held.session.kept is not None:
            record = SetRecord(label, task.set_number, first.number, held.session.kept)
        held.records = [record] if record else []
        whole.set_records += held.records
        return held

    def _simulated_set_start(self, label: str, task: Task) -> SetRecord | None:
        """What the first batch that could begin the set has kept, or is about to keep on another worker."""
        known = self._set_starts = self._set_starts or {}
        for point in task.earlier_starts:
            if (key := (label, point.number)) not in known:
                record = None
                with suppress(MeasurementError):  # that batch reports it
                    kept = self._begin_session(label, point, task.set_number, None).session.kept
                    record = SetRecord(label, task.set_number, point.number, kept)
                known[key] = record
            if known[key]:
                return known[key]
        return None

    def _begin_session(self, label: str, point: Point, set_number: int, kept: Any) -> _OpenSession:
        self._end_session()
        rig = self._rig_for(point.values)
        with ExitStack() as stack:
            retuned = stack.enter_context(self._arranger.arranged(rig, point.values))
            if not self._arranger.setter_shows_pattern:
                rig.panel.set_pattern(rig.panel.layout.plain_reflector())
            gains, pattern = gains_read_back(rig), rig.panel.read_pattern()
            rig.begin_point(point.seed, point.number * self.job.experiment.simulated_point_s)
            view = self.job.view(replace(point, values=point.values | retuned), self._show, self.folder)
            session = stack.enter_context(self.job.batch_measurements[label].session(rig, view, set_number, kept))
            conditions = apart_from_pattern(point.values)
            self._session = _OpenSession(label, conditions, session, retuned, gains, pattern, stack.pop_all())
        return self._session

    def _end_session(self, error: BaseException | None = None) -> None:
        held, self._session = self._session, None
        if held:
            held.stack.__exit__(type(error) if error else None, error, error.__traceback__ if error else None)

    def _attempt_rest(self, taken: _Taken, outcome: PointOutcome) -> None:
        point, measured = taken.point, Measured()
        assert taken.pattern is not None
        for label, measurement in self.job.measurements.items():
            if label in taken.returned:
                measured.add(label, taken.returned[label], point.values, is_alone=len(self.job.measurements) == 1)
                continue
            rig = self._rig_for(point.values)
            with self._arranger.arranged(rig, point.values):
                rig.panel.set_pattern(taken.pattern)
                self._take(label, measurement, point, taken.pattern, measured)
            rig.check_nodes()
        self._complete(outcome, point, taken.gains, taken.pattern, measured)
