"""The eight ways in which a grid's rows and columns can be connected, and tiles that are on each other's ports."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout

WIRINGS = (
    "straight",
    "flipped_left_right",
    "flipped_up_down",
    "reversed",
    "transposed",
    "transposed+flipped_left_right",
    "transposed+flipped_up_down",
    "transposed+reversed",
)
_FLIPPED_AXES: dict[str, tuple[int, ...]] = {"flipped_left_right": (1,), "flipped_up_down": (0,), "reversed": (0, 1)}
_GRID = "|".join(map(re.escape, WIRINGS))
_TILE = rf"tile (\d+)(?: on port (\d+))? ({_GRID})"

Wiring = str
"""One of `WIRINGS`, which every tile has, or a list such as "tile 1 on port 2 straight, tile 2 on port 1 reversed".

Tiles and their ports count from 1 in the rig file's order. A tile that is not listed is straight, on its own port.
"""


class TileWiring(NamedTuple):
    port: int
    """The tile, from 0, whose block of a pattern reaches this one."""
    grid: str
    """One of `WIRINGS`."""

    def phrase(self, tile: int) -> str:
        return self.grid if self.port == tile else f"on port {self.port + 1} {self.grid}"


def wiring_of_tiles(tiles: Sequence[TileWiring]) -> Wiring:
    if all(wired == (tile, tiles[0].grid) for tile, wired in enumerate(tiles)):
        return tiles[0].grid
    return ", ".join(
        f"tile {tile + 1} {wired.phrase(tile)}" for tile, wired in enumerate(tiles) if wired != (tile, "straight")
    )


def check_wiring_name(wiring: Wiring) -> None:
    if not re.fullmatch(f"{_GRID}|{_TILE}(, {_TILE})*", wiring):
        raise InputError(f"there is no wiring {wiring!r}: calibrate again")


def _tiles_of(wiring: Wiring, count: int) -> list[TileWiring]:
    """The inverse of `wiring_of_tiles`."""
    check_wiring_name(wiring)
    tiles = {tile: TileWiring(tile, wiring if wiring in WIRINGS else "straight") for tile in range(count)}
    for listed in wiring.split(", "):
        if found := re.fullmatch(_TILE, listed):
            tiles[int(found[1]) - 1] = TileWiring(int(found[2] or found[1]) - 1, found[3])
    if len(tiles) != count or sorted(wired.port for wired in tiles.values()) != list(range(count)):
        raise InputError(f'the wiring "{wiring}" is not possible for {count} tiles: calibrate again')
    return list(tiles.values())


def as_wired(by_command: NDArray, grid: str) -> NDArray:
    """One tile's values, (rows, columns), moved from the order of its commands to the elements that obey them."""
    faults = grid.split("+")
    placed = by_command.ravel().reshape(by_command.shape, order="F" if "transposed" in faults else "C")
    return np.flip(placed, _FLIPPED_AXES.get(faults[-1], ()))


def command_of_element(layout: PanelLayout, wiring: Wiring) -> NDArray[np.int64]:
    """The place in a flattened pattern that each physical element obeys, (rows, columns)."""
    places, blocks = np.arange(layout.size).reshape(layout.shape), layout.tile_blocks()
    commands = np.empty_like(places)
    for block, wired in zip(blocks, _tiles_of(wiring, len(blocks)), strict=True):
        commands[block] = as_wired(places[blocks[wired.port]], wired.grid)
    return commands


def rewired(values: NDArray, layout: PanelLayout, before: Wiring, after: Wiring) -> NDArray:
    """Reorder `values`, (rows, columns), so that each reaches the element it did before the correction changed."""
    by_command = np.empty(layout.size, values.dtype)
    by_command[command_of_element(layout, before)] = values
    return by_command[command_of_element(layout, after)]
