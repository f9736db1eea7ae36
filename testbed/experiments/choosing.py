"""What a pattern gains over a plain reflector and over random patterns, from fresh readings."""

import hashlib

import msgspec
import numpy as np

from firmware_interface.layout import Pattern
from testbed.experiments.job import Job, Values
from testbed.measure import PowerMeter
from testbed.measure.pattern_gain import PAIRS, estimate_gain, gain_over_plain
from testbed.store.run_record import StoredGain
from testbed.store.seeds import derived_seed

RANDOM_ROUNDS = 8
RANDOM_PATTERNS_PER_ROUND = 8
GAIN_READINGS = 2 * PAIRS + RANDOM_ROUNDS * (1 + RANDOM_PATTERNS_PER_ROUND)


def choice_key(job: Job, label: str, values: Values) -> str:
    return hashlib.sha256(msgspec.json.encode([label, job.conditions(values)])).hexdigest()[:16]


def pattern_gains(meter: PowerMeter, pattern: Pattern, seed: int) -> tuple[StoredGain, StoredGain]:
    over_plain = gain_over_plain(meter, pattern)
    over_random = estimate_gain(*between_random_patterns(meter, pattern, seed))
    return StoredGain(over_plain.db, over_plain.uncertainty_db), StoredGain(over_random.db, over_random.uncertainty_db)


def between_random_patterns(meter: PowerMeter, pattern: Pattern, seed: int) -> tuple[list[float], list[float]]:
    """Powers with `pattern` and with random ones, interleaved so that drift cancels.

    Every pattern of a run meets the same random ones, so that their gains compare.
    """
    rng, layout = np.random.default_rng(derived_seed(seed, "baseline")), meter.rig.panel.layout
    chosen, random = [], []
    for _ in range(RANDOM_ROUNDS):
        chosen.append(meter(pattern))
        random += [meter(layout.random_pattern(rng)) for _ in range(RANDOM_PATTERNS_PER_ROUND)]
    return chosen, random


def gain_between(powers: list[float], baseline: list[float]) -> StoredGain:
    gain = estimate_gain(powers, baseline)
    return StoredGain(gain.db, gain.uncertainty_db)
