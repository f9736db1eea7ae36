"""Which command each element of a miswired surface obeys, and what it makes of it."""

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern
from sim.settings import SimPanel, WiringFault


def wire(settings: SimPanel, layout: PanelLayout) -> tuple[NDArray[np.int64], Pattern]:
    """The place in a flattened pattern that each element obeys, and the state that it takes for each command.

    They are (rows, columns) and (states, rows, columns).
    """
    blocks = layout.tile_blocks()
    if settings.tile_wiring and len(settings.tile_wiring) != len(blocks):
        raise InputError(
            f"sim.panel.tile_wiring has {len(settings.tile_wiring)} entries for {len(blocks)} tiles: give a list of "
            "faults for each tile, in the rig file's order, and [] for a sound one"
        )
    places = np.arange(layout.size).reshape(layout.shape)
    commands, taken = np.empty_like(places), np.empty((layout.states, *layout.shape), layout.dtype)
    for tile, source in enumerate(_controllers(settings, len(blocks))):
        faults = settings.wiring + (settings.tile_wiring[tile] if settings.tile_wiring else ())
        commands[blocks[tile]] = _rearranged(places[blocks[source]], faults)
        taken[:, *blocks[tile]] = _states_taken(layout, faults)[:, None, None]
    return commands, taken


def _controllers(settings: SimPanel, tiles: int) -> list[int]:
    """For each tile, the one whose commands reach it."""
    sources = list(range(tiles))
    for one, other in settings.swapped_tiles:
        if max(one, other) >= tiles:
            raise InputError(
                f"sim.panel.swapped_tiles names tile {max(one, other)}, but the surface has tiles 0 to {tiles - 1}"
            )
        sources[one], sources[other] = sources[other], sources[one]
    return sources


def _rearranged(commands: NDArray[np.int64], faults: tuple[WiringFault, ...]) -> NDArray[np.int64]:
    for fault in faults:
        if fault == "transposed":
            commands = commands.reshape(commands.shape[::-1]).T
        if fault in ("flipped_left_right", "reversed"):
            commands = commands[:, ::-1]
        if fault in ("flipped_up_down", "reversed"):
            commands = commands[::-1]
    return commands


def _states_taken(layout: PanelLayout, faults: tuple[WiringFault, ...]) -> NDArray[np.int64]:
    states = np.arange(layout.states)
    for fault in faults:
        if fault == "inverted":
            states = layout.states - 1 - states
        if fault == "bits_reversed":
            if layout.states not in (4, 8):
                raise InputError(
                    f'sim.panel: the wiring fault "bits_reversed" needs elements of 4 or 8 states, not {layout.states}'
                )
            states = np.array([int(f"{state:0{layout.bits}b}"[::-1], 2) for state in states])
    return states
