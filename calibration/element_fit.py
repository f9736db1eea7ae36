"""Each element's weight by least squares alone.

`channel_fit` draws every element towards its neighbours. That finds a beam in few readings and gives the start here,
but would hide a dead cell.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import linalg

from calibration.channel_fit.states import SIGNS, Factors
from calibration.coupling import Pairs, coupled_factors, move_fields, pair_factors, pair_fields
from calibration.estimates import Complex, Real

DRIFT_TERMS = 3
MAX_STEPS = 25
OUTLIER_SIGMAS = 4.0
LEAST_VARIANCE_SHARE = 0.05
"""This share of the median squared residual is added to each reading's variance, so that none rules the fit."""
PRIOR_WIDTH = 3.0
"""The standard deviation of each weight's prior, as a multiple of the rms of the starting weights."""
COUPLING_PRIOR = 0.1
"""One over the variance that a coefficient may have. It decides only where there are no pairs, as in a single row."""


@dataclass(frozen=True)
class ElementFit:
    terms: Complex
    """The static path, which is real, then each element's weight."""
    errors: Real
    """(2, terms): the standard errors of the real parts and of the imaginary ones."""
    unseen_residuals: Real
    """What each reading differs by from a fit to the others, (readings,)."""
    factors: Factors
    """What each state multiplies a weight by, with a mean of 0 and an rms of 1."""
    factor_errors: Real
    """The rms error of each factor."""
    coupling: Complex
    """The coefficients in a column and in a row, if pairs were given."""
    coupling_errors: Real
    """The rms error of each coefficient."""


def fit_elements(
    states: NDArray, amplitudes: Real, start: Complex, start_factors: Factors = SIGNS, pairs: Sequence[Pairs] = ()
) -> ElementFit:
    """Fit `amplitudes = abs(terms[0] + factors[states] @ terms[1:])` under a slowly drifting gain, by Gauss-Newton.

    `states` is (readings, elements) in the order read, with well over two readings an element. With more than two
    states, the factors are fitted too. All elements share them. So is the coupling between `pairs`.
    """
    unit, states = np.sqrt(np.mean(amplitudes**2)), states.astype(np.intp)
    # The static path absorbs an offset of the factors, and the weights a scale, so they move only in the other ways.
    moves = linalg.null_space(np.array([np.ones(len(start_factors)), start_factors.conj()]))
    term_count, first_coupling = len(start), len(start) + moves.shape[1]
    count = first_coupling + len(pairs)
    amplitudes, drift = amplitudes / unit, np.zeros(DRIFT_TERMS)
    unknowns = np.append(start / unit, np.zeros(count - term_count))
    is_weight = (np.arange(count) > 0) & (np.arange(count) < term_count)
    shapes = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(states)), DRIFT_TERMS)[:, 1:]
    freedom = len(states) - 2 * count - DRIFT_TERMS + 1
    # So wide a prior moves no weight that the readings fix, and keeps one that they do not from running away.
    prior = np.tile(is_weight / (PRIOR_WIDTH**2 * np.mean(np.abs(unknowns[is_weight]) ** 2)), 2)
    prior = np.append(prior + np.tile(np.arange(count) >= first_coupling, 2) * COUPLING_PRIOR, np.zeros(DRIFT_TERMS))
    for step in range(MAX_STEPS):
        terms, factors = unknowns[:term_count], start_factors + moves @ unknowns[term_count:first_coupling]
        slopes = _field_slopes(states, terms[1:], factors, moves, unknowns[first_coupling:], list(pairs))
        field = slopes[:, :term_count] @ terms
        length, gain = np.abs(field), 1 + shapes @ drift
        residuals = amplitudes - gain * length
        scales = _reading_scales(residuals, length)
        slopes *= np.exp(-1j * np.angle(field))[:, None]  # a reading sees only the part along the field
        rows = np.hstack([slopes.real, -slopes.imag, length[:, None] * shapes])
        rows *= scales[:, None]
        normal = rows.T @ rows
        # Turning every term by one angle changes no reading, so that direction is pinned.
        turned = np.append(1j * terms, np.zeros(count - term_count))
        turn = np.concatenate([turned.real, turned.imag, np.zeros(DRIFT_TERMS)]) / np.linalg.norm(terms)
        normal += np.mean(np.diag(normal)) * (np.outer(turn, turn) + 1e-12 * np.eye(len(turn))) + np.diag(prior)
        cholesky = linalg.cholesky(normal, lower=True, check_finite=False)
        pull = rows.T @ (scales * residuals) - prior * np.concatenate([unknowns.real, unknowns.imag, drift])
        change = linalg.cho_solve((cholesky, True), pull, check_finite=False)
        unknowns, drift = unknowns + change[:count] + 1j * change[count : 2 * count], drift + change[2 * count :]
        unknowns[:term_count] *= np.exp(-1j * np.angle(unknowns[0]))
        variance = float(np.sum((scales * residuals) ** 2)) / freedom
        if step and change @ pull < 0.02 * count * variance:
            break
    whitener = linalg.solve_triangular(cholesky, np.eye(len(cholesky)), lower=True, check_finite=False)
    variances = variance * (whitener**2).sum(axis=0)[: 2 * count].reshape(2, count)
    leverage = np.minimum(((rows @ whitener.T) ** 2).sum(axis=1), 0.99)
    factors = start_factors + moves @ unknowns[term_count:first_coupling]
    scale = unit * np.where(is_weight, factors.std(), 1)[:term_count]
    return ElementFit(
        terms=scale * unknowns[:term_count],
        errors=scale * np.sqrt(variances[:, :term_count]),
        unseen_residuals=unit * residuals / (1 - leverage),
        factors=factors / factors.std(),
        factor_errors=np.sqrt(np.abs(moves) ** 2 @ variances[:, term_count:first_coupling].sum(axis=0)) / factors.std(),
        coupling=unknowns[first_coupling:] * factors.std(),
        coupling_errors=np.sqrt(variances[:, first_coupling:].sum(axis=0)) * factors.std(),
    )


def _field_slopes(
    states: NDArray, weights: Complex, factors: Factors, moves: Complex, coupling: Complex, pairs: list[Pairs]
) -> Complex:
    """How each reading's field changes with the static path, each weight, each move, and the coupling."""
    by_move = move_fields(states, weights, factors, moves, coupling, pairs)
    by_coupling = [pair_fields(states, weights, pair_factors(factors), pairs)] if pairs else []
    by_weight = coupled_factors(states, factors, coupling, pairs)
    return np.column_stack([np.ones(len(states)), by_weight, *by_move, *by_coupling])


def _reading_scales(residuals: Real, length: Real) -> Real:
    """One over each reading's error: noise, a jitter that grows with the level, and more for an outlier."""
    kinds = np.column_stack([np.ones(len(length)), length**2])
    squares = residuals**2 + 1e-14
    variances = np.full(len(length), 2.2 * np.median(squares))
    for _ in range(3):
        limited = np.minimum(squares, OUTLIER_SIGMAS**2 * variances)
        coefficients = scipy.optimize.nnls(kinds / variances[:, None], limited / variances)[0]
        variances = kinds @ coefficients + LEAST_VARIANCE_SHARE * np.median(squares)
    return 1 / np.sqrt(np.maximum(variances, squares / OUTLIER_SIGMAS**2))
