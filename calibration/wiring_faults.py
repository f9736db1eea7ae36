"""The eight ways in which a grid's rows and columns can be connected."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import PanelLayout

Wiring = Literal[
    "straight",
    "flipped_left_right",
    "flipped_up_down",
    "reversed",
    "transposed",
    "transposed+flipped_left_right",
    "transposed+flipped_up_down",
    "transposed+reversed",
]
WIRINGS: tuple[Wiring, ...] = get_args(Wiring)
_FLIPPED_AXES: dict[str, tuple[int, ...]] = {"flipped_left_right": (1,), "flipped_up_down": (0,), "reversed": (0, 1)}


def command_of_element(layout: PanelLayout, wiring: Wiring) -> NDArray[np.int64]:
    """The place in a flattened pattern that each physical element obeys, (rows, columns)."""
    faults = wiring.split("+")
    commands = np.arange(layout.size).reshape(layout.shape, order="F" if "transposed" in faults else "C")
    return np.flip(commands, _FLIPPED_AXES.get(faults[-1], ()))


def rewired(values: NDArray, layout: PanelLayout, before: Wiring, after: Wiring) -> NDArray:
    """Reorder `values`, (rows, columns), so that each reaches the element it did before the correction changed."""
    by_command = np.empty(layout.size, values.dtype)
    by_command[command_of_element(layout, before)] = values
    return by_command[command_of_element(layout, after)]
