"""The ways in which a value of the axis `pattern` becomes a pattern."""

import inspect
from dataclasses import dataclass
from typing import cast

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern
from testbed.experiments.axes import NO_PANEL
from testbed.experiments.point_view import PointView
from testbed.experiments.settings import Experiment
from testbed.learn.scenario.classifier import Classifier
from testbed.learn.scenario.panel_pattern import drawn_pattern
from testbed.measure import PowerMeter
from testbed.rig import Rig, RigSettings
from testbed.store.own_code import OwnCode
from testbed.surface.named_patterns import (
    AS_RECORDED,
    PatternSource,
    measured_pattern,
    needs_readings,
    stated_pattern,
    warn_if_short,
)
from testbed.surface.objectives.named import OBJECTIVES, Objective, objective_named
from testbed.surface.selector import ProbeSelector

_AIMED_BY_BENCH = ("bench", "search:near-field")
"""Other searches take the stated positions only as a hint, and find the same pattern wherever those are."""
_KEYS_OF_OBJECTIVES = {"receivers": ("receivers",), "tones": ("bandwidth_hz",), None: ("receivers", "bandwidth_hz")}


class PatternRule:
    """Gives a pattern at every point, or chooses one from readings once for each set of conditions."""

    is_chosen = False
    needs_panel_in_place = True
    uses_rig = False
    """Whether `pattern` may take readings, and so needs the rig set for its point."""
    reads_bench = False
    """Whether the positions that the rig file states may change it."""
    keys: tuple[str, ...] = ()
    """The experiment's keys that it reads, besides `search_budget`."""

    @property
    def is_constant(self) -> bool:
        return not (self.is_chosen or self.reads_bench)

    def check(self, layout: PanelLayout, bench: BenchGeometry | None, frequencies_hz: list[float]) -> None:
        """Raise InputError if it does not fit this panel."""

    def check_readers(self, experiment: Experiment, rig: RigSettings) -> None:
        """Raise InputError if this rig cannot give the readings that it needs."""

    def pattern(self, rig: Rig, point: PointView) -> Pattern:
        raise NotImplementedError

    def choose(self, meter: PowerMeter, point: PointView) -> tuple[Pattern, int]:
        """Also gives the number of readings that it took."""
        raise NotImplementedError


class NoPanel(PatternRule):
    needs_panel_in_place = False


@dataclass
class Stated(PatternRule):
    source: PatternSource
    seed: int
    reads_bench: bool

    def check(self, layout: PanelLayout, bench: BenchGeometry | None, frequencies_hz: list[float]) -> None:
        stated_pattern(self.source, layout, bench, frequencies_hz[0], self.seed)

    def pattern(self, rig: Rig, point: PointView) -> Pattern:
        return stated_pattern(self.source, rig.panel.layout, rig.settings.bench, point["frequency_hz"], self.seed)


@dataclass
class Recorded(PatternRule):
    pattern_hex: str

    def pattern(self, rig: Rig, point: PointView) -> Pattern:
        return cast(Pattern, drawn_pattern(rig, self.pattern_hex, "scenario_model"))  # None only without a panel


@dataclass
class Computed(PatternRule):
    function: OwnCode
    uses_rig = True
    reads_bench = True

    def pattern(self, rig: Rig, point: PointView) -> Pattern:
        returned = self.function(rig, point)
        try:
            return rig.panel.layout.check_pattern(rig.panel.convert_pattern(returned))
        except InputError as error:
            raise InputError(f"{self.function.name} did not return a pattern for this panel: {error}") from None


@dataclass
class Searched(PatternRule):
    """By a method of the search, ours or the user's, or by a selector."""

    source: PatternSource | OwnCode
    reads_bench: bool
    is_chosen = True

    def check(self, layout: PanelLayout, bench: BenchGeometry | None, frequencies_hz: list[float]) -> None:
        if isinstance(self.source, ProbeSelector):
            for frequency_hz in frequencies_hz:
                self.source.check_fits(layout, frequency_hz)

    def choose(self, meter: PowerMeter, point: PointView) -> tuple[Pattern, int]:
        budget = point.experiment.search_budget
        if not isinstance(self.source, OwnCode):
            return measured_pattern(self.source, meter, point.seed, budget)
        from testbed.surface.search import search_pattern

        layout, frequency_hz, bench = meter.rig.panel.layout, point["frequency_hz"], meter.rig.settings.bench
        found = search_pattern(
            meter, layout, frequency_hz, budget=budget, seed=point.seed, method=self.source, bench=bench
        )
        return np.array(found.pattern), len(found.readings)


@dataclass
class SearchedForObjective(PatternRule):
    """Over the experiment's `receivers`, or over the tones of its `bandwidth_hz` at one of them."""

    objective: Objective
    is_chosen = True

    def __post_init__(self) -> None:
        self.keys = _KEYS_OF_OBJECTIVES[self.objective.over]

    def check_readers(self, experiment: Experiment, rig: RigSettings) -> None:
        names = () if self.objective.over == "tones" else experiment.receivers
        if self.objective.over == "receivers" and len(names or rig.receiver_keys) < 2:
            raise InputError("it needs two or more receivers: add [receivers.NAME] to the rig file, and to `receivers`")
        if self.objective.needs_noise and not (rig.receiver_keys and {*names}.isdisjoint(rig.instruments)):
            raise InputError("it needs the noise power, which an analyser does not tell: give a function of your own")

    def choose(self, meter: PowerMeter, point: PointView) -> tuple[Pattern, int]:
        from testbed.surface.search.on_rig import search_rig

        experiment, over = point.experiment, self.objective.over
        receivers = () if over == "tones" else experiment.receivers
        is_band = over == "tones" or (over is None and len(receivers or meter.rig.receivers) < 2)
        found = search_rig(
            meter.rig,
            receiver=receivers,
            bandwidth_hz=experiment.bandwidth_hz if is_band else None,
            objective=self.objective,
            budget=experiment.search_budget,
            seed=point.seed,
        )
        warn_if_short(found)
        return np.array(found.pattern), len(found.readings)


def rule_for(label: str, source: PatternSource | OwnCode, seed: int, classifier: Classifier | None) -> PatternRule:
    if isinstance(source, OwnCode):
        if _is_objective(source):
            return SearchedForObjective(objective_named(source))
        return Searched(source, reads_bench=True) if _is_method(source) else Computed(source)
    if label == NO_PANEL:
        return NoPanel()
    if label == AS_RECORDED and classifier and classifier.sent_pattern_hex:
        return Recorded(classifier.sent_pattern_hex)
    if label.startswith("search:") and (name := label.removeprefix("search:")) in OBJECTIVES:
        return SearchedForObjective(objective_named(name))
    reads_bench = label in _AIMED_BY_BENCH
    return Searched(source, reads_bench) if needs_readings(source) else Stated(source, seed, reads_bench)


def takes_arguments(code: OwnCode, count: int) -> bool:
    try:
        inspect.signature(code.function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a compiled function may not tell
        pass
    return True


def _is_objective(code: OwnCode) -> bool:
    """The argument's name tells it from a pattern function that lacks one of its two."""
    try:
        names = list(inspect.signature(code.function).parameters)
    except ValueError:  # a compiled function may not tell
        return False
    return names[:1] == ["powers"] and takes_arguments(code, 1)


def _is_method(code: OwnCode) -> bool:
    if takes_arguments(code, 2):
        return False
    if takes_arguments(code, 5):
        return True
    raise InputError(
        f"the pattern {code.name} has to take (rig, point), or as a search method "
        "(measure, layout, frequency_hz, budget, rng), or as an objective one argument named `powers`"
    )
