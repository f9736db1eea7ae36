"""Takes readings within a budget, and keeps every one, usable or not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import Pattern

Measure = Callable[[Pattern], float]
"""Shows a pattern, bool (rows, columns), and returns the received power: linear, in any unit."""

Stage = Literal["search", "found", "plain"]
"""The last two are the fresh readings, of the pattern found and of the plain reflector, that give the gain."""
Fault = Literal["", "not finite", "negative", "clipped"]

MAX_FAULTS_IN_A_ROW = 4
_SCPI_CODES = (9.91e37, 9.9e37, 9.91e37**2, 9.9e37**2)  # as read, and squared from an amplitude
_REMEDIES = {
    "not finite": "check that the instrument is connected and triggers",
    "negative": "`measure` must return linear power, so convert dB or dBm with 10 ** (x / 10)",
    "clipped": "lower the transmit power or the receiver's gain",
}


@dataclass(frozen=True, eq=False)
class Reading:
    pattern: Pattern
    power: float
    """As `measure` returned it."""
    stage: Stage = "search"
    fault: Fault = ""
    """Why it was rejected, or empty if it was used."""


class Meter:
    """The only way to `measure`. `reserved` readings of the budget are kept back from the search method."""

    def __init__(
        self, measure: Measure, budget: int, reserved: int, clip_power: float, record: Callable[[Reading], None]
    ) -> None:
        self._measure, self._clip_power, self._record = measure, clip_power, record
        self.budget, self.reserved = budget, reserved
        self.readings: list[Reading] = []
        self._faults = 0

    @property
    def left(self) -> int:
        return self.budget - self.reserved - len(self.readings)

    def read(self, pattern: Pattern, stage: Stage = "search") -> float:
        """The power, or NaN if the reading was rejected."""
        assert self.left > 0, "the method went over its budget"
        power = _as_power(self._measure(pattern.copy()))
        reading = Reading(pattern.copy(), power, stage, self._fault(power))
        self.readings.append(reading)
        self._record(reading)
        if reading.fault:
            self._stop_if_faults_persist(reading)
        return math.nan if reading.fault else power

    def _fault(self, power: float) -> Fault:
        if not math.isfinite(power):
            return "not finite"
        return "negative" if power < 0 else "clipped" if power >= self._clip_power else ""

    def _stop_if_faults_persist(self, last: Reading) -> None:
        self._faults += 1
        in_a_row = sum(bool(reading.fault) for reading in self.readings[-MAX_FAULTS_IN_A_ROW:])
        if in_a_row == MAX_FAULTS_IN_A_ROW or self._faults > self.budget / 3:
            raise rejection_error(self.readings, last)


def remedies(readings: Sequence[Reading]) -> str:
    """What to do about the rejected ones among `readings`."""
    return "; ".join(remedy for fault, remedy in _REMEDIES.items() if any(r.fault == fault for r in readings))


def rejection_error(readings: list[Reading], last: Reading) -> MeasurementError:
    return MeasurementError(
        f"{sum(bool(reading.fault) for reading in readings)} of {len(readings)} readings were rejected, the last "
        f"because it was {last.fault} ({last.power:g}): {_REMEDIES[last.fault]}"
    )


def _as_power(value: object) -> float:
    """NaN for a masked value, and for the codes with which a SCPI instrument says "no reading" or "overload"."""
    numbers: np.ndarray = np.ma.asarray(value, object).ravel()
    if numbers.size == 1 and numbers[0] is np.ma.masked:
        return math.nan
    if numbers.size != 1 or isinstance(numbers[0], bool) or not isinstance(numbers[0], Real):
        raise InputError(
            f"`measure` returned {value!r:.60}, but must return one real number, the linear power: "
            "float(x) for an instrument's text, and abs(x) ** 2 for a complex sample or S21"
        )
    power = float(numbers[0])
    return math.nan if any(math.isclose(power, code, rel_tol=1e-6) for code in _SCPI_CODES) else power
