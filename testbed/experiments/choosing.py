"""Patterns that the rig is asked for, by a search or a selector, and what they gain."""

import hashlib

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern, pattern_to_hex
from testbed.beams.codebooks import check_same_panel
from testbed.beams.node import choose_beam
from testbed.beams.selector import ProbeSelector
from testbed.experiments.job import Job
from testbed.experiments.patterns import AS_RECORDED, built_in_pattern
from testbed.experiments.plan import Plan, Point, derived_seed
from testbed.experiments.record import Choice, Gain
from testbed.found_pattern import origin_of
from testbed.measure import PowerMeter
from testbed.measure.pattern_gain import PAIRS, estimate_gain, gain_over_plain
from testbed.rig import Rig, RigSettings
from testbed.scenario.panel_pattern import drawn_pattern

RANDOM_ROUNDS = 8
RANDOM_PATTERNS_PER_ROUND = 8
GAIN_READINGS = 2 * PAIRS + RANDOM_ROUNDS * (1 + RANDOM_PATTERNS_PER_ROUND)


def is_measured(job: Job, label: str) -> bool:
    return isinstance(job.inputs.get(label), ProbeSelector) or label.partition(":")[0] == "search"


def choice_key(label: str, point: Point) -> str:
    return hashlib.sha256(msgspec.json.encode([label, _conditions(point)])).hexdigest()[:16]


def fixed_pattern(job: Job, label: str, rig: Rig, point: Point) -> Pattern:
    if sent_hex := _recorded_hex(job, label):
        return drawn_pattern(rig, sent_hex, "scenario_model")
    return _stated_pattern(job, label, rig.panel.layout, rig.settings, point)


def _recorded_hex(job: Job, label: str) -> str | None:
    classifier = job.classifier()
    return classifier.sent_pattern_hex if classifier and label == AS_RECORDED else None


def check_patterns(job: Job, plan: Plan, layout: PanelLayout) -> None:
    first = plan[0]
    rig = job.rig.with_keys(first.rig_keys)
    for label in (*plan.axes["pattern"], *job.experiment.compare):
        try:
            if isinstance(selector := job.inputs.get(label), ProbeSelector):
                for frequency_hz in plan.axes["frequency_hz"]:
                    selector.check_fits(layout, frequency_hz)
            elif not (is_measured(job, label) or _recorded_hex(job, label)):
                _stated_pattern(job, label, layout, rig, first)
        except InputError as error:
            raise InputError(f"pattern {label[:40]}: {error}") from None


def _stated_pattern(job: Job, label: str, layout: PanelLayout, rig: RigSettings, point: Point) -> Pattern:
    if isinstance(stated := job.inputs.get(label), np.ndarray):
        if origin := origin_of(stated):
            check_same_panel(origin.layout, layout, "the search")
        return layout.check_pattern(stated)
    return built_in_pattern(label, layout, rig, point.values["frequency_hz"], job.experiment.seed)


def choose(job: Job, label: str, rig: Rig, point: Point) -> Choice:
    """On a rig tuned for `point`. The result does not depend on which of its points asks first."""
    key, layout = choice_key(label, point), rig.panel.layout
    seed = derived_seed(job.experiment.seed, key)
    rig.panel.set_pattern(layout.plain_reflector())
    rig.begin_point(seed, 0.0)
    with PowerMeter(rig, rig.settings.tx_gain_db) as meter:
        if isinstance(selector := job.inputs.get(label), ProbeSelector):
            pattern, readings = choose_beam(rig, selector, meter).pattern, len(selector.probes)
        elif is_measured(job, label):
            pattern, readings = _search(job, label, rig, meter, seed), job.experiment.search_budget
        else:
            pattern, readings = fixed_pattern(job, label, rig, point), 0
        over_plain = gain_over_plain(meter, pattern)
        # Every pattern meets the same random ones, so that their gains compare.
        rng = np.random.default_rng(derived_seed(job.experiment.seed, "baseline"))
        chosen, random = [], []
        for _ in range(RANDOM_ROUNDS):  # interleaved, so that drift cancels
            chosen.append(meter(pattern))
            random += [meter(rng.random(layout.shape) < 0.5) for _ in range(RANDOM_PATTERNS_PER_ROUND)]
    gains = (Gain(gain.db, gain.uncertainty_db) for gain in (over_plain, estimate_gain(chosen, random)))
    return Choice(key, label, _conditions(point), pattern_to_hex(pattern), readings, *gains)


def pattern_for(job: Job, rig: Rig, point: Point) -> Pattern:
    """The point's pattern, chosen now if it has to be measured. For commands that keep no run folder."""
    label = point.values["pattern"]
    if is_measured(job, label):
        return rig.panel.layout.pattern_from_hex(choose(job, label, rig, point).pattern_hex)
    return fixed_pattern(job, label, rig, point)


def _search(job: Job, label: str, rig: Rig, meter: PowerMeter, seed: int) -> Pattern:
    from testbed.search import DEFAULT_METHOD, search_pattern

    method = label.partition(":")[2] or DEFAULT_METHOD
    frequency_hz, budget = rig.rx.settings().frequency_hz, job.experiment.search_budget
    return search_pattern(
        meter, rig.panel.layout, frequency_hz, budget=budget, seed=seed, method=method, bench=rig.settings.bench
    ).pattern


def _conditions(point: Point) -> dict[str, object]:
    return {**point.rig_keys, "frequency_hz": point.values["frequency_hz"]}
