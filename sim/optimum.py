"""The strongest pattern of a known channel, against which searches are judged.

The strongest sum also has the largest real part once it is turned by its own phase. For one phase that is a sum of
terms in single elements and in neighbours, which dynamic programming maximises. Under coupling, whole columns and whole
rows are optimised in turn at every phase. A panel whose shorter side has at most `MOST_LINE_PATTERNS` patterns, such as
16 elements of two states, is then solved exactly at the best phases.
"""

import numpy as np
from numpy.typing import NDArray

from sim.pattern_model import PatternModel

Scores = NDArray[np.float64]
States = NDArray[np.int64]

PHASES = 180
SCORES_AT_ONCE = 1 << 22
MOST_ROUNDS = 20
MOST_LINE_PATTERNS = 1 << 16
MOST_EXACT_STEPS = 1 << 26  # elements times the patterns of a line
EXACT_STARTS = 3
NEAR_THE_BEST = 0.97  # in amplitude; a lower peak among the phases is not climbed


def strongest_states(model: PatternModel) -> States:
    """(rows, columns), for the model's first tone."""
    _, states, rows, columns = model.own.shape
    phases = np.linspace(0, 2 * np.pi, PHASES, endpoint=False)
    pieces = np.array_split(phases, min(PHASES, 1 + PHASES * model.own[0].size * states // SCORES_AT_ONCE))
    found = np.concatenate([_by_lines(model, piece) for piece in pieces])
    levels = np.abs(model.gains(found)[:, 0])
    line_patterns = states ** min(rows, columns)
    is_small = line_patterns <= MOST_LINE_PATTERNS and line_patterns * rows * columns <= MOST_EXACT_STEPS
    is_peak = (levels > np.roll(levels, 1)) & (levels >= np.roll(levels, -1))
    peaks = np.flatnonzero(is_peak & (levels >= NEAR_THE_BEST * levels.max()))
    starts = peaks[np.argsort(-levels[peaks])][:EXACT_STARTS].tolist() or [0]
    climbed = np.array([_climbed(model, found[start], model.is_coupled and is_small) for start in starts])
    return climbed[np.abs(model.gains(climbed)[:, 0]).argmax()]


def _climbed(model: PatternModel, states: States, is_exact: bool) -> States:
    """Solve again at the phase of the last solution, until that gains nothing."""
    gain = model.gains(states[None])[0, 0]
    while True:
        phase = np.angle([gain])
        better = _exactly(model, phase) if is_exact else _by_lines(model, phase)[0]
        better_gain = model.gains(better[None])[0, 0]
        if abs(better_gain) <= abs(gain):
            return states
        states, gain = better, better_gain


def _scores(model: PatternModel, phases: NDArray[np.float64]) -> list[Scores]:
    """The real parts of the model's terms, with the phases in place of the tones."""
    turns = np.exp(-1j * phases)
    return [np.multiply.outer(turns, terms[0]).real for terms in (model.own, model.in_column, model.in_row)]


def _by_lines(model: PatternModel, phases: NDArray[np.float64]) -> States:
    """(phases, rows, columns), which no change within one column or one row improves."""
    own, in_column, in_row = _scores(model, phases)
    if not model.is_coupled:
        return own.argmax(axis=1)
    states = _best_columns(own, in_column)
    turned = [np.swapaxes(scores, -1, -2) for scores in (own, in_row, in_column)]
    for _ in range(MOST_ROUNDS):
        before = states.copy()
        _improve_columns(np.swapaxes(states, -1, -2), *turned)
        _improve_columns(states, own, in_column, in_row)
        if np.array_equal(states, before):
            break
    return states


def _improve_columns(states: States, own: Scores, in_column: Scores, in_row: Scores) -> None:
    """The even columns between the odd ones as they stand, and then the reverse."""
    for first in range(min(2, states.shape[-1])):
        scores = own.copy()
        scores[..., :-1] += np.take_along_axis(in_row, states[:, None, None, :, 1:], axis=2)[:, :, 0]
        scores[..., 1:] += np.take_along_axis(in_row, states[:, None, None, :, :-1], axis=1)[:, 0]
        states[..., first::2] = _best_columns(scores[..., first::2], in_column[..., first::2])


def _best_columns(own: Scores, in_column: Scores) -> States:
    """Viterbi's algorithm down every column, for every phase."""
    best, choices = own[:, :, 0], []
    for row in range(1, own.shape[2]):
        candidates = best[:, :, None] + in_column[:, :, :, row - 1]
        choices.append(candidates.argmax(axis=1))
        best = candidates.max(axis=1) + own[:, :, row]
    upwards = [best.argmax(axis=1)]
    for choice in reversed(choices):
        upwards.append(np.take_along_axis(choice, upwards[-1][:, None], axis=1)[:, 0])
    return np.stack(upwards[::-1], axis=1)


def _exactly(model: PatternModel, phase: NDArray[np.float64]) -> States:
    own, in_column, in_row = (scores[0] for scores in _scores(model, phase))
    if own.shape[2] <= own.shape[1]:
        return _best_grid(own, in_column, in_row)
    return _best_grid(*(np.swapaxes(scores, -1, -2) for scores in (own, in_row, in_column))).T


def _best_grid(own: Scores, in_column: Scores, in_row: Scores) -> States:
    """Viterbi's algorithm in reading order. Its state is the last row's worth of elements, the oldest digit first."""
    states, rows, columns = own.shape
    best, choices = np.zeros(states**columns), []
    for row, column in np.ndindex(rows, columns):
        from_above = in_column[:, :, row - 1, column] if row else np.zeros((states, states))
        # The axes are the element above, the new element, and the elements between them.
        candidates = best.reshape(states, 1, -1) + (from_above + own[:, row, column])[:, :, None]
        by_new, choice = candidates[0], np.zeros(candidates.shape[1:], np.uint8)
        for above in range(1, states):  # many times faster than argmax along a short axis
            choice = np.maximum(choice, (candidates[above] > by_new) * np.uint8(above))
            by_new = np.maximum(by_new, candidates[above])
        if column:
            by_new = by_new + np.tile(in_row[:, :, row, column - 1].T, by_new.shape[1] // states)
        best = by_new.T.ravel()
        choices.append(choice)
    latest, backwards = int(best.argmax()), []
    for choice in reversed(choices):
        between, new = divmod(latest, states)
        backwards.append(new)
        latest = int(choice[new, between]) * states ** (columns - 1) + between
    return np.reshape(backwards[::-1], (rows, columns))
