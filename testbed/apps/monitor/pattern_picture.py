"""The shapes with which the page draws a pattern: to scale, from the front, and each tile at its place."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import PanelLayout, Pattern
from firmware_interface.tiles import rotation_matrix

LEAST_FACING = 0.4
"""The cosine of a tile's turn beyond which it is too narrow to read from the front. All are then laid flat."""

_SHADES = np.array([[0x26, 0x31, 0x43], [0x56, 0xB4, 0xE9], [0xEE, 0xF2, 0xF8]])


@dataclass(frozen=True)
class TilePicture:
    number: int
    matrix: list[float]
    """The SVG transform from (column, row) to millimetres right and down."""
    outlines: list[str]
    """A path over the elements of each state from 1 up."""


@dataclass(frozen=True)
class PatternPicture:
    view_box: list[float]
    tile_shape: tuple[int, int]
    tiles: list[TilePicture]
    colours: list[str]
    """The colour of each state."""
    is_laid_flat: bool


def pattern_picture(pattern: Pattern, layout: PanelLayout) -> PatternPicture:
    is_laid_flat = any(rotation_matrix(tile.rotation_deg)[2, 2] < LEAST_FACING for tile in layout.tiles)
    rows, columns = layout.tile_shape
    matrices = [_matrix(layout, index, is_laid_flat) for index in range(len(layout.tile_blocks()))]
    corners_mm = np.hstack([matrix @ [[0, columns, 0, columns], [0, 0, rows, rows], [1] * 4] for matrix in matrices])
    tiles = [
        TilePicture(
            number,
            matrix.T.ravel().round(3).tolist(),
            [_outline(pattern[block] == state) for state in range(1, layout.states)],
        )
        for number, (matrix, block) in enumerate(zip(matrices, layout.tile_blocks(), strict=True), 1)
    ]
    view_box = np.round([*corners_mm.min(axis=1), *np.ptp(corners_mm, axis=1)], 3).tolist()
    return PatternPicture(view_box, (rows, columns), tiles, _colours(layout.states), is_laid_flat)


def _matrix(layout: PanelLayout, index: int, is_laid_flat: bool) -> NDArray[np.float64]:
    """Return the matrix (2, 3) that takes (column, row, 1) of a tile to millimetres right and down."""
    steps_mm = 1e3 * np.diag([layout.pitch_x_m, layout.pitch_y_m])
    if is_laid_flat or not layout.tiles:
        rows, columns = layout.tile_blocks()[index]
        return np.column_stack([steps_mm, steps_mm @ [columns.start, rows.start]])
    tile, downwards = layout.tiles[index], np.diag([1, -1])
    steps_mm = downwards @ rotation_matrix(tile.rotation_deg)[:2, :2] @ downwards @ steps_mm
    centre_mm = 1e3 * downwards @ tile.position_m[:2]
    return np.column_stack([steps_mm, centre_mm - steps_mm @ layout.tile_shape[::-1] / 2])


def _outline(chosen: NDArray[np.bool_]) -> str:
    """Return an SVG path with a rectangle for each run of chosen elements in a row."""
    rows, edges = np.nonzero(np.diff(chosen, prepend=False, append=False))
    runs = zip(rows[::2].tolist(), edges[::2].tolist(), edges[1::2].tolist(), strict=True)
    return "".join(f"M{start} {row}H{end}v1H{start}z" for row, start, end in runs)


def _colours(states: int) -> list[str]:
    """Return a colour for each state: from dark to blue for two states, and on to white for more."""
    places = np.linspace(0, 1 if states == 2 else 2, states)
    channels = np.column_stack([np.interp(places, [0, 1, 2], shade) for shade in _SHADES.T])
    return [f"#{bytes(colour.round().astype(np.uint8)).hex()}" for colour in channels]
