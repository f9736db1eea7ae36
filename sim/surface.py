"""The panel as built: which elements a command really switches, where they are, and what each reflects."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern
from sim.coupling import TrueCoupling
from sim.reflection import reflection_model, state_reflections
from sim.settings import SimPanel
from sim.streams import random_stream
from sim.wiring import wire


class Surface:
    """`stuck` and `commands` are (rows, columns). `opening_hz` is the rig's carrier, which decides `model`.

    `commands` gives the place in a flattened pattern that each element obeys.
    """

    def __init__(self, settings: SimPanel, layout: PanelLayout, seed: int, opening_hz: float = 5.53e9) -> None:
        self.settings = settings
        self.layout = layout
        self.model = reflection_model(settings, layout, opening_hz)
        self.commands, taken = wire(settings, layout)
        stuck_states = self._stuck_states()
        self.stuck = stuck_states >= 0
        self._taken = np.where(self.stuck, stuck_states, taken).astype(layout.dtype)
        self._errors = self._drawn_errors("element scatter", seed, layout.size)
        if settings.state_errors:
            self._errors *= self._stated_errors()
        elif self.model in ("nominal", "stated"):
            self._errors *= self._drawn_errors("state errors", seed, 1)
        self._offsets_m = self._tile_offsets_m()
        self.coupling = None
        if self.model != "ideal":
            self.coupling = TrueCoupling.if_any(layout, settings.coupling_in_column, settings.coupling_in_row)

    def shown(self, pattern: Pattern) -> Pattern:
        """The states that the elements take when the controllers are sent `pattern`."""
        obeyed = pattern.ravel()[self.commands]
        if self.layout.states == 2:
            when_off, when_on = self._taken
            return (obeyed & when_on) | (~obeyed & when_off)  # many times faster than np.where
        return np.take_along_axis(self._taken, obeyed[None], axis=0)[0]

    def by_command(self, by_state: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """From (..., states, elements) to the same for the state that each element is told to take."""
        return by_state[..., self._taken.reshape(self.layout.states, -1).astype(int), np.arange(self.layout.size)]

    def reflections(self, frequency_hz: float) -> NDArray[np.complex128]:
        """Each element's reflection in each state, (states, elements), relative to a metal plate of its size.

        It is that among like neighbours, to which `coupling` adds.
        """
        settings = self.settings
        states = state_reflections(self.model, self.layout, frequency_hz - settings.resonance_shift_hz)
        switched = 10 ** (-settings.insertion_loss_db / 20) * states[:, None] * self._errors
        return switched + complex(*settings.static_reflection)

    @cached_property
    def tiles(self) -> NDArray[np.int64]:
        """The elements of each tile, (tiles, elements of one). A single panel is one tile."""
        places = np.arange(self.layout.size).reshape(self.layout.shape)
        return np.array([places[block].ravel() for block in self.layout.tile_blocks()])

    @cached_property
    def tile_of(self) -> NDArray[np.int64]:
        """The tile that each element belongs to, (elements,)."""
        tile_of = np.empty(self.layout.size, np.int64)
        tile_of[self.tiles] = np.arange(len(self.tiles))[:, None]
        return tile_of

    @cached_property
    def positions_m(self) -> NDArray[np.float64]:
        """Where the elements really are, (elements, 3)."""
        positions_m = self.layout.element_positions_m()
        positions_m[self.tiles] += self._offsets_m[:, None]
        return positions_m

    @cached_property
    def tile_centres_m(self) -> NDArray[np.float64]:
        return np.array([tile.position_m for tile in self.layout.tiles] or [(0.0, 0.0, 0.0)]) + self._offsets_m

    @cached_property
    def normals(self) -> NDArray[np.float64]:
        return self.layout.element_normals()

    def _tile_offsets_m(self) -> NDArray[np.float64]:
        offsets_m, tiles = self.settings.tile_offsets_m, len(self.layout.tiles) or 1
        if offsets_m and len(offsets_m) != tiles:
            raise InputError(
                f"sim.panel.tile_offsets_m has {len(offsets_m)} entries for {tiles} tiles: give [right, up, out] in "
                "metres for each tile, in the rig file's order"
            )
        return np.array(offsets_m, float) if offsets_m else np.zeros((tiles, 3))

    def _drawn_errors(self, purpose: str, seed: int, count: int) -> NDArray[np.complex128]:
        level, angle = random_stream(purpose, seed).standard_normal((2, self.layout.states, count))
        return 10 ** (self.settings.element_scatter_db * level / 20) * np.exp(
            1j * np.radians(self.settings.element_scatter_deg) * angle
        )

    def _stated_errors(self) -> NDArray[np.complex128]:
        if len(self.settings.state_errors) != self.layout.states:
            raise InputError(
                f"sim.panel.state_errors needs one [dB, degrees] pair for each of the {self.layout.states} states"
            )
        levels_db, phases_deg = np.transpose(self.settings.state_errors)
        return (10 ** (levels_db / 20) * np.exp(1j * np.radians(phases_deg)))[:, None]

    def _stuck_states(self) -> NDArray[np.int64]:
        """(rows, columns), with -1 where an element works."""
        settings, layout = self.settings, self.layout
        cells_by_key = {
            "stuck_on": [(*cell, layout.states - 1) for cell in settings.stuck_on],
            "stuck": [(*cell, 0) for cell in settings.stuck],
            "dead_columns": [(row, column, 0) for column in settings.dead_columns for row in range(layout.rows)],
            "stuck_at": list(settings.stuck_at),
        }
        states = np.full(layout.shape, -1)
        for key, cells in cells_by_key.items():
            for row, column, state in cells:
                if not (0 <= row < layout.rows and 0 <= column < layout.columns):
                    raise InputError(
                        f"sim.panel.{key} names row {row}, column {column}, but the panel has rows 0 to "
                        f"{layout.rows - 1} and columns 0 to {layout.columns - 1}"
                    )
                if state >= layout.states:
                    raise InputError(
                        f"sim.panel.{key} names state {state}, but the panel has states 0 to {layout.states - 1}"
                    )
                if states[row, column] not in (-1, state):
                    raise InputError(
                        f"sim.panel: element {[row, column]} is stuck both in state {states[row, column]} and in "
                        f"state {state}: list it once"
                    )
                states[row, column] = state
        return states
