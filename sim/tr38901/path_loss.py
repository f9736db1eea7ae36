"""Mean path loss of TR 38.901. RMa assumes 5 m buildings and 20 m streets."""

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import SPEED_OF_LIGHT_M_S
from sim.tr38901.parameters import USER_HEIGHT_M, ScenarioParameters

_ENVIRONMENT_HEIGHT_M = 1.0


def mean_path_loss_db(
    scenario: ScenarioParameters, frequency_hz: float, distance_m: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Loss without shadowing, at distances along the ground."""
    rise_m = scenario.mast_height_m - USER_HEIGHT_M
    direct_m = np.hypot(distance_m, rise_m)
    decades = np.log10(direct_m)
    if scenario.urban:
        heights_m2 = (scenario.mast_height_m - _ENVIRONMENT_HEIGHT_M) * (USER_HEIGHT_M - _ENVIRONMENT_HEIGHT_M)
        breakpoint_m = np.hypot(4 * heights_m2 * frequency_hz / SPEED_OF_LIGHT_M_S, rise_m)
        clear_db = 28 + 22 * decades + 18 * np.maximum(decades - np.log10(breakpoint_m), 0)
        blocked_db = 13.54 + 39.08 * decades
    else:  # RMa's breakpoint is beyond 500 m from 0.5 GHz up
        clear_db = 31.74 + 20.478 * decades + 0.0014 * direct_m
        blocked_db = 3.65 + 38.63 * decades
    loss_db = clear_db if scenario.line_of_sight else np.maximum(clear_db, blocked_db)
    return loss_db + 20 * np.log10(frequency_hz / 1e9)
