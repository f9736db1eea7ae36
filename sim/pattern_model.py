"""The channel as a function of the pattern: a constant, a term for each element, and one for each pair of them."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_interface.layout import Pattern
from sim.coupling import Gains
from sim.routes import Routes
from sim.surface import Surface

_UPPER, _LOWER = np.s_[..., :-1, :], np.s_[..., 1:, :]
_LEFT, _RIGHT = np.s_[..., :-1], np.s_[..., 1:]


class PatternModel:
    """Exact at the given tones. Elements are in their physical places, and a state is the one that they are told.

    `static` is (tones,) and `own` is (tones, states, rows, columns). `in_column` and `in_row` are (tones, states of the
    upper or left element, states of the other, rows, columns), with one row or one column less.
    """

    def __init__(self, routes: Routes, surface: Surface, offsets_hz: NDArray[np.float64]) -> None:
        layout, tones = surface.layout, [routes.tone(offset_hz) for offset_hz in offsets_hz]
        self.static = np.array([tone.past_panel for tone in tones])
        incident = np.zeros((len(tones), 1, *layout.shape), complex)
        reflections = np.zeros((len(tones), layout.states, *layout.shape), complex)
        if routes.panel:
            incident = np.reshape([tone.incident for tone in tones], incident.shape)
            reflections = surface.by_command(np.array([tone.reflections for tone in tones])).reshape(reflections.shape)
        self.own = incident * reflections
        coupling = routes.panel.coupling if routes.panel else None
        self.is_coupled = coupling is not None
        below, right = (coupling.below, coupling.right) if coupling else np.zeros((2, *layout.shape), complex)

        def pairs(coefficients: Gains, one: Any, other: Any) -> Gains:
            steps = reflections[one][:, :, None] - reflections[other][:, None]
            return (coefficients[one] / 4 * (incident[one] + incident[other]))[:, None] * steps**2

        self.in_column, self.in_row = pairs(below, _UPPER, _LOWER), pairs(right, _LEFT, _RIGHT)

    def gains(self, states: Pattern) -> Gains:
        """(patterns, tones), for `states` (patterns, rows, columns)."""
        is_in = [states == state for state in range(self.own.shape[1])]
        gains = self.static + sum(_sum_where(mask, self.own[:, state]) for state, mask in enumerate(is_in))
        if self.is_coupled:
            for one, other in product(range(len(is_in)), repeat=2):
                gains += _sum_where(is_in[one][_UPPER] & is_in[other][_LOWER], self.in_column[:, one, other])
                gains += _sum_where(is_in[one][_LEFT] & is_in[other][_RIGHT], self.in_row[:, one, other])
        return gains

    def linear_fit(self) -> tuple[Gains, Gains]:
        """The constant and the terms like `own` that fit best over all patterns. The terms' mean over the states is 0.

        States are then independent, so an element's term is its mean effect over the states of its neighbours.
        """
        own = self.own.copy()
        static = self.static + own.mean(axis=1).sum(axis=(1, 2))
        for pairs, one, other in ((self.in_column, _UPPER, _LOWER), (self.in_row, _LEFT, _RIGHT)):
            static += pairs.mean(axis=(1, 2)).sum(axis=(1, 2))
            own[one] += pairs.mean(axis=2)
            own[other] += pairs.mean(axis=1)
        own -= own[:, :1].copy()  # so that a stuck cell's terms are exactly 0
        return static, own - own.mean(axis=1, keepdims=True)


def _sum_where(masks: NDArray[np.bool_], terms: Gains) -> Gains:
    """(patterns, tones), from (patterns, ...) and (tones, ...)."""
    columns = np.ascontiguousarray(terms.reshape(len(terms), -1).T)
    return (masks.reshape(len(masks), -1).astype(float) @ columns.view(float)).view(complex)
