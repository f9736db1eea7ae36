"""What a search with an objective found: each pattern's score and powers, from fresh readings."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from calibration.estimates import Real, student_95
from firmware_interface.layout import Pattern
from testbed.measure.pattern_gain import Gain, estimate_gain
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.search.aim import Aim
from testbed.surface.search.readings import SearchReading, Stage, each_power
from testbed.surface.search.recording_meter import RecordingMeter

STAGE_NAMES: dict[Stage, str] = {
    "found": "Pattern found",
    "narrowband": "Narrowband choice",
    "plain": "Plain reflector",
}
MOST_RECEIVERS_NAMED = 12
"""A summary names at most this many receivers. The report has them all."""
NARROWBAND_READINGS = 3
"""A search across a band reads the pattern that is best at the carrier this often, for comparison."""


class Score(msgspec.Struct, frozen=True):
    """The objective's value for the mean powers of a pattern's readings."""

    value: float
    uncertainty: float
    """Half the width of the 95% interval."""
    unit: str = ""

    def __str__(self) -> str:
        if self.unit:
            digits = 2 if self.uncertainty >= 0.01 else 3
            return f"{self.value:.{digits}f} ± {max(self.uncertainty, 0.001):.{digits}f} {self.unit}"
        return f"{self.value:.4g} ± {self.uncertainty:.3g}"


@dataclass(frozen=True, eq=False)
class ScoredPattern:
    pattern: Pattern
    score: Score
    powers: Real
    """The mean linear power of each receiver or tone."""
    gains: list[Gain]
    """The gain of each receiver or tone over the plain reflector."""


def read_narrowband(meter: RecordingMeter, pattern: Pattern) -> None:
    """Read the narrowband choice with what the method has left over, unless that is too little for an interval."""
    if (count := min(meter.left, NARROWBAND_READINGS)) > 1:
        meter.read_all([pattern] * count, stages=["narrowband"] * count)


def measure_scores(readings: Sequence[SearchReading], scoring: Scoring) -> dict[Stage, Score]:
    stages = {stage: _powers_in(readings, stage) for stage in STAGE_NAMES}
    return {stage: _score_of(powers, scoring) for stage, powers in stages.items() if len(powers) > 1}


def outcomes_of(readings: Sequence[SearchReading], scores: dict[Stage, Score]) -> dict[Stage, ScoredPattern]:
    outcomes, plain = {}, _powers_in(readings, "plain")
    for stage, score in scores.items():
        if min(len(powers := _powers_in(readings, stage)), len(plain)) > 1:
            pattern = next(reading.pattern for reading in readings if reading.stage == stage)
            highest = np.maximum(powers.max(axis=0), plain.max(axis=0)) + np.finfo(float).tiny
            gains = list(map(estimate_gain, (powers / highest).T, (plain / highest).T))
            outcomes[stage] = ScoredPattern(pattern, score, powers.mean(axis=0), gains)
    return outcomes


def described(aim: Aim, outcomes: dict[Stage, ScoredPattern], how: str) -> str:
    """The scores and the gains as sentences of a summary. `how` names the method and the readings."""
    found = outcomes["found"]
    name = aim.name
    if name == "secrecy-rate" and len(found.gains) <= MOST_RECEIVERS_NAMED:  # it matters who comes first
        served, *others = aim.labels(len(found.gains))
        name += f" of {served} against {' and '.join(others)}"
    text = f"{name}: {found.score} (95% interval), {how}. A plain reflector gives {outcomes['plain'].score}"
    text += f", and the narrowband choice {outcomes['narrowband'].score}." if "narrowband" in outcomes else "."
    if aim.is_band or len(found.gains) > MOST_RECEIVERS_NAMED:
        return text
    gains = zip(aim.labels(len(found.gains)), found.gains, strict=True)
    return f"{text} Gains over it: {', '.join(f'{label} {gain}' for label, gain in gains)}."


def _powers_in(readings: Sequence[SearchReading], stage: Stage) -> Real:
    return np.array([each_power(reading) for reading in readings if reading.stage == stage and not reading.fault])


def _score_of(powers: Real, scoring: Scoring) -> Score:
    """The interval is the jackknife's. It is widened by the bias that noise gives a score such as the lowest power."""
    count, value = len(powers), float(scoring(powers.mean(axis=0)))
    left_out = scoring(np.array([np.delete(powers, index, axis=0).mean(axis=0) for index in range(count)]))
    error, bias = np.sqrt((count - 1) * left_out.var()), (count - 1) * (left_out.mean() - value)
    doubt = np.hypot(student_95(count - 1) * error, scoring.doubt_from_noise(powers.mean(axis=0)))
    return Score(value, float(doubt + abs(bias)), scoring.objective.unit)
