"""A search's readings, usable or not, and what can be taken from a list of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.channel_fit.unit_check import SCORE_REMEDY
from calibration.estimates import Complex
from firmware_interface.errors import MeasurementError
from firmware_interface.layout import Pattern
from testbed.surface.objectives.named import LEAST_POWER

Measure = Callable[[Pattern], ArrayLike]
"""Shows a pattern, (rows, columns), and returns the reading: a level, or a complex channel at one or more tones.

For an objective, it returns a level or a complex channel for each receiver or tone.
"""

Stage = Literal["search", "narrowband", "found", "plain", "check"]
"""The gain comes from fresh readings of the pattern "found" and the "plain" reflector. Resuming makes a "check".

A search across a band also reads the "narrowband" choice, which is best at the carrier alone.
"""
Fault = Literal["", "not finite", "negative", "out of range", "clipped"]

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
    """The linear power, whatever the unit of `measure`. A value that this unit cannot have is kept as it came."""
    stage: Stage = "search"
    fault: Fault = ""
    """Why it was rejected, or empty if it was used."""
    channel: Complex | None = None
    """The complex values, (tones,), if `measure` gave such. `power` is then the mean of their squared magnitudes."""
    powers: NDArray[np.float64] | None = None
    """With an objective, the linear power of each receiver or tone. `power` is then their mean."""
    score: float = math.nan
    """The objective's value for `powers`. NaN without one, or if the reading was rejected."""

    @property
    def usable_power(self) -> float:
        return math.nan if self.fault else self.power


def each_power(reading: SearchReading) -> NDArray[np.float64]:
    """The power of each receiver or tone. Without an objective there is only one."""
    return np.array([reading.power]) if reading.powers is None else reading.powers


def most_varying(readings: Sequence[SearchReading]) -> list[SearchReading]:
    """The readings with only the power of the receiver or tone that varies the most."""
    return _only(readings, most_varying_index(readings))


def strongest(readings: Sequence[SearchReading]) -> list[SearchReading]:
    """The readings with only the power of the receiver or tone that rose the highest."""
    return _only(readings, int(usable_powers(readings).max(axis=0).argmax()))


def _only(readings: Sequence[SearchReading], index: int) -> list[SearchReading]:
    return [each if each.fault or each.powers is None else replace(each, power=each.powers[index]) for each in readings]


def most_varying_index(readings: Sequence[SearchReading]) -> int:
    """The index of the receiver or tone whose power varies the most, relative to its mean."""
    powers = usable_powers(readings)
    return int(np.argmax((powers / (powers.mean(axis=0) + LEAST_POWER)).std(axis=0)))


def usable_powers(readings: Sequence[SearchReading]) -> NDArray[np.float64]:
    """The powers of the readings that were not rejected, as (readings, receivers or tones)."""
    return np.array([each_power(reading) for reading in readings if not reading.fault])


def usable_readings(readings: Sequence[SearchReading]) -> tuple[Pattern, np.ndarray]:
    """The patterns of the readings that were not rejected, (readings, rows, columns), and their powers."""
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


def count_tones(channel: Complex | None) -> int:
    """How many tones a reading's channel has, which is 0 if the reading is not complex."""
    return 0 if channel is None else len(channel)
