"""The antennas on a simulated bench. Those of tx and rx are always there, since an analyser may use them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry
from firmware_interface.tiles import Position

Points = NDArray[np.float64]

FALLBACK_BENCH = BenchGeometry(tx_m=(-1.0, 0.0, 1.7), rx_m=(0.2, 0.0, 2.0))
BACK_LOBE = 0.01  # of the peak power gain
NEAREST_ANTENNA_M = 0.01  # from the panel's centre, at which an antenna is aimed


@dataclass(frozen=True)
class Antenna:
    """Aimed at the panel's centre. Up to 3 dBi it is isotropic; above, its power pattern is a power of the cosine."""

    position_m: Position | None
    """None only where the channel has no geometry."""
    gain_dbi: float

    def amplitude_towards(self, own_m: Points, points_m: Points) -> NDArray[np.float64]:
        """The amplitude gain towards each of `points_m`, with the antenna at `own_m` in the same frame."""
        gain = 10 ** (self.gain_dbi / 10)
        if gain <= 2:
            return np.full(len(points_m), np.sqrt(gain))
        rays_m = points_m - own_m
        lengths_m2 = np.linalg.norm(rays_m, axis=1) * np.linalg.norm(own_m)
        cosine = -(rays_m * own_m).sum(axis=1) / np.maximum(lengths_m2, 1e-12)
        # The pattern cos**q over one hemisphere has directivity 2(q + 1).
        return np.sqrt(gain * np.maximum(np.clip(cosine, 0, 1) ** (gain / 2 - 1), BACK_LOBE))


def check_place(name: str, position_m: Position) -> None:
    if np.linalg.norm(position_m) < NEAREST_ANTENNA_M:
        raise InputError(
            f"the {name} antenna at {list(position_m)} touches the panel's centre: "
            "give [right, up, out] in metres from there"
        )
