"""Turns whatever a user's `measure` returned into levels and a channel, or refuses it."""

import math
from numbers import Real

import numpy as np

from calibration.estimates import Complex
from firmware_interface.errors import InputError

_SCPI_CODES = (9.91e37, 9.9e37, 9.91e37**2, 9.9e37**2)
"""A SCPI instrument's codes for "no reading" and "overload", as they are read and as the squares of amplitudes."""
_CODE_TOLERANCE = 1e-6
"""A code may have passed through single precision."""


def level_and_channel(returned: object) -> tuple[float, Complex | None]:
    """What `measure` returned, as a number in its unit, and as a channel of shape (tones,) if it is complex."""
    if not isinstance(returned, complex | np.complexfloating | np.ndarray | list | tuple):
        return _as_number(returned), None
    values: np.ndarray = np.ma.asarray(returned, object).squeeze()
    if values.ndim > 1 or not _has_complex(values):
        return _as_number(returned), None
    channel = np.ma.filled(values, math.nan).astype(complex).ravel()
    if np.isclose(np.abs(channel.view(float))[:, None], _SCPI_CODES, rtol=_CODE_TOLERANCE).any():
        return math.nan, channel
    return float(np.mean(np.abs(channel) ** 2)), channel


def levels_and_channel(returned: object) -> tuple[np.ndarray, Complex | None]:
    """As `level_and_channel`, with the level of each receiver or tone, which an objective needs."""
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


def _has_complex(values: np.ndarray) -> bool:
    return any(isinstance(value, complex | np.complexfloating) for value in values.ravel())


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
    return math.nan if any(math.isclose(number, code, rel_tol=_CODE_TOLERANCE) for code in _SCPI_CODES) else number
