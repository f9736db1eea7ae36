"""The panel as built: which elements a command really switches, and what each reflects."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern
from sim.settings import SimPanel, WiringFault
from sim.streams import random_stream


@cache
def _measured_curve() -> NDArray[np.float64]:
    # By its place, since a user's own module may hold the name `sim`.
    with Path(__file__).with_name("opensourceris_reflection.csv").open() as table:
        return np.loadtxt(table, delimiter=",", unpack=True)


def measured_reflection(frequency_hz: float) -> NDArray[np.complex128]:
    """The OpenSourceRIS panel's (OFF, ON) reflection. Outside the measured 5.1 to 5.9 GHz, that of the nearer end."""
    frequency_mhz, *columns = _measured_curve()
    values = np.array([np.interp(frequency_hz / 1e6, frequency_mhz, column) for column in columns])
    return 10 ** (values[:2] / 20) * np.exp(1j * np.radians(values[2:]))


def _wire(layout: PanelLayout, faults: tuple[WiringFault, ...]) -> NDArray[np.int64]:
    commands = np.arange(layout.size).reshape(layout.shape)
    for fault in faults:
        if fault == "transposed":
            commands = commands.reshape(layout.columns, layout.rows).T
        if fault in ("flipped_left_right", "reversed"):
            commands = commands[:, ::-1]
        if fault in ("flipped_up_down", "reversed"):
            commands = commands[::-1]
    return commands


class Surface:
    """`stuck_off`, `stuck_on` and `commands` are (rows, columns). Dead columns count as stuck OFF.

    `commands` gives the place in a flattened pattern that each element obeys.
    """

    def __init__(self, settings: SimPanel, layout: PanelLayout, seed: int) -> None:
        self.settings = settings
        self.layout = layout
        self.stuck_on = self._cells("stuck_on", settings.stuck_on)
        self.stuck_off = self._cells("stuck", settings.stuck)
        self.stuck_off |= self._cells("dead_columns", tuple((0, column) for column in settings.dead_columns))[0]
        if (both := np.argwhere(self.stuck_on & self.stuck_off)).size:
            raise InputError(f"sim.panel: element {both[0].tolist()} is stuck both ON and OFF: list it once")
        self.commands = _wire(layout, settings.wiring)
        level, angle = random_stream("element scatter", seed).standard_normal((2, 2, layout.size))
        self._scatter = 10 ** (settings.element_scatter_db * level / 20) * np.exp(
            1j * np.radians(settings.element_scatter_deg) * angle
        )

    def _cells(self, key: str, cells: tuple[tuple[int, int], ...]) -> Pattern:
        mask = np.zeros(self.layout.shape, bool)
        for row, column in cells:
            if not (0 <= row < self.layout.rows and 0 <= column < self.layout.columns):
                raise InputError(
                    f"sim.panel.{key} names row {row}, column {column}, but the panel has rows 0 to "
                    f"{self.layout.rows - 1} and columns 0 to {self.layout.columns - 1}"
                )
            mask[row, column] = True
        return mask

    def shown(self, pattern: Pattern) -> Pattern:
        """The states that the elements take when the controller is sent `pattern`."""
        inverted = self.settings.wiring.count("inverted") % 2 == 1
        return ((pattern.ravel()[self.commands] ^ inverted) | self.stuck_on) & ~self.stuck_off

    def reflections(self, frequency_hz: float) -> NDArray[np.complex128]:
        """Each element's reflection when OFF and when ON, (2, elements), relative to a metal plate of its size."""
        settings = self.settings
        if settings.reflection == "ideal":
            states = np.array([-1, 1], complex)
        else:
            states = measured_reflection(frequency_hz - settings.resonance_shift_hz)
        switched = 10 ** (-settings.insertion_loss_db / 20) * states[:, None] * self._scatter
        return switched + complex(*settings.static_reflection)
