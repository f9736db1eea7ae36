"""The panel's elements on their way from one pattern to the next."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import PanelLayout, Pattern
from sim.settings import SimPanel

STEP_S = 25e-6
FEWEST_STEPS, MOST_STEPS = 4, 64
MOST_STEPS_OF_ALL_ROWS = 256
TIME_CONSTANTS = 5
"""How many time constants of an exponential move fit into `settling_s`."""
MOST_UNFINISHED_MOVES = 16

Progress = float | NDArray[np.float64]
"""From 0 to 1: one number for the whole surface, or one for each of its rows."""


@dataclass(frozen=True, eq=False)
class Elements:
    """The elements, `progress` of the way from `before` to the true states `after`, (elements,).

    Compared by identity, like `Routes`, to serve as a cache key.
    """

    after: Pattern
    before: "Elements | None" = None
    progress: Progress = 1.0

    @property
    def unfinished_moves(self) -> int:
        return 0 if self.before is None else 1 + self.before.unfinished_moves

    def pick(self, by_state: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Each element's own entry of `by_state`, (..., states, elements)."""
        size = self.after.size
        places = self.after.astype(np.intp) * size + np.arange(size)
        after = by_state.reshape(*by_state.shape[:-2], -1).take(places, axis=-1)
        if self.before is None:
            return after
        progress = np.repeat(self.progress, size // np.size(self.progress))
        return progress * after + (1 - progress) * self.before.pick(by_state)


class Settling:
    """The steps of one move. Each row of a tile starts `row_delay_s` after the one above it."""

    def __init__(self, settings: SimPanel, layout: PanelLayout) -> None:
        rows = layout.tile_shape[0] if settings.row_delay_s else 1
        steps = min(max(round(settings.settling_s / STEP_S), FEWEST_STEPS), MOST_STEPS)
        steps = min(steps, math.ceil(MOST_STEPS_OF_ALL_ROWS / rows))
        row_starts_s = settings.row_delay_s * np.arange(rows)
        # Entry [row, n] is the time at which that row begins its step n. The last step is rest.
        starts_s = row_starts_s[:, None] + settings.settling_s * np.arange(steps + 1) / steps
        levels = np.array([0, *_shaped((np.arange(steps) + 0.5) / steps, settings), 1])
        self._steps: list[tuple[float, Progress]] = []
        *moving_s, self.duration_s = np.unique(starts_s).tolist()
        for time_s in moving_s:
            by_row = levels[(starts_s <= time_s).sum(axis=1)]
            self._steps.append((time_s, np.tile(by_row, layout.rows // rows) if rows > 1 else float(by_row[0])))

    def steps(self, before: Elements, after: Pattern) -> list[tuple[float, Elements]]:
        """Each with its time from the latching. A move that cuts another short starts from where that one was."""
        if before.unfinished_moves >= MOST_UNFINISHED_MOVES:
            before = Elements(before.after)
        moving = [(time_s, Elements(after, before, progress)) for time_s, progress in self._steps]
        return [*moving, (self.duration_s, Elements(after))]


def _shaped(share_of_time: NDArray[np.float64], settings: SimPanel) -> NDArray[np.float64]:
    if settings.settling_shape == "linear":
        return share_of_time
    return np.expm1(-TIME_CONSTANTS * share_of_time) / math.expm1(-TIME_CONSTANTS)
