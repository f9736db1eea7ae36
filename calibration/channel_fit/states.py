"""What each of an element's states multiplies its weight by."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout

Factors = NDArray
"""Real with two states, and complex with more."""

SIGNS = np.array([-1.0, 1.0])


def state_factors(layout: PanelLayout) -> Factors:
    """(states,): the layout's reflections less their mean, which joins the static path, and at an rms of 1.

    Any two reflections become -1 and +1 in this way, so those of a 1-bit panel need not be known.
    """
    if layout.states == 2:
        return SIGNS
    reflections = layout.state_reflections()
    if (spread := reflections.std()) <= 1e-6 * np.abs(reflections).max():
        raise InputError("the layout's reflections are all alike: give each state's own, or leave them out")
    return (reflections - reflections.mean()) / spread


def error_shapes(factors: Factors) -> NDArray[np.complex128]:
    """The ways in which the states can differ from `factors`, (states, states - 2), each at an rms of 1.

    What they share joins the static path, and what is in proportion to `factors` joins the weights.
    """
    return linalg.null_space(np.array([np.ones(len(factors)), factors.conj()], complex)) * np.sqrt(len(factors))


def pattern_factors(patterns: ArrayLike, factors: Factors) -> Factors:
    """The factor of each element, (patterns, elements), for `patterns` of (patterns, rows, columns)."""
    states = np.asarray(patterns, np.intp)
    return factors[states].reshape(len(states), -1)


def aligned_states(weights: NDArray, factors: Factors) -> NDArray[np.intp]:
    """The state that turns each of `weights` furthest towards the positive real axis."""
    return (weights[..., None] * factors).real.argmax(axis=-1)
