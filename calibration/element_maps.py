"""Each element's complex response at each tone, from the channels of a full set of patterns."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from scipy import linalg
from threadpoolctl import threadpool_limits

from calibration.channel_fit.states import SIGNS, Factors
from calibration.coupling import (
    Coupling,
    Pairs,
    coupled_factors,
    find_neighbours,
    move_fields,
    pair_factors,
    pair_fields,
)
from calibration.estimates import Complex, Real
from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern

MAX_ELEMENTS = 1024
FEWEST_ELEMENTS = 32
"""A smaller panel gets as many patterns as one of this size, so that its errors can be judged."""
PATTERNS_PER_ELEMENT = 4
"""How many random patterns map a panel with more than two states."""
FIT_ROUNDS = 8
FAINT_SHARE = 0.3
"""An element with less than this share of its neighbours' response is taken to couple with none."""


@dataclass(frozen=True, eq=False)
class MapFit:
    """A pattern's channel is `static`, plus each element's response times its state's factor, plus the coupling."""

    layout: PanelLayout
    offsets_hz: Real
    """(tones,), from the carrier."""
    static: Complex
    """(tones,): the mean channel of all patterns."""
    responses: Complex
    """(rows, columns, tones). With two states, half of what switching an element on adds."""
    errors: Real
    """(rows, columns, tones): the expected power of each response's error."""
    factors: Factors
    """(states,), with a mean of 0 and an rms of 1. Two states have -1 and +1."""
    factor_errors: Real
    """The rms error of each factor."""
    coupling: Coupling
    is_coupled: NDArray[np.bool_]
    """(rows, columns): False for elements too faint to switch what their neighbours see."""
    residuals: Complex
    """(patterns, tones): what the fit leaves of each reading."""

    def channels(self, patterns: ArrayLike) -> Complex:
        """Predicted, (..., tones), for patterns of (..., rows, columns)."""
        stacked, layout = np.asarray(patterns), self.layout
        if stacked.shape[-2:] != layout.shape:
            raise InputError(f"patterns has the shape {stacked.shape}: give (..., {layout.rows}, {layout.columns})")
        checked = [layout.check_pattern(pattern) for pattern in stacked.reshape(-1, *layout.shape)]
        states, pairs = np.array(checked, np.intp).reshape(-1, layout.size), self.coupling.pairs(self.is_coupled)
        coupled = coupled_factors(states, self.factors, self.coupling.coefficients, pairs)
        channels = self.static + coupled @ self.responses.reshape(layout.size, -1)
        return channels.reshape(*stacked.shape[:-2], len(self.static))


def usual_sizes(weights: Complex) -> Real:
    """The magnitude that a live element would have at each place.

    It is local, since a near antenna lights the panel unevenly, but has a floor, since whole blocks can die.
    """
    sizes = np.abs(weights)
    nearby = scipy.ndimage.percentile_filter(sizes, 70, size=5, mode="mirror")
    return np.maximum(nearby, 0.5 * np.quantile(sizes, 0.9)) + 1e-30


def is_switching(weights: Complex) -> NDArray[np.bool_]:
    """Which of `weights`, (rows, columns), are strong enough to change what their neighbours see."""
    return np.abs(weights) > FAINT_SHARE * usual_sizes(weights)


def mapping_patterns(layout: PanelLayout, rng: np.random.Generator) -> Pattern:
    """With two states, the rows of a Hadamard matrix, each followed by its inverse. With more, random patterns.

    Inverting a pattern negates what each element adds and keeps what any two add together. So the difference of the two
    channels is free of coupling between any pair, and their sum measures that coupling.
    """
    if layout.size > MAX_ELEMENTS:
        raise InputError(
            f"elements are mapped on panels of up to {MAX_ELEMENTS}, and this has {layout.size}: map some of its tiles "
            "at a time, in a rig file of their own"
        )
    size = max(layout.size, FEWEST_ELEMENTS)
    if layout.states > 2:
        return layout.random_patterns(rng, PATTERNS_PER_ELEMENT * size)
    matrix = _hadamard(size)
    # Shuffled and with random signs, no row is a stripe or a beam.
    rows = rng.permutation(matrix[:, rng.permutation(len(matrix))[: layout.size]]) ^ (rng.random(layout.size) < 0.5)
    return np.stack([rows, ~rows], axis=1).reshape(-1, *layout.shape)


def _hadamard(least_order: int) -> NDArray[np.bool_]:
    """Paley's matrices have one row more than a prime of the form 4n + 3, so there is one near every size."""
    prime = next(n for n in count(least_order - 1) if n % 4 == 3 and all(n % k for k in range(2, math.isqrt(n) + 1)))
    is_square = np.isin(np.arange(prime), np.arange(1, prime) ** 2 % prime)
    return np.pad(linalg.circulant(is_square), (1, 0), constant_values=True)


@threadpool_limits.wrap(1)
def fit_maps(layout: PanelLayout, patterns: Pattern, channels: Complex, offsets_hz: Real) -> MapFit:
    """`channels`, (patterns, tones), are those of `mapping_patterns`. All tones share the factors and the coupling."""
    states = patterns.reshape(len(patterns), -1).astype(np.intp)
    main_shape = np.linalg.svd(channels - channels.mean(axis=0), full_matrices=False).Vh[0]
    factors, factor_errors, coupling, is_coupled = _fit_shared(layout, states, channels @ main_shape.conj())
    coupled = coupled_factors(states, factors, coupling.coefficients, coupling.pairs(is_coupled))
    alone = _with_constant(factors[states])
    terms = _solve(alone, _with_constant(coupled), channels)
    residuals = channels - terms[0] - coupled @ terms[1:]
    variances = (np.abs(residuals) ** 2).sum(axis=0) / (len(states) - len(terms) - len(factors))
    powers: Real = np.outer(np.linalg.inv(alone.conj().T @ alone).diagonal().real[1:], variances)
    responses, errors = terms[1:].reshape(*layout.shape, -1), powers.reshape(*layout.shape, -1)
    return MapFit(
        layout, offsets_hz, terms[0], responses, errors, factors, factor_errors, coupling, is_coupled, residuals
    )


def _with_constant(columns: NDArray) -> NDArray:
    return np.column_stack([np.ones(len(columns)), columns])


def _solve(alone: NDArray, coupled: NDArray, channels: Complex) -> Complex:
    """The terms that leave nothing which follows a single element. An error in the coupling then biases none."""
    return np.linalg.solve(alone.conj().T @ coupled, alone.conj().T @ channels)


def _fit_shared(
    layout: PanelLayout, states: NDArray, fields: Complex
) -> tuple[Factors, Real, Coupling, NDArray[np.bool_]]:
    """The factors with their errors, the coupling, and which elements couple. It fits these and the weights in turn."""
    factors, coupling = _first_factors(layout, states, fields), Coupling.none(layout)
    pairs: list[Pairs] = []
    for _ in range(1 if layout.states == 2 else FIT_ROUNDS):
        coupled = coupled_factors(states, factors, coupling.coefficients, pairs)
        terms = _solve(_with_constant(factors[states]), _with_constant(coupled), fields)
        weights, unexplained = terms[1:], fields - terms[0] - factors[states] @ terms[1:]
        is_coupled, earlier = is_switching(weights.reshape(layout.shape)), coupling
        coupling = find_neighbours(layout, states, weights, factors, is_coupled, unexplained)
        pairs = coupling.pairs(is_coupled)
        moves = linalg.null_space(np.array([np.ones(len(factors)), factors.conj()]))
        by_move = move_fields(states, weights, factors, moves, earlier.coefficients, pairs)
        columns = np.column_stack([pair_fields(states, weights, pair_factors(factors), pairs), *by_move])
        inverse = np.linalg.pinv(columns)
        values = inverse @ unexplained
        variance = np.linalg.norm(unexplained - columns @ values) ** 2 / (len(states) - len(terms) - len(values))
        variances = variance * (np.abs(inverse) ** 2).sum(axis=1)
        if layout.states > 2:
            factors = factors + moves @ values[2:]
        coupling = coupling.with_coefficients(values[:2] * factors.std(), np.sqrt(variances[:2]))
        factors = factors / factors.std()
    return factors, np.sqrt(np.abs(moves) ** 2 @ variances[2:]), coupling, is_coupled


def _first_factors(layout: PanelLayout, states: NDArray, fields: Complex) -> Factors:
    """From the readings alone, since a miswired panel's states are not in the layout's order."""
    if layout.states == 2:
        return SIGNS
    effects = np.array([(fields - fields.mean()) @ (states == state) for state in range(layout.states)])
    factors = np.linalg.svd(effects, full_matrices=False).U[:, 0]
    turn = np.exp(1j * np.angle(np.vdot(factors, layout.state_reflections())))
    return turn * (factors - factors.mean()) / factors.std()
