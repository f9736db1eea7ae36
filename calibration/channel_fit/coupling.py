"""What neighbouring elements add to the field when their states differ.

Two neighbours with factors a and b add a coefficient times (a - b)**2 / 4 times the sum of their weights. With two
states, that is the coefficient times that sum for each unlike pair. Its mean over all patterns counts as static.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calibration.channel_fit.optimum import descend_to_null, strongest_states
from calibration.channel_fit.states import Factors
from calibration.estimates import Complex, Real

States = NDArray[np.intp]

QUICK_DIRECTIONS, THOROUGH_DIRECTIONS = 6, 48
"""How many directions of the total field the best pattern is sought for."""
THOROUGH_ROUNDS = 3


def pair_terms(factors: Factors) -> Factors:
    """(states, states): what multiplies the coefficient and the weights' sum, for a pair in those states."""
    return (factors[:, None] - factors) ** 2 / 4


def neighbour_terms(shown: Factors, shape: tuple[int, int], tile_shape: tuple[int, int], factors: Factors) -> Factors:
    """What a coefficient of 1 adds to each element's factor: (2, patterns, elements), in a column and then in a row.

    `shown` is the factor of each element, (patterns, elements).
    """
    (rows, columns), (tile_rows, tile_columns) = shape, tile_shape
    tiles = shown.reshape(len(shown), rows // tile_rows, tile_rows, columns // tile_columns, tile_columns)
    terms, mean = np.zeros((2, *tiles.shape), shown.dtype), pair_terms(factors).mean()
    for term, axis in zip(terms, (2, 4), strict=True):
        pairs = np.moveaxis(np.diff(tiles, axis=axis) ** 2 / 4 - mean, axis, 0)
        np.moveaxis(term, axis, 0)[:-1] += pairs
        np.moveaxis(term, axis, 0)[1:] += pairs
    return terms.reshape(2, *shown.shape)


@dataclass(frozen=True, eq=False)
class CoupledGrid:
    """A channel as a term for each element, and one for each pair of neighbours."""

    static: complex
    weights: Complex
    """(rows, columns)"""
    factors: Factors
    below: Complex
    """What multiplies `pair_terms` for each element and the one below it, (rows - 1, columns)."""
    right: Complex
    """The same for the one to its right, (rows, columns - 1)."""

    @classmethod
    def of(
        cls, static: complex, weights: Complex, factors: Factors, coefficients: Complex, tile_shape: tuple[int, int]
    ) -> Self:
        """`coefficients` are those in a column and in a row. Elements of different tiles are not coupled."""
        below = coefficients[0] * (weights[1:] + weights[:-1])
        right = coefficients[1] * (weights[:, 1:] + weights[:, :-1])
        below[tile_shape[0] - 1 :: tile_shape[0]] = right[:, tile_shape[1] - 1 :: tile_shape[1]] = 0
        return cls(static - pair_terms(factors).mean() * (below.sum() + right.sum()), weights, factors, below, right)

    def in_blocks(self, block_shape: tuple[int, int]) -> Self:
        """With one element for each block that switches as one. Only the pairs across its edges can differ."""
        if block_shape == (1, 1):
            return self
        tops, lefts = (np.arange(0, count, side) for count, side in zip(self.weights.shape, block_shape, strict=True))
        return replace(
            self,
            weights=np.add.reduceat(np.add.reduceat(self.weights, tops, axis=0), lefts, axis=1),
            below=np.add.reduceat(self.below[tops[1:] - 1], lefts, axis=1),
            right=np.add.reduceat(self.right[:, lefts[1:] - 1], tops, axis=0),
        )

    def fields(self, states: NDArray) -> Complex:
        """The total field for `states` of (..., rows, columns)."""
        shown = self.factors[np.asarray(states, np.intp)]
        down, across = np.diff(shown, axis=-2) ** 2 / 4, np.diff(shown, axis=-1) ** 2 / 4
        terms = (shown, self.weights), (down, self.below), (across, self.right)
        return np.asarray(self.static + sum(np.einsum("...ij,ij->...", values, each) for values, each in terms))

    def strongest_states(self, thorough: bool = True) -> States:
        """(rows, columns). It is never weaker than the pattern that would be best without coupling.

        Along one direction of the total field each column is a chain, which Viterbi's method solves exactly. Coupling
        between columns is then met by solving the even and the odd ones in turn.
        """
        if np.abs(self.right).sum() > np.abs(self.below).sum():
            turned = replace(self, weights=self.weights.T, below=self.right.T, right=self.below.T)
            return turned._strongest_by_columns(thorough).T
        return self._strongest_by_columns(thorough)

    def weakest_states(self, start: NDArray) -> States:
        """States near `start` that no change of one or two brings closer to a null, (rows, columns)."""
        return descend_to_null(self.terms_near, np.ravel(start)).reshape(self.weights.shape)

    def terms_near(self, states: States) -> tuple[complex, Complex]:
        """The field of `states`, and what each element would add in each state beside them: (elements, states)."""
        grid, pairs = states.reshape(self.weights.shape), pair_terms(self.factors)
        alone = self.weights[..., None] * self.factors
        terms = alone + _beside(grid, self.right, pairs) + _beside(grid.T, self.below.T, pairs).swapaxes(0, 1)
        return complex(self.fields(grid)), terms.reshape(states.size, -1)

    def _strongest_by_columns(self, thorough: bool) -> States:
        static = self.static + pair_terms(self.factors).mean() * (self.below.sum() + self.right.sum())
        best = strongest_states(static, self.weights.ravel(), self.factors).reshape(self.weights.shape)
        count, rounds = (THOROUGH_DIRECTIONS, THOROUGH_ROUNDS) if thorough else (QUICK_DIRECTIONS, 0)
        for spread_rad in (2 * np.pi, 4 * np.pi / count) if thorough else (2 * np.pi,):
            directions_rad = np.angle(self.fields(best)) + spread_rad * (np.arange(count) - count // 2) / count
            trials = np.concatenate([best[None], self._strongest_along(directions_rad, rounds)])
            best = trials[np.abs(self.fields(trials)).argmax()]
        return best

    def _strongest_along(self, directions_rad: Real, rounds: int) -> States:
        """The states that reach furthest in each direction, (directions, rows, columns)."""
        turns = np.exp(-1j * directions_rad)[:, None, None]
        pairs, right = pair_terms(self.factors), turns * self.right
        alone = ((turns * self.weights)[..., None] * self.factors).real
        links = ((turns * self.below)[..., None, None] * pairs).real
        states = alone.argmax(axis=-1)
        for columns in [slice(None), *[slice(0, None, 2), slice(1, None, 2)] * rounds]:
            scores = alone + _beside(states, right, pairs).real
            states[..., columns] = _best_chains(scores[:, :, columns], links[:, :, columns])
        return states


def _beside(states: States, right: Complex, pairs: Factors) -> Complex:
    """What each element would add in each state with its two neighbours in the row: (..., rows, columns, states)."""
    terms = np.zeros((*states.shape, len(pairs)), complex)
    terms[..., :-1, :] = right[..., None] * pairs[states[..., 1:]]
    terms[..., 1:, :] += right[..., None] * pairs[states[..., :-1]]
    return terms


def _best_chains(scores: Real, links: Real) -> States:
    """The states with the highest sum down each column, (trials, rows, columns).

    `scores` is (trials, rows, columns, states), and `links` (trials, rows - 1, columns, states, states).
    """
    trials, rows, columns, count = scores.shape
    # With the chains on the last axis, each step works on long rows of numbers.
    scores = scores.transpose(1, 3, 0, 2).reshape(rows, count, trials * columns)
    joined = links.transpose(1, 3, 4, 0, 2).reshape(rows - 1, count, count, trials * columns).copy()
    reach = scores[0]
    for row in range(1, rows):
        joined[row - 1] += reach[:, None]
        reach = joined[row - 1].max(axis=0) + scores[row]
    chains, states = np.arange(trials * columns), np.empty((rows, trials * columns), np.intp)
    states[-1] = reach.argmax(axis=0)
    for row in reversed(range(rows - 1)):
        states[row] = joined[row][:, states[row + 1], chains].argmax(axis=0)
    return states.reshape(rows, trials, columns).swapaxes(0, 1)
