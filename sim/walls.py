"""The walls, floor and ceiling of a box-shaped room, as mirror images of what stands in it."""

from itertools import product

import numpy as np

from firmware_interface.errors import InputError
from firmware_interface.tiles import Position
from sim.antennas import Points
from sim.settings import SimRoom


class Images:
    """Every sequence of up to `room.bounces` reflections. A room without walls has none."""

    def __init__(self, room: SimRoom) -> None:
        most = room.bounces if room.walls_m else 0
        # A mirrored room is named by how many rooms it lies from the real one, along each axis.
        cells = [cell for cell in product(range(-most, most + 1), repeat=3) if 0 < sum(map(abs, cell)) <= most]
        cell = np.array(cells, int).reshape(-1, 3)
        low_m, high_m = np.transpose(room.walls_m or np.zeros((3, 2)))
        is_mirrored = cell % 2 == 1
        self._signs = np.where(is_mirrored, -1, 1)
        self._shifts_m = cell * (high_m - low_m) + np.where(is_mirrored, low_m + high_m, 0)
        self.bounces = np.abs(cell).sum(axis=1)
        loss_db = np.abs(cell) @ np.array([room.wall_loss_db, room.floor_loss_db, room.wall_loss_db])
        self.amplitudes = (-1.0) ** self.bounces * 10 ** (-loss_db / 20)

    def of(self, point_m: Points) -> Points:
        """The mirror images of a point, (images, 3)."""
        return self._signs * point_m + self._shifts_m

    def seen_from_source(self, target_m: Points) -> Points:
        """Where a source must aim, for the ray from each of its images to reach `target_m`."""
        return self._signs * (target_m - self._shifts_m)


def check_inside(room: SimRoom, name: str, position_m: Position) -> None:
    if room.walls_m and not all(low < at < high for at, (low, high) in zip(position_m, room.walls_m, strict=True)):
        raise InputError(
            f"the {name} antenna at {list(position_m)} is not inside the room, whose sim.room.walls_m are "
            f"{[list(pair) for pair in room.walls_m]}: move it, or the walls"
        )
