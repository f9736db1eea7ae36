"""Where the tiles of a surface are, and which block of a pattern each one shows."""

from collections.abc import Sequence
from itertools import groupby

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import make_fields_plain

MAX_TILES = 64

Position = tuple[float, float, float]
"""(right, up, out) in metres from the surface's centre, as seen from its front."""
Rotation = tuple[float, float, float]
"""Degrees about the up axis (towards the right), then about the right axis (downwards), then about the out axis."""


def rotation_matrix(rotation_deg: Rotation) -> NDArray[np.float64]:
    """Its columns are the turned body's right, up and out."""
    yaw, pitch, roll = np.radians(rotation_deg)
    about_up = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, 1, 0], [-np.sin(yaw), 0, np.cos(yaw)]])
    about_right = np.array([[1, 0, 0], [0, np.cos(pitch), -np.sin(pitch)], [0, np.sin(pitch), np.cos(pitch)]])
    about_out = np.array([[np.cos(roll), -np.sin(roll), 0], [np.sin(roll), np.cos(roll), 0], [0, 0, 1]])
    return about_up @ about_right @ about_out


class TilePlace(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A tile's centre and orientation, as a rig file states them."""

    position_m: Position
    rotation_deg: Rotation = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        make_fields_plain(self)
        for key, values in (("position_m", self.position_m), ("rotation_deg", self.rotation_deg)):
            if np.shape(values) != (3,) or not np.isfinite(values).all():
                raise InputError(f"a tile's {key} = {values} is not valid: give three finite numbers")


class Tile(TilePlace, frozen=True):
    """A placed tile. It shows the block of the pattern that starts at `first_row` and `first_column`."""

    first_row: int = 0
    first_column: int = 0


def arrange(places: Sequence[TilePlace], shape: tuple[int, int], height_m: float) -> tuple[Tile, ...]:
    """Give each tile of `shape` its block, so that the pattern looks like the surface from the front.

    Tiles that do not stand in equally long rows are laid side by side, from the left. The order of `places` is kept.
    """
    if not 1 <= len(places) <= MAX_TILES:
        raise InputError(f"a surface of {len(places)} tiles is not possible: give 1 to {MAX_TILES}")
    top_m = max(place.position_m[1] for place in places)

    def level(index: int) -> int:
        return round((top_m - places[index].position_m[1]) / height_m)

    rows = [list(row) for _, row in groupby(sorted(range(len(places)), key=level), key=level)]
    if len({len(row) for row in rows}) > 1:
        rows = [list(range(len(places)))]
    corners = {}
    for down, row in enumerate(rows):
        for across, index in enumerate(sorted(row, key=lambda index: places[index].position_m[0])):
            corners[index] = down * shape[0], across * shape[1]
    return tuple(Tile(place.position_m, place.rotation_deg, *corners[index]) for index, place in enumerate(places))
