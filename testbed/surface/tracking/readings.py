"""The tracker's only way to `measure`: it counts the readings, times them and keeps them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibration.reading_units import Unit, linear_powers
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import Pattern

SERIAL_READING_S = 0.009
"""What a reading is taken to last where no clock is given: a serial panel's update and a short capture."""
LONGEST_INTERVAL_S = 1.0
"""A longer pause counts as this long. The filter's motion would be pure guesswork by then."""
INTERVAL_READINGS = 8
"""The usual interval follows the actual ones over this many readings."""
MOST_MISSING_IN_A_ROW = 8

Stage = Literal["opening", "following", "sweeping"]


@dataclass(frozen=True, eq=False)
class TrackReading:
    time_s: float
    stage: Stage
    pattern: Pattern
    power: float
    """The linear power, or NaN if `measure` gave no usable reading."""


class TrackingFinished(Exception):
    """Ends the tracker, wherever it is."""


class TrackMeter:
    """Gives linear powers, or NaN. It raises `TrackingFinished` in place of a reading that is not to be taken."""

    def __init__(
        self,
        measure: Callable[[Pattern], float],
        unit: Unit,
        most_readings: int,
        clock: Callable[[], float] | None,
        on_reading: Callable[[TrackReading], object],
        until: Callable[[], bool],
    ) -> None:
        self._measure, self.unit, self._most_readings = measure, unit, most_readings
        self._clock = clock or (lambda: SERIAL_READING_S * len(self.readings))
        self._on_reading, self._until = on_reading, until
        self._missing = 0
        self.levels: list[float] = []
        """Each reading's level, in the unit in which `measure` returned it."""
        self.readings: list[TrackReading] = []
        self.stage: Stage = "opening"
        """The tracker's present stage, which is noted with each reading."""
        self.time_s = 0.0
        self.last_interval_s = self.usual_interval_s = SERIAL_READING_S

    def __call__(self, pattern: Pattern) -> float:
        if len(self.readings) >= self._most_readings or self._until():
            raise TrackingFinished
        returned = self._measure(pattern.copy())
        power = self._power_of(returned)
        self._note_time(float(self._clock()))
        self.readings.append(TrackReading(self.time_s, self.stage, pattern.copy(), power))
        self.levels.append(float(np.ravel(returned)[0]))
        self._on_reading(self.readings[-1])
        self._missing = self._missing + 1 if math.isnan(power) else 0
        if self._missing == MOST_MISSING_IN_A_ROW:
            raise MeasurementError(
                f"{MOST_MISSING_IN_A_ROW} readings in a row were not {self.unit.readings}, such as {returned!r}: "
                'check the instrument, and for dB or dBm pass unit="db"'
            )
        return power

    def _power_of(self, returned: object) -> float:
        value = np.asarray(returned)
        if value.size != 1 or value.dtype.kind not in "iuf":
            raise InputError(
                f"`measure` returned {returned!r:.60}, but tracking needs one real number: use float(x) for an "
                "instrument's text, and np.mean(abs(h) ** 2) for a complex channel"
            )
        power = float(linear_powers(value.astype(float).reshape(()), self.unit))
        return power if math.isfinite(power) else math.nan

    def _note_time(self, time_s: float) -> None:
        if self.readings:
            if not self.time_s <= time_s < math.inf:
                raise InputError(f"`clock` went from {self.time_s} to {time_s}: it must give seconds that never fall")
            self.last_interval_s = min(time_s - self.time_s, LONGEST_INTERVAL_S)
            self.usual_interval_s += (self.last_interval_s - self.usual_interval_s) / INTERVAL_READINGS
        self.time_s = time_s
