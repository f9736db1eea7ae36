"""A profile's elements as the simulator's stated channel: the static path, the responses, their echoes and coupling."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibration.coupling import Coupling
from calibration.echoes import Taps
from calibration.elements import ElementResponses
from calibration.estimates import Complex, Real
from firmware_interface.layout import PanelLayout

Keys = dict[str, Any]
STUCK_STATE = 0
"""The state of the twin's dead elements. The bench's is unknown, but the neighbours' weights hold its effect."""


@dataclass(frozen=True)
class TwinChannel:
    static: Taps
    elements: Taps | None = None
    """The elements' taps, in an order that puts physical neighbours side by side."""
    responses: ElementResponses | None = None

    @classmethod
    def flat(cls) -> Self:
        """A gain of 1, without a panel."""
        return cls(Taps(np.zeros(1), np.ones((1, 1), complex)))

    @classmethod
    def of(cls, responses: ElementResponses) -> Self:
        static = Taps(np.zeros(1), np.full((1, 1), responses.static, complex))
        elements = Taps(np.zeros(1), responses.weights.reshape(1, -1))
        if responses.echoes:
            static, elements = responses.echoes.through(responses.static, responses.weights)
        gains = np.where(responses.dead().ravel(), 0, elements.gains)
        if coupling := responses.coupling:
            slopes, means = _simulated_coupling(responses, coupling)
            gains = gains / slopes
            static = _joined(static, Taps(elements.delays_s, -gains @ means[:, None]))
            gains = gains[
                :, _side_by_side(np.arange(gains.shape[1]).reshape(responses.weights.shape), coupling).ravel()
            ]
        return cls(static, Taps(elements.delays_s, gains), responses)

    def largest_gain(self) -> float:
        return sum(float(np.abs(taps.gains).sum()) for taps in (self.static, self.elements) if taps)

    def table(self, scale: float) -> Keys:
        """`[sim.channel]`, with all gains times `scale` and the earliest path at delay 0."""
        first_s = min(taps.delays_s.min() for taps in (self.static, self.elements) if taps)
        static_path, echoes = _first_and_later(self.static, first_s, scale)
        table: Keys = {"static_path": static_path[0], "echoes": [[delay_s, *gain] for delay_s, (gain,) in echoes]}
        if self.elements and self.responses:
            table["element_responses"], echoes = _first_and_later(self.elements, first_s, scale)
            table["element_echoes"] = [{"delay_s": delay_s, "responses": gains} for delay_s, gains in echoes]
            if self.responses.state_factors:
                table["state_factors"] = _number_pairs(self.responses.factors)
            if coupling := self.responses.coupling:
                table["coupling_in_column"], table["coupling_in_row"] = _number_pairs(coupling.coefficients)
        return {key: value for key, value in table.items() if value}


def panel_faults(responses: ElementResponses, layout: PanelLayout) -> Keys:
    """The keys of `[sim.panel]` that give the twin's elements the neighbours that the bench's have."""
    if (coupling := responses.coupling) is None:
        return {}
    keys: Keys = {}
    if cells := np.argwhere(_side_by_side(responses.dead(), coupling)).tolist():
        keys["stuck_at"] = [[*cell, STUCK_STATE] for cell in cells]
    if coupling.transposed_tiles:
        corners = [(rows.start or 0, columns.start or 0) for rows, columns in layout.tile_blocks()]
        keys["tile_wiring"] = [["transposed"] if corner in coupling.transposed_tiles else [] for corner in corners]
    return keys


def _side_by_side(by_command: NDArray, coupling: Coupling) -> NDArray:
    placed, (rows, columns) = by_command.copy(), coupling.tile_shape
    for row, column in coupling.transposed_tiles:
        placed[row : row + rows, column : column + columns] = coupling.on_tile(by_command, (row, column))
    return placed


def _simulated_coupling(responses: ElementResponses, coupling: Coupling) -> tuple[Complex, Complex]:
    """What the simulator's coupling does to each response, and the measured weights and static path hold already.

    A stuck neighbour multiplies the response by the first array. The second is what it adds to the patterns' mean.
    """
    factors, is_dead = responses.factors, responses.dead().ravel()
    stuck, mean_square = factors[STUCK_STATE], np.mean(factors**2)
    slopes, means = np.ones(is_dead.size, complex), np.zeros(is_dead.size, complex)
    every = coupling.pairs(np.ones(responses.weights.shape, bool))
    for coefficient, pairs in zip(coupling.coefficients, every, strict=True):
        for own, other in (pairs, pairs[::-1]):
            slopes[own] -= np.where(is_dead[other], coefficient * stuck / 2, 0)
            means[own] += coefficient * (mean_square + np.where(is_dead[other], stuck**2, mean_square)) / 4
    return slopes, means


def _joined(one: Taps, other: Taps) -> Taps:
    delays_s, places = np.unique(np.append(one.delays_s, other.delays_s), return_inverse=True)
    gains = np.zeros((len(delays_s), 1), complex)
    np.add.at(gains, places, np.concatenate([one.gains, other.gains]))
    return Taps(delays_s, gains)


def _first_and_later(taps: Taps, first_s: float, scale: float) -> tuple[list[list[float]], list[tuple[float, list]]]:
    """The gains at the first delay, and each later delay with its gains."""
    lags_s: Real = taps.delays_s - first_s
    later = [
        (float(f"{lag_s:.9g}"), _number_pairs(scale * row))
        for lag_s, row in zip(lags_s, taps.gains, strict=True)
        if lag_s
    ]
    return _number_pairs(scale * taps.gains[lags_s == 0].sum(axis=0)), later


def _number_pairs(values: Complex) -> list[list[float]]:
    return [[float(f"{x:.6g}") for x in (z.real, z.imag)] for z in values]
