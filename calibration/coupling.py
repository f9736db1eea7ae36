"""What neighbouring elements add when their states differ, and which elements are neighbours.

With the factors a and b of their states, a pair adds `k * (a - b)**2 / 4` times the sum of its two weights, less the
mean of that over all states, which belongs to the static path. With two states, that is `-k * a * b / 2`.
"""

from collections.abc import Collection
from typing import Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from calibration.channel_fit.coupling import pair_terms
from calibration.channel_fit.states import Factors
from calibration.estimates import CIRCLE_95, Complex, Phasor, Real, Record
from calibration.wiring_faults import as_wired
from firmware_interface.layout import PanelLayout

CLEAR_GAIN = 12.0
"""In variances of one reading: how much better a tile must fit as transposed to be taken so."""

Corner = tuple[int, int]
"""The first row and column of a tile in a pattern."""
Pairs = NDArray[np.intp]
"""(2, pairs): the places of both elements in a flattened pattern."""


class Coupling(Record, frozen=True, omit_defaults=True):
    """Between neighbours in a column and in a row of a tile. Nothing couples across tiles."""

    in_column: Phasor
    in_row: Phasor
    tile_shape: tuple[int, int]
    transposed_tiles: tuple[Corner, ...] = ()
    """Those whose commands run down the columns. A square tile shows that only by differing from the others."""

    @classmethod
    def none(cls, layout: PanelLayout) -> Self:
        return cls(Phasor(0, 0, 0), Phasor(0, 0, 0), layout.tile_shape)

    @property
    def coefficients(self) -> Complex:
        return np.array([self.in_column.value, self.in_row.value])

    def with_coefficients(self, coefficients: Complex, rms_errors: Real) -> Self:
        in_column, in_row = map(Phasor.of, coefficients, CIRCLE_95 * rms_errors)
        return replace(self, in_column=in_column, in_row=in_row)

    def conjugate(self) -> Self:
        in_column, in_row = (replace(one, imag=-one.imag) for one in (self.in_column, self.in_row))
        return replace(self, in_column=in_column, in_row=in_row)

    def corners(self, shape: tuple[int, ...]) -> list[Corner]:
        rows, columns = self.tile_shape
        return [(row, column) for row in range(0, shape[0], rows) for column in range(0, shape[1], columns)]

    def on_tile(self, by_command: NDArray, corner: Corner) -> NDArray:
        """One tile's part of an array of the elements, with neighbours side by side."""
        block = by_command[corner[0] : corner[0] + self.tile_shape[0], corner[1] : corner[1] + self.tile_shape[1]]
        return as_wired(block, "transposed") if corner in self.transposed_tiles else block

    def pairs(self, is_live: NDArray[np.bool_], corners: Collection[Corner] = ()) -> list[Pairs]:
        """In a column and in a row, on all tiles or those given. A dead neighbour only alters an element's weight."""
        places = np.arange(is_live.size).reshape(is_live.shape)
        tiles = np.array([self.on_tile(places, corner) for corner in corners or self.corners(is_live.shape)])
        in_column, in_row = (tiles[:, :-1], tiles[:, 1:]), (tiles[:, :, :-1], tiles[:, :, 1:])
        every = [np.array([one.ravel(), other.ravel()]) for one, other in (in_column, in_row)]
        return [pairs[:, is_live.ravel()[pairs].all(axis=0)] for pairs in every]


def pair_factors(factors: Factors) -> Factors:
    """(states, states): what a pair multiplies the coefficient and the sum of its weights by."""
    squares = pair_terms(factors)
    return squares - squares.mean()


def pair_fields(states: NDArray, weights: Complex, table: Factors, pairs: list[Pairs]) -> Complex:
    """(readings, 2): what the pairs in columns and in rows add at a coefficient of 1. `table` is `pair_factors`."""
    return np.column_stack([table[states[:, a], states[:, b]] @ (weights[a] + weights[b]) for a, b in pairs])


def coupled_factors(states: NDArray, factors: Factors, coefficients: Complex, pairs: list[Pairs]) -> Complex:
    """(readings, elements): what each weight is multiplied by among its neighbours."""
    coupled, table = factors.astype(complex)[states], pair_factors(factors)
    for coefficient, (a, b) in zip(coefficients, pairs, strict=False):
        added = (coefficient * table)[states[:, a], states[:, b]]
        coupled[:, a] += added
        coupled[:, b] += added
    return coupled


def move_fields(
    states: NDArray, weights: Complex, factors: Factors, moves: Complex, coefficients: Complex, pairs: list[Pairs]
) -> list[Complex]:
    """How each reading's field changes as the factors move along each column of `moves`."""
    fields = []
    for move in moves.T:
        slopes = (pair_factors(factors + move) - pair_factors(factors - move)) / 2  # exact, for a square
        by_pairs = pair_fields(states, weights, slopes, pairs) @ coefficients if pairs else 0
        fields.append(move[states] @ weights + by_pairs)
    return fields


def find_neighbours(
    layout: PanelLayout,
    states: NDArray,
    weights: Complex,
    factors: Factors,
    is_live: NDArray[np.bool_],
    unexplained: Complex,
    along: Complex | None = None,
) -> Coupling:
    """Which tiles are transposed, from what a fit without coupling left of each reading. The coefficients are 0.

    Readings of amplitude see only the part of a field that lies `along` a unit phasor.
    """
    straight, table = Coupling.none(layout), pair_factors(factors)
    corners = straight.corners(layout.shape)
    ways = straight, replace(straight, transposed_tiles=tuple(corners))
    fields = np.array(
        [[pair_fields(states, weights, table, way.pairs(is_live, [corner])) for way in ways] for corner in corners]
    )

    def misfit(is_transposed: NDArray[np.bool_]) -> float:
        columns = fields[np.arange(len(corners)), is_transposed.astype(int)].sum(axis=0)
        if along is not None:
            turned = columns * along.conj()[:, None]
            columns = np.hstack([turned.real, turned.imag])
        return float(np.linalg.norm(unexplained - columns @ np.linalg.lstsq(columns, unexplained)[0]) ** 2)

    chosen = np.zeros(len(corners), bool)
    for _ in corners:
        trials = [~chosen, *(chosen ^ np.eye(len(corners), dtype=bool))]
        best = min(trials, key=misfit)
        if misfit(best) >= misfit(chosen) * (1 - CLEAR_GAIN / len(states)):
            break
        chosen = best
    return replace(straight, transposed_tiles=tuple(corners[tile] for tile in np.flatnonzero(chosen)))
