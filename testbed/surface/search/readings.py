"""Takes readings within a budget, and keeps every one, usable or not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.channel_fit.unit_check import SCORE_REMEDY
from calibration.estimates import Complex
from calibration.reading_units import AMPLITUDE, DECIBELS, LOSS, POWER, Unit, linear_powers
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import Pattern
from testbed.surface.objectives.named import LEAST_POWER
from testbed.surface.objectives.scoring import Scoring
from testbed.surface.search.metered_channels import MeteredChannels

Measure = Callable[[Pattern], ArrayLike]
"""Shows a pattern, (rows, columns), and returns the reading: a level, or a complex channel at one or more tones.

For an objective, it returns a level or a complex channel for each receiver or tone.
"""

Stage = Literal["search", "narrowband", "found", "plain", "check"]
"""The gain comes from fresh readings of the pattern "found" and the "plain" reflector. Resuming makes a "check".

A search across a band also reads the "narrowband" choice, which is best at the carrier alone.
"""
Fault = Literal["", "not finite", "negative", "out of range", "clipped"]

MAX_FAULTS_IN_A_ROW = 4
_SCPI_CODES = (9.91e37, 9.9e37, 9.91e37**2, 9.9e37**2)  # as read, and squared from an amplitude
_IN_UNIT: dict[Unit, Callable[[np.ndarray], np.ndarray]] = {
    POWER: lambda powers: powers,
    AMPLITUDE: np.sqrt,
    DECIBELS: lambda powers: 10 * np.log10(powers),
    LOSS: lambda powers: -10 * np.log10(powers),
}
_REMEDIES = {
    "not finite": "check that the instrument is connected and triggers",
    "negative": 'for dB or dBm, pass unit="db" or convert them with 10 ** (x / 10). For a rate or another score, '
    + SCORE_REMEDY,
    "out of range": "no instrument reads that many decibels, so check `unit`",
    "clipped": "lower the transmit power or the receiver's gain",
}


@dataclass(frozen=True, eq=False)
class SearchReading:
    pattern: Pattern
    power: float
    """Linear, whatever the unit of `measure`. A reading that this unit cannot have is kept as it was returned."""
    stage: Stage = "search"
    fault: Fault = ""
    """Why it was rejected, or empty if it was used."""
    channel: Complex | None = None
    """(tones,), if `measure` gave complex values. `power` is then the mean of their squared magnitudes."""
    powers: NDArray[np.float64] | None = None
    """With an objective: linear, of each receiver or tone. `power` is then their mean."""
    score: float = math.nan
    """The objective's value for `powers`. NaN without one, or if the reading was rejected."""

    @property
    def usable_power(self) -> float:
        return math.nan if self.fault else self.power


class Meter:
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

    def another(self, budget: int, record: Callable[[SearchReading], None]) -> "Meter":
        """A meter of the same instrument, with a budget of its own."""
        return Meter(self._measure, budget, 0, self._clip_power, record, self.unit, self.scoring)

    def usable_values(self) -> np.ndarray:
        """The readings that were not rejected, in the instrument's unit. Of several powers, only the liveliest."""
        usable = [index for index, reading in enumerate(self.readings) if not reading.fault]
        chosen = _liveliest_index(self.readings)
        if len(self._values) == len(self.readings):  # exact, where watts taken for decibels all become a power of 1
            return np.array([self._values[index][chosen] for index in usable])
        with np.errstate(divide="ignore"):
            return _IN_UNIT[self.unit](_usable_powers(self.readings)[:, chosen])

    @property
    def left(self) -> int:
        return self.budget - self.reserved - len(self.readings)

    def read(self, pattern: Pattern, stage: Stage = "search") -> float:
        """The power, or NaN if the reading was rejected."""
        return self.read_all([pattern], stages=[stage])[0].usable_power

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
        values: np.ndarray = np.ma.atleast_1d(np.ma.asarray(returned, object).squeeze())
        if values.ndim > 1 or not values.size:
            raise InputError(
                f"`measure` returned an array of shape {values.shape}, but must return one row, with a power for each "
                "receiver or tone: flatten it, and reshape it again in the objective"
            )
        if not _has_complex(values):
            return np.array([_as_number(value) for value in values]), None
        level, channel = level_and_channel(returned)
        assert channel is not None
        return np.where(math.isnan(level), math.nan, np.abs(channel) ** 2), channel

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
        if in_a_row == MAX_FAULTS_IN_A_ROW or self._faults > self.budget / 3:
            raise rejection_error(self.readings, last)


def each_power(reading: SearchReading) -> NDArray[np.float64]:
    """The power of each receiver or tone. Without an objective there is only one."""
    return np.array([reading.power]) if reading.powers is None else reading.powers


def liveliest(readings: Sequence[SearchReading]) -> list[SearchReading]:
    """The readings with only the power of the receiver or tone that varies the most."""
    return _only(readings, _liveliest_index(readings))


def strongest(readings: Sequence[SearchReading]) -> list[SearchReading]:
    """The readings with only the power of the receiver or tone that rose the highest."""
    return _only(readings, int(_usable_powers(readings).max(axis=0).argmax()))


def _only(readings: Sequence[SearchReading], index: int) -> list[SearchReading]:
    return [each if each.fault or each.powers is None else replace(each, power=each.powers[index]) for each in readings]


def _liveliest_index(readings: Sequence[SearchReading]) -> int:
    powers = _usable_powers(readings)
    return int(np.argmax((powers / (powers.mean(axis=0) + LEAST_POWER)).std(axis=0)))


def _usable_powers(readings: Sequence[SearchReading]) -> NDArray[np.float64]:
    return np.array([each_power(reading) for reading in readings if not reading.fault])


def usable_readings(readings: Sequence[SearchReading]) -> tuple[Pattern, np.ndarray]:
    """The patterns, (readings, rows, columns), and their powers."""
    usable = [reading for reading in readings if not reading.fault]
    return np.array([reading.pattern for reading in usable]), np.array([reading.power for reading in usable])


def remedies(readings: Sequence[SearchReading]) -> str:
    """What to do about the rejected ones among `readings`."""
    return "; ".join(remedy for fault, remedy in _REMEDIES.items() if any(r.fault == fault for r in readings))


def rejection_error(readings: list[SearchReading], last: SearchReading) -> MeasurementError:
    return MeasurementError(
        f"{sum(bool(reading.fault) for reading in readings)} of {len(readings)} readings were rejected, the last "
        f"because it was {last.fault} ({last.power:g}): {_REMEDIES[last.fault]}"
    )


def level_and_channel(returned: object) -> tuple[float, Complex | None]:
    """What `measure` returned, as a number in its unit, and as a channel of shape (tones,) if it is complex."""
    if not isinstance(returned, complex | np.complexfloating | np.ndarray | list | tuple):
        return _as_number(returned), None
    values: np.ndarray = np.ma.asarray(returned, object).squeeze()
    if values.ndim > 1 or not _has_complex(values):
        return _as_number(returned), None
    channel = np.ma.filled(values, math.nan).astype(complex).ravel()
    if np.isclose(np.abs(channel.view(float))[:, None], _SCPI_CODES, rtol=1e-6).any():
        return math.nan, channel
    return float(np.mean(np.abs(channel) ** 2)), channel


def count_tones(channel: Complex | None) -> int:
    """0 for a reading that is not complex."""
    return 0 if channel is None else len(channel)


def _has_complex(values: np.ndarray) -> bool:
    return any(isinstance(value, complex | np.complexfloating) for value in values.ravel())


def _described(count: int, channel: Complex | None) -> str:
    if channel is not None:
        return f"a complex channel at {len(channel)} tone(s)"
    return "a real number" if count == 1 else f"{count} real numbers"


def _as_number(value: object) -> float:
    """NaN for a masked value, and for the codes with which a SCPI instrument says "no reading" or "overload"."""
    numbers: np.ndarray = np.ma.asarray(value, object).ravel()
    if numbers.size == 1 and numbers[0] is np.ma.masked:
        return math.nan
    if numbers.size != 1 or isinstance(numbers[0], bool) or not isinstance(numbers[0], Real):
        several = (
            'for the powers of several receivers or tones, say what to make the most of, as in objective="weakest"'
        )
        remedy = several if numbers.size > 1 else "use float(x) for an instrument's text"
        raise InputError(
            f"`measure` returned {value!r:.60}, but must return one real number, or one complex number for each tone: "
            f"{remedy}"
        )
    number = float(numbers[0])
    return math.nan if any(math.isclose(number, code, rel_tol=1e-6) for code in _SCPI_CODES) else number
