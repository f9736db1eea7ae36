"""Takes readings within a budget, and keeps every one, usable or not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from calibration.estimates import Complex
from calibration.reading_units import AMPLITUDE, DECIBELS, LOSS, POWER, Unit, linear_powers
from firmware_interface.errors import InputError
from firmware_interface.layout import Pattern
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.search.metered_channels import MeteredChannels
from testbed.surface.search.readings import (
    Fault,
    Measure,
    SearchReading,
    Stage,
    each_power,
    most_varying_index,
    rejection_error,
    usable_powers,
)
from testbed.surface.search.returned_values import level_and_channel, levels_and_channel

MAX_FAULTS_IN_A_ROW = 4
BUDGET_PER_FAULT = 3
"""A search also stops if more than one reading in this many of its budget is rejected."""
_IN_UNIT: dict[Unit, Callable[[np.ndarray], np.ndarray]] = {
    POWER: lambda powers: powers,
    AMPLITUDE: np.sqrt,
    DECIBELS: lambda powers: 10 * np.log10(powers),
    LOSS: lambda powers: -10 * np.log10(powers),
}


class RecordingMeter:
    """The only way to `measure`. `reserved` readings of the budget are kept back from the search method.

    `measure` returns readings in `unit`, and all else here is linear power, `clip_power` included.
    """

    def __init__(
        self,
        measure: Measure,
        budget: int,
        reserved: int,
        clip_power: float,
        record: Callable[[SearchReading], None],
        unit: Unit = POWER,
        scoring: Scoring | None = None,
    ) -> None:
        self.scoring = scoring
        self._measure, self._clip_power, self._record = measure, clip_power, record
        self.budget, self.reserved, self.unit = budget, reserved, unit
        self.readings: list[SearchReading] = []
        self.recall: Callable[[Pattern | None, Stage], SearchReading | None] = lambda pattern, stage: None
        """Gives a reading that was taken before a stop, in place of a new one. Without a pattern, any will do."""
        self.scale = 1.0
        """New powers are divided by this, which puts them on the scale of the recalled ones."""
        self.turns: Complex | float = 1.0
        """New channels are multiplied by these, one for each tone, which gives them the recalled ones' phase."""
        self._values: list[np.ndarray] = []
        """Each new reading's levels as `measure` returned them."""
        self._faults = 0

    def another(self, budget: int, record: Callable[[SearchReading], None]) -> "RecordingMeter":
        """A meter of the same instrument, with a budget of its own."""
        return RecordingMeter(self._measure, budget, 0, self._clip_power, record, self.unit, self.scoring)

    def usable_values(self) -> np.ndarray:
        """The readings that were not rejected, in the instrument's unit. Of several, the most varying."""
        usable = [index for index, reading in enumerate(self.readings) if not reading.fault]
        chosen = most_varying_index(self.readings)
        if len(self._values) == len(self.readings):  # exact, where watts taken for decibels all become a power of 1
            return np.array([self._values[index][chosen] for index in usable])
        with np.errstate(divide="ignore"):
            return _IN_UNIT[self.unit](usable_powers(self.readings)[:, chosen])

    @property
    def left(self) -> int:
        return self.budget - self.reserved - len(self.readings)

    def read_all(
        self, patterns: Sequence[Pattern], or_earlier: bool = False, stages: Sequence[Stage] | None = None
    ) -> list[SearchReading]:
        """A `ChannelMeter` takes them as one batch. `or_earlier` is as for `SearchMeter.read`."""
        assert self.left >= len(patterns), "the method went over its budget"
        searching: list[Stage] = ["search"] * len(patterns)
        first, asked = len(self.readings), list(zip(patterns, stages or searching, strict=True))
        while asked and (recalled := self.recall(None if or_earlier else asked[0][0], asked[0][1])):
            self.readings.append(recalled)
            del asked[0]
        copies = (pattern.copy() for pattern, _ in asked)
        measure = self._measure
        returned = measure.batch(list(copies)) if isinstance(measure, MeteredChannels) else map(measure, copies)
        for (pattern, stage), each in zip(asked, returned, strict=True):
            self._add(pattern, stage, *self._levels_and_channel(each))
        return self.readings[first:]

    def _levels_and_channel(self, returned: object) -> tuple[np.ndarray, Complex | None]:
        """One level, or with an objective one for each receiver or tone."""
        if self.scoring is None:
            level, channel = level_and_channel(returned)
            return np.array([level]), channel
        return levels_and_channel(returned)

    def _add(self, pattern: Pattern, stage: Stage, levels: np.ndarray, channel: Complex | None) -> None:
        if np.isfinite(levels).all():
            self._check_like_the_others(len(levels), channel)
            if channel is not None:
                channel = channel * self.turns / math.sqrt(self.scale)
        powers = linear_powers(levels, self.unit)
        fault, kept = self._fault(levels, powers), np.where(np.isnan(powers), levels, powers / self.scale)
        is_impossible = np.isnan(powers).any()
        power = float(kept[np.isnan(powers)][0] if is_impossible else kept.mean())
        reading = SearchReading(pattern.copy(), power, stage, fault, channel)
        if self.scoring:
            reading = replace(reading, powers=kept, score=math.nan if fault else self.scoring.score_reading(kept))
        self._values.append(levels)
        self.readings.append(reading)
        self._record(reading)
        if reading.fault:
            self._stop_if_faults_persist(reading)

    def _check_like_the_others(self, count: int, channel: Complex | None) -> None:
        if channel is not None and self.unit != POWER:
            raise InputError(f"`measure` returned a complex channel, so leave out unit = {self.unit.name!r}")
        if earlier := next((reading for reading in self.readings if not reading.fault), None):
            first, now = _described(len(each_power(earlier)), earlier.channel), _described(count, channel)
            if first != now:
                raise InputError(f"`measure` returned {first} at first, and now {now}: return the same every time")

    def _fault(self, levels: np.ndarray, powers: np.ndarray) -> Fault:
        if not np.isfinite(levels).all() or np.isinf(powers).any():
            return "not finite"
        if np.isnan(powers).any():
            return "out of range" if self.unit.in_decibels else "negative"
        return "clipped" if powers.max() >= self._clip_power else ""

    def _stop_if_faults_persist(self, last: SearchReading) -> None:
        self._faults += 1
        in_a_row = sum(bool(reading.fault) for reading in self.readings[-MAX_FAULTS_IN_A_ROW:])
        if in_a_row == MAX_FAULTS_IN_A_ROW or self._faults > self.budget / BUDGET_PER_FAULT:
            raise rejection_error(self.readings, last)


def _described(count: int, channel: Complex | None) -> str:
    if channel is not None:
        return f"a complex channel at {len(channel)} tone(s)"
    return "a real number" if count == 1 else f"{count} real numbers"
