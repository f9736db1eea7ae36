"""A power from an instrument with `s21`, such as a network analyser."""

from typing import Any

import numpy as np

from firmware_interface.errors import InputError, MeasurementError


def s21_power(analyser: Any, frequency_hz: float) -> float:
    """The power gain between its ports."""
    gains = np.asarray(analyser.s21([frequency_hz]))
    if gains.size != 1 or gains.dtype.kind != "c":
        raise InputError(
            f"{analyser.key}.s21 gave {gains!r} for one frequency: return one linear, complex gain for each. For a "
            "level in dB alone, that is `10 ** (level_db / 20) + 0j`"
        )
    if not np.isfinite(gains).all():
        raise MeasurementError(f"{analyser.key} read {gains.item()}: check its calibration and its cables")
    return float(abs(gains.item()) ** 2)
