"""The units in which an instrument may give its readings, and the linear power that each stands for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibration.estimates import Real
from firmware_interface.errors import InputError

MOST_DECIBELS = 300.0
"""No instrument reads beyond plus or minus this, and within it every power and its square are finite."""


@dataclass(frozen=True)
class Unit:
    name: str
    readings: str
    """What readings in this unit are, in words."""
    formula: str
    """The formula for the power of a reading x, as messages show it."""
    in_decibels: bool
    to_power: Callable[[Real], Real]
    log_slope: Callable[[Real], Real]
    """How fast the logarithm of the power changes with the reading, whichever way."""


def _decibel_slope(values: Real) -> Real:
    return np.full_like(values, np.log(10) / 10)


POWER = Unit("power", "linear powers", "x", False, lambda x: x, lambda x: 1 / x)
AMPLITUDE = Unit("amplitude", "amplitudes", "x ** 2", False, np.square, lambda x: 2 / x)
DECIBELS = Unit("db", "decibels", "10 ** (x / 10)", True, lambda x: 10 ** (x / 10), _decibel_slope)
LOSS = Unit("loss-db", "losses in decibels", "10 ** (-x / 10)", True, lambda x: 10 ** (-x / 10), _decibel_slope)
UNITS = (POWER, AMPLITUDE, DECIBELS, LOSS)
_BY_NAME = {unit.name: unit for unit in UNITS} | dict.fromkeys(("dbm", "dbw", "dbfs", "dbuv"), DECIBELS)


def unit_named(name: str) -> Unit:
    unit = _BY_NAME.get(str(name).strip().lower().replace("_", "-"))
    if unit is None:
        raise InputError(
            f"unit = {name!r} is not one of 'power' (linear, as in watts), 'amplitude' (as in volts, or abs(s21)), "
            "'db' or 'dbm' (higher is stronger), and 'loss-db' (higher is weaker)"
        )
    return unit


def linear_powers(values: Real, unit: Unit) -> Real:
    """The power of each reading, or NaN for a reading that `unit` cannot have."""
    possible = np.abs(values) <= MOST_DECIBELS if unit.in_decibels else values >= 0
    return unit.to_power(np.where(possible, values, np.nan))
