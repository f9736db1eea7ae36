"""A power from an instrument with `s21`, such as a network analyser."""

from typing import Any

import numpy as np

from firmware_interface.errors import InputError, MeasurementError


def s21_power(analyser: Any, frequency_hz: float) -> float:
    """The power gain between its ports."""
    gains = np.asarray(analyser.s21([frequency_hz]))
    if gains.size != 1 or gains.dtype.kind not in "fc":
        raise InputError(f"{analyser.key}.s21 gave {gains!r} for one frequency: return one complex gain for each")
    if not np.isfinite(gains).all():
        raise MeasurementError(f"{analyser.key} read {gains.item()}: check its calibration and its cables")
    return float(abs(gains.item()) ** 2)
