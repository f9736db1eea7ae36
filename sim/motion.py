"""Things that move on the rig's clock, and the short steps in which the scene follows them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.tiles import Position
from sim.antennas import Points
from sim.settings import SimRadio

STEPS_A_WAVELENGTH = 50
_TURN_SHARES = (np.arange(64) + 0.5) / 64
"""A turn changes the velocity in this many equal parts."""


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Straight lines between `places_m`, (points, 3), at rising `times_s`. It rests before and after them."""

    times_s: NDArray[np.float64]
    places_m: Points
    repeats: bool = False
    """It starts again each time it ends, so its last place must be its first."""
    turn_s: float = 0.0
    """Each change of velocity is spread over this long, which rounds the corners."""

    def at(self, time_s: float) -> Points:
        times_s, start_s = time_s - self.turn_s * _TURN_SHARES, self.times_s[0]
        if self.repeats:
            times_s = start_s + np.maximum(times_s - start_s, 0) % (self.times_s[-1] - start_s)
        return np.array([np.interp(times_s, self.times_s, along_m).mean() for along_m in self.places_m.T])

    @property
    def span_s(self) -> tuple[float, float]:
        """When it starts to move, and when it comes to rest."""
        return float(self.times_s[0]), math.inf if self.repeats else float(self.times_s[-1]) + self.turn_s

    @property
    def top_speed_m_per_s(self) -> float:
        return float(np.max(np.linalg.norm(np.diff(self.places_m, axis=0), axis=1) / np.diff(self.times_s)))


def antenna_walk(name: str, first_m: Position, radio: SimRadio) -> Trajectory:
    """From `first_m` through the radio's `waypoints_m`."""
    places_m = np.array([first_m, *radio.waypoints_m, *([first_m] if radio.walk_repeats else [])], float)
    along_m = np.append(0, np.linalg.norm(np.diff(places_m, axis=0), axis=1).cumsum())
    times_s, distinct = np.unique(radio.walk_start_s + along_m / radio.speed_m_per_s, return_index=True)
    if len(times_s) < 2:
        raise InputError(
            f"the waypoints_m of {name} lead nowhere, since it starts at {list(first_m)}: give the places that it "
            "walks to, as [[right, up, out], ...] in metres"
        )
    return Trajectory(times_s, places_m[distinct], radio.walk_repeats, radio.turn_s)


class MotionStep(NamedTuple):
    moment_s: float
    """The time that stands for the whole step: its middle, or when the last thing came to rest."""
    until_s: float
    edges_s: tuple[float, float] | None
    """Its start and end, while anything moves."""


class Motion:
    """Cuts time into steps, in which nothing moves far against a wavelength. While nothing moves, one step lasts."""

    def __init__(self, trajectories: Sequence[Trajectory], wavelength_m: float) -> None:
        fastest_m_per_s = max((each.top_speed_m_per_s for each in trajectories), default=1.0)
        self._step_s = wavelength_m / STEPS_A_WAVELENGTH / fastest_m_per_s
        self._spans_s = [each.span_s for each in trajectories]

    def step_at(self, time_s: float) -> MotionStep:
        rests_from_s, rests_until_s = -math.inf, math.inf
        for start_s, end_s in self._spans_s:
            if start_s <= time_s < end_s:
                step = math.floor(time_s / self._step_s)
                edges_s = step * self._step_s, (step + 1) * self._step_s
                return MotionStep((step + 0.5) * self._step_s, edges_s[1], edges_s)
            if end_s <= time_s:
                rests_from_s = max(rests_from_s, end_s)
            else:
                rests_until_s = min(rests_until_s, start_s)
        return MotionStep(rests_from_s, rests_until_s, None)
