"""The power and the best 1-bit states of a known channel `static + weights @ signs`, with signs of ±1."""

import numpy as np
from numpy.typing import ArrayLike

from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern


def pattern_power(static: complex, weights: Complex, patterns: ArrayLike) -> Real:
    """`weights` is (rows, columns), and `patterns` (..., rows, columns) with ON as the sign +1."""
    return np.abs(static + np.tensordot(2.0 * np.asarray(patterns) - 1, weights, 2)) ** 2


def strongest_pattern(static: complex, weights: Complex) -> Pattern:
    """`strongest_signs` for `weights` of (rows, columns)."""
    return strongest_signs(static, weights.ravel()).reshape(weights.shape) > 0


def strongest_signs(static: complex, weights: Complex) -> Real:
    """The exact maximiser of `abs(static + weights @ signs)`, in O(N log N).

    At the optimum each sign turns its weight towards the total field. As a trial direction for that field goes round
    the circle, each sign changes twice, so only 2N patterns can be optimal.
    """
    first = np.where(weights.real > 0, 1.0, -1.0)
    aligned = first * weights
    order = np.argsort(np.angle(aligned))
    half_turn = aligned.sum() - 2 * np.cumsum(aligned[order])
    side, last = np.divmod(np.argmax(np.abs(static + np.concatenate([half_turn, -half_turn]))), weights.size)
    first[order[: last + 1]] *= -1
    return -first if side else first


def weakest_signs(static: complex, weights: Complex, start: Real) -> Real:
    """Signs near `start` that no change of one or two can bring closer to a null.

    The global minimum is a number partitioning problem, which has no fast exact solution.
    """
    signs = start.copy()
    for _ in range(4 * signs.size):
        field = static + weights @ signs
        steps = -2 * weights * signs
        single = np.abs(field + steps)
        if single.min() < abs(field) * (1 - 1e-9):
            signs[single.argmin()] *= -1
            continue
        pool = np.argsort(single)[:: 1 + signs.size // 129]
        pairs = np.abs(field + steps[pool, None] + steps[pool])
        np.fill_diagonal(pairs, np.inf)
        if pairs.min() >= abs(field) * (1 - 1e-9):
            break
        signs[pool[list(np.divmod(pairs.argmin(), pool.size))]] *= -1
    return signs
