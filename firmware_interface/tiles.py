"""Where the tiles of a surface are, and which block of a pattern each one shows."""

from collections.abc import Sequence
from itertools import combinations, product
from math import dist, hypot

import msgspec
import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.plain_numbers import make_fields_plain

MAX_TILES = 64
FURTHEST_TILE_M = 10.0
OVERLAP_TOLERANCE_M = 0.004
"""Tiles that touch may be stated this much too close. A tile is taken to be half as thick."""

Position = tuple[float, float, float]
"""(right, up, out) in metres from the surface's centre, as seen from its front."""
Rotation = tuple[float, float, float]
"""Degrees about the up axis (towards the right), then about the right axis (downwards), then about the out axis."""


def finite_array(values: object, shape: tuple[int, ...]) -> NDArray[np.float64] | None:
    """`values` as floats, or None unless they are finite real numbers of that shape."""
    try:
        array = np.asarray(values)
    except ValueError:  # rows of unequal length
        return None
    is_valid = array.shape == shape and array.dtype.kind in "iuf" and np.isfinite(array).all()
    return array.astype(float) if is_valid else None


def rotation_matrix(rotation_deg: Rotation) -> NDArray[np.float64]:
    """Its columns are the turned body's right, up and out."""
    yaw, pitch, roll = np.radians(rotation_deg)
    about_up = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, 1, 0], [-np.sin(yaw), 0, np.cos(yaw)]])
    about_right = np.array([[1, 0, 0], [0, np.cos(pitch), -np.sin(pitch)], [0, np.sin(pitch), np.cos(pitch)]])
    about_out = np.array([[np.cos(roll), -np.sin(roll), 0], [np.sin(roll), np.cos(roll), 0], [0, 0, 1]])
    return about_up @ about_right @ about_out


class TilePlace(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A tile's centre, (right, up, out) in metres, and how it is turned. `PanelLayout.tiled` takes a list of them.

    `rotation_deg` turns its face to the right, then downwards, then anticlockwise as seen from its front.
    """

    position_m: Position
    """The centre of the tile's elements, as `[right, up, out]` within 10 m of the surface's centre."""
    rotation_deg: Rotation = (0.0, 0.0, 0.0)
    """Turns the tile's face to the right, then downwards, then anticlockwise as seen from its front."""

    def __post_init__(self) -> None:
        make_fields_plain(self)
        for key in ("position_m", "rotation_deg"):
            if (values := finite_array(getattr(self, key), (3,))) is None:
                raise InputError(f"a tile's {key} = {getattr(self, key)} is not valid: give three finite numbers")
            msgspec.structs.force_setattr(self, key, tuple(values.tolist()))
        if max(map(abs, self.position_m)) > FURTHEST_TILE_M:
            raise InputError(
                f"a tile's position_m = {list(self.position_m)} is over {FURTHEST_TILE_M:g} m from the surface's "
                "centre: give it in metres"
            )


class Tile(TilePlace, frozen=True):
    """A placed tile. It shows the block of the pattern that starts at `first_row` and `first_column`."""

    first_row: int = 0
    first_column: int = 0


def arrange(places: Sequence[TilePlace], shape: tuple[int, int], size_m: tuple[float, float]) -> tuple[Tile, ...]:
    """Give each tile its block, so that the pattern looks like the surface from the front.

    A tile has `shape` elements, and `size_m` is its (width, height). Tiles that do not stand in equally long rows are
    laid side by side, from the left. The order of `places` is kept, and changes no tile's block.
    """
    if not 1 <= len(places) <= MAX_TILES:
        raise InputError(f"a surface of {len(places)} tiles is not possible: give 1 to {MAX_TILES}")
    if not all(isinstance(place, TilePlace) for place in places):
        raise InputError("give each tile as testbed.TilePlace(position_m, rotation_deg)")
    _refuse_overlaps(places, size_m)
    right_m, up_m, out_m = np.transpose([place.position_m for place in places])
    from_top = np.argsort(-up_m)
    rows = np.split(from_top, np.flatnonzero(-np.diff(up_m[from_top]) > min(size_m) / 2) + 1)
    if len({len(row) for row in rows}) > 1:
        rows = [from_top]
    corners = {}
    for down, row in enumerate(rows):
        for across, index in enumerate(sorted(row, key=lambda index: (right_m[index], -up_m[index], out_m[index]))):
            corners[index] = down * shape[0], across * shape[1]
    return tuple(Tile(place.position_m, place.rotation_deg, *corners[index]) for index, place in enumerate(places))


def check_mosaic(tiles: Sequence[Tile], shape: tuple[int, int]) -> None:
    """Refuse blocks that do not cover a pattern of `shape` exactly once, as in a damaged record."""
    if not all(isinstance(tile, Tile) for tile in tiles):
        raise InputError("a surface is made from one panel's layout: use PanelLayout(...).tiled([TilePlace(...), ...])")
    corners = sorted((tile.first_row, tile.first_column) for tile in tiles)
    down, across = (len(set(starts)) for starts in zip(*corners, strict=True))
    divides = len(tiles) <= MAX_TILES and shape[0] % down == 0 and shape[1] % across == 0
    if not divides or corners != list(
        product(range(0, shape[0], shape[0] // down), range(0, shape[1], shape[1] // across))
    ):
        raise InputError(
            f"the blocks of {len(tiles)} tiles do not fill a pattern of {shape[0]} x {shape[1]}: "
            "make the layout with `tiled`, or restore it from a copy"
        )


def _refuse_overlaps(places: Sequence[TilePlace], size_m: tuple[float, float]) -> None:
    tolerance_m = min(OVERLAP_TOLERANCE_M, min(size_m) / 2)
    half_m = np.array([size_m[0] - tolerance_m, size_m[1] - tolerance_m, tolerance_m / 2]) / 2
    for (first, one), (second, other) in combinations(enumerate(places, 1), 2):
        if dist(one.position_m, other.position_m) < hypot(*size_m) and _boxes_meet(one, other, half_m):
            raise InputError(
                f"tiles {first} and {second} overlap: their centres are at {list(one.position_m)} and "
                f"{list(other.position_m)}, and a tile is {size_m[0]:g} m wide and {size_m[1]:g} m high. "
                "Give each tile's centre as [right, up, out] in metres"
            )


def _boxes_meet(one: TilePlace, other: TilePlace, half_m: NDArray[np.float64]) -> bool:
    """Two boxes are apart if they are so along an edge of either, or at right angles to an edge of each."""
    edges, other_edges = rotation_matrix(one.rotation_deg).T, rotation_matrix(other.rotation_deg).T
    axes = np.vstack([edges, other_edges, np.cross(edges[:, None], other_edges).reshape(-1, 3)])
    reaches_m = (abs(axes @ edges.T) + abs(axes @ other_edges.T)) @ half_m
    return bool((abs(axes @ np.subtract(one.position_m, other.position_m)) <= reaches_m + 1e-12).all())
