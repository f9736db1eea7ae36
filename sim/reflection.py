"""What the states of a simulated panel reflect, before any element's own error."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import PanelLayout
from sim.settings import SimPanel

HIGHEST_MEASURED_CARRIER_HZ = 6.5e9
"""A rig that opens above this has another panel than the OpenSourceRIS one."""
NOMINAL_LOSS_DB = 3.3
"""That of the OpenSourceRIS panel's swing at its best carrier, so that more states show only what they gain."""

Model = Literal["opensourceris", "ideal", "nominal", "stated"]


def reflection_model(settings: SimPanel, layout: PanelLayout, opening_hz: float) -> Model:
    """It is chosen once for a rig, so that no sweep of the carrier meets a step."""
    if layout.reflections:
        return "stated"
    if settings.reflection == "opensourceris" and (layout.states > 2 or opening_hz > HIGHEST_MEASURED_CARRIER_HZ):
        return "nominal"
    return settings.reflection


def state_reflections(model: Model, layout: PanelLayout, frequency_hz: float) -> NDArray[np.complex128]:
    """(states,), relative to a metal plate."""
    if model == "opensourceris":
        return measured_reflection(frequency_hz)
    if model == "stated":
        return layout.state_reflections()
    return lossless_reflections(layout) * (10 ** (-NOMINAL_LOSS_DB / 20) if model == "nominal" else 1)


def lossless_reflections(layout: PanelLayout) -> NDArray[np.complex128]:
    """Exactly -1 and 1 for two states, and the layout's own for more."""
    return np.array([-1, 1], complex) if layout.states == 2 else layout.state_reflections()


@cache
def _measured_curve() -> NDArray[np.float64]:
    # By its place, since a user's own module may hold the name `sim`.
    with Path(__file__).with_name("opensourceris_reflection.csv").open() as table:
        return np.loadtxt(table, delimiter=",", unpack=True)


def measured_reflection(frequency_hz: float) -> NDArray[np.complex128]:
    """The OpenSourceRIS panel's (OFF, ON) reflection. Outside the measured 5.1 to 5.9 GHz, that of the nearer end."""
    frequency_mhz, *columns = _measured_curve()
    values = np.array([np.interp(frequency_hz / 1e6, frequency_mhz, column) for column in columns])
    return 10 ** (values[:2] / 20) * np.exp(1j * np.radians(values[2:]))
