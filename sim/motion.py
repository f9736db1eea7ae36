"""Things that move on the rig's clock, and the short steps in which the scene follows them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim.antennas import Points

STEPS_A_WAVELENGTH = 50


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Straight lines between `places_m`, (points, 3), at rising `times_s`. It rests before and after them."""

    times_s: NDArray[np.float64]
    places_m: Points

    def at(self, time_s: float) -> Points:
        return np.array([np.interp(time_s, self.times_s, along_m) for along_m in self.places_m.T])

    @property
    def top_speed_m_per_s(self) -> float:
        return float(np.max(np.linalg.norm(np.diff(self.places_m, axis=0), axis=1) / np.diff(self.times_s)))


class Motion:
    """The scene holds still within a step, as it is in the step's middle. While nothing moves, one step lasts."""

    def __init__(self, trajectories: Sequence[Trajectory], wavelength_m: float) -> None:
        fastest_m_per_s = max((each.top_speed_m_per_s for each in trajectories), default=1.0)
        self._step_s = wavelength_m / STEPS_A_WAVELENGTH / fastest_m_per_s
        self._spans_s = [(float(each.times_s[0]), float(each.times_s[-1])) for each in trajectories]

    def step_at(self, time_s: float) -> tuple[float, float]:
        """The time for which the step shows the scene, and the time at which it ends."""
        rests_from_s, rests_until_s = -math.inf, math.inf
        for start_s, end_s in self._spans_s:
            if start_s <= time_s < end_s:
                step = math.floor(time_s / self._step_s)
                return (step + 0.5) * self._step_s, (step + 1) * self._step_s
            if end_s <= time_s:
                rests_from_s = max(rests_from_s, end_s)
            else:
                rests_until_s = min(rests_until_s, start_s)
        return rests_from_s, rests_until_s
