"""The power and the best states of a known channel, `static + weights @ factors[states]`."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibration.channel_fit.states import SIGNS, Factors, aligned_states
from calibration.estimates import Complex, Real
from firmware_interface.layout import Pattern

MOST_PAIRED_CHANGES = 128
"""On the way to a null, pairs are tried among an evenly spread sample of this many changes."""


def pattern_power(static: complex, weights: Complex, patterns: ArrayLike, factors: Factors = SIGNS) -> Real:
    """`weights` is (rows, columns), and `patterns` (..., rows, columns)."""
    return np.abs(static + np.tensordot(factors[np.asarray(patterns, np.intp)], weights, 2)) ** 2


def strongest_pattern(static: complex, weights: Complex, factors: Factors = SIGNS) -> Pattern:
    """`strongest_states` for `weights` of (rows, columns)."""
    states = strongest_states(static, weights.ravel(), factors).reshape(weights.shape)
    return states.astype(bool if len(factors) == 2 else np.int8)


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


def strongest_states(static: complex, weights: Complex, factors: Factors) -> NDArray[np.intp]:
    """The exact maximiser of `abs(static + weights @ factors[states])`, for any number of states.

    As in `strongest_signs`, a trial direction goes round the circle. On the way each element passes through the same
    cycle of states, from a start that its own phase sets.
    """
    if len(factors) == 2:
        swing, middle = (factors[1] - factors[0]) / 2, factors.mean()
        return (strongest_signs(static + middle * weights.sum(), swing * weights) > 0).astype(np.intp)
    cycle, entered_rad = _cycle_of_states(tuple(factors))
    changes_rad = (np.angle(weights)[:, None] + entered_rad) % (2 * np.pi)
    first = changes_rad.argmax(axis=1)  # the last change of one turn gives the state in which the next begins
    steps = weights[:, None] * (factors[cycle] - np.roll(factors[cycle], 1))
    order = np.argsort(changes_rad, axis=None)
    fields = static + weights @ factors[cycle[first]] + np.cumsum(steps.ravel()[order])
    changes_made = np.bincount(order[: np.abs(fields).argmax() + 1] // len(cycle), minlength=weights.size)
    return cycle[(first + changes_made) % len(cycle)]


@lru_cache(maxsize=16)
def _cycle_of_states(factors: tuple[complex, ...]) -> tuple[NDArray[np.intp], Real]:
    """The states that reach furthest in some direction, anticlockwise, and the direction at which each takes over."""
    points = np.array(factors)
    ties_rad = np.unique(np.round(np.angle(1j * (points[:, None] - points)) % (2 * np.pi), 9))
    between_rad = ties_rad + np.diff(ties_rad, append=ties_rad[0] + 2 * np.pi) / 2
    furthest = aligned_states(np.exp(-1j * between_rad), points)
    takes_over = furthest != np.roll(furthest, 1)
    return furthest[takes_over], ties_rad[takes_over]


def weakest_states(static: complex, weights: Complex, factors: Factors, start: NDArray) -> NDArray[np.intp]:
    """States near `start` that no change of one or two can bring closer to a null.

    The global minimum is a number partitioning problem, which has no fast exact solution.
    """
    terms = weights[:, None] * factors
    return descend_to_null(lambda states: (static + weights @ factors[states], terms), start)


def descend_to_null(terms_near: Callable[[NDArray], tuple[complex, Complex]], start: NDArray) -> NDArray[np.intp]:
    """`terms_near(states)` gives the field, and what each element alone would add in each state: (elements, states)."""
    states = start.astype(np.intp)
    field, terms = terms_near(states)
    count, everyone = terms.shape[1], np.arange(states.size)[:, None]
    element_of_change = np.repeat(np.arange(states.size), count - 1)
    for _ in range(4 * states.size):
        targets = (states[:, None] + np.arange(1, count)) % count
        steps = (terms[everyone, targets] - terms[everyone, states[:, None]]).ravel()
        single = np.abs(field + steps)
        changes = single.argmin(keepdims=True)
        if single.min() >= abs(field) * (1 - 1e-9):
            pool = np.argsort(single)[:: 1 + single.size // (MOST_PAIRED_CHANGES + 1)]
            pairs = np.abs(field + steps[pool, None] + steps[pool])
            pairs[element_of_change[pool, None] == element_of_change[pool]] = np.inf
            if pairs.min() >= abs(field) * (1 - 1e-9):
                break
            changes = pool[list(np.divmod(pairs.argmin(), pool.size))]
        changed = states.copy()
        changed[element_of_change[changes]] = targets.ravel()[changes]
        changed_field, terms = terms_near(changed)
        if abs(changed_field) >= abs(field):  # the steps of two coupled neighbours do not add up
            break
        states, field = changed, changed_field
    return states
