"""Patterns that the rig is asked for, by a search or a selector, and what they gain."""

import hashlib

import msgspec
import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern, pattern_to_hex
from testbed.experiments.job import Job
from testbed.experiments.plan import Plan, Point
from testbed.learn.scenario.panel_pattern import drawn_pattern
from testbed.measure import PowerMeter
from testbed.measure.pattern_gain import PAIRS, estimate_gain, gain_over_plain
from testbed.rig import Rig, RigSettings
from testbed.store.run_record import Choice, Gain
from testbed.store.seeds import derived_seed
from testbed.surface.named_patterns import AS_RECORDED, measured_pattern, needs_readings, stated_pattern
from testbed.surface.selector import ProbeSelector

RANDOM_ROUNDS = 8
RANDOM_PATTERNS_PER_ROUND = 8
GAIN_READINGS = 2 * PAIRS + RANDOM_ROUNDS * (1 + RANDOM_PATTERNS_PER_ROUND)


def is_measured(job: Job, label: str) -> bool:
    return needs_readings(job.pattern_source(label))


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
    source, frequency_hz = job.pattern_source(label), point.values["frequency_hz"]
    return stated_pattern(source, layout, rig.bench, frequency_hz, job.experiment.seed)


def choose(job: Job, label: str, rig: Rig, point: Point) -> Choice:
    """On a rig tuned for `point`. The result does not depend on which of its points asks first."""
    key, layout = choice_key(label, point), rig.panel.layout
    seed = derived_seed(job.experiment.seed, key)
    rig.panel.set_pattern(layout.plain_reflector())
    rig.begin_point(seed, 0.0)
    with PowerMeter(rig, rig.settings.tx_gain_db) as meter:
        if is_measured(job, label):
            pattern, readings = measured_pattern(job.pattern_source(label), meter, seed, job.experiment.search_budget)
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


def _conditions(point: Point) -> dict[str, object]:
    return {**point.rig_keys, "frequency_hz": point.values["frequency_hz"]}
