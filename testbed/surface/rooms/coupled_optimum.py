"""The best pattern of a panel whose neighbours in a column add a term when their states differ."""

import numpy as np
from numpy.typing import NDArray

from calibration.channel_fit.aperture import cached_parts
from calibration.channel_fit.states import Factors
from calibration.estimates import Complex, Real

DIRECTIONS = 720
"""How many phases of the total field are tried. The pattern for the nearest is within 0.0001 dB of the optimum."""


def strongest_coupled_states(static: complex, weights: Complex, factors: Factors, edges: Complex) -> NDArray[np.intp]:
    """The best states, (rows, columns). `edges` is what each element and the one below it add when unlike.

    Along one direction the field is a sum over columns, and each column is a chain, which Viterbi's method solves.
    """
    turns = np.exp(-2j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS)
    parts = cached_parts(DIRECTIONS, weights.shape[1] * len(factors) ** 2)
    reaches = [_chains(turns[part], weights, factors, edges)[-1].max(axis=-1).sum(axis=-1) for part in parts]
    best_turn = turns[[np.argmax(np.concatenate(reaches) + (static * turns).real)]]
    scores = _chains(best_turn, weights, factors, edges)
    states = [scores[-1][0].argmax(axis=-1)]
    for row in reversed(range(len(edges))):
        is_unlike = np.arange(len(factors)) != states[-1][:, None]
        by_edge = np.where(is_unlike, (best_turn * edges[row]).real[:, None], 0)
        states.append(np.argmax(scores[row][0] + by_edge, axis=-1))
    return np.array(states[::-1])


def _chains(turns: Complex, weights: Complex, factors: Factors, edges: Complex) -> list[Real]:
    """For each row, the most that each column reaches down to it in each state: (turns, columns, states)."""
    unlike = 1 - np.eye(len(factors))
    scores = [(turns[:, None, None] * weights[0, :, None] * factors).real]
    for row_weights, row_edges in zip(weights[1:], edges, strict=True):
        joined = scores[-1][..., None] + np.outer(turns, row_edges).real[..., None, None] * unlike
        scores.append(joined.max(axis=2) + (turns[:, None, None] * row_weights[:, None] * factors).real)
    return scores
