"""The states with the highest score for several known channels, where the score is any function of their fields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibration.channel_fit.coupling import CoupledGrid, States
from calibration.channel_fit.states import Factors, aligned_states
from calibration.estimates import Complex, Real

FieldScore = Callable[[Complex], Real]
"""(..., channels) -> (...)"""

BLENDS, BLEND_ROUNDS, BLENDS_KEPT = 48, 6, 6
"""Each round draws so many blends around the best few of the round before."""
BLEND_SPREADS = np.geomspace(0.6, 0.05, BLEND_ROUNDS - 1)
"""How far each later round draws from the blends that were kept, relative to a blend's length."""
MOST_CLIMB_STEPS = 40
PAIRED_CHANGES = 32
"""When no single change helps, pairs are tried among this many of the least harmful."""
DOUBT_POINTS = 4
"""A field in doubt is scored at so many points on a circle around its mean."""
GOLDEN_TURN = (5**0.5 - 1) / 2


def best_blends(grids: Sequence[CoupledGrid], score: FieldScore, rng: np.random.Generator) -> States:
    """Good starts for `climb`, the best first: (BLENDS_KEPT, elements).

    At the optimum of a smooth score, nearly every element points along one complex blend of its weights in the
    channels. So the search is over the few numbers of that blend, and not over the many elements.
    """
    weights, factors = np.array([grid.weights.ravel() for grid in grids]), grids[0].factors
    directions = weights / (np.linalg.norm(weights, axis=1, keepdims=True) + 1e-300)

    def normal(count: int) -> Complex:
        return rng.standard_normal((count, 2 * len(grids))).view(complex) / np.sqrt(2 * len(grids))

    blends = normal(BLENDS) * rng.random((BLENDS, len(grids)))
    for spread in (*BLEND_SPREADS, 0.0):
        states = aligned_states(blends @ directions, factors)
        shaped = states.reshape(-1, *grids[0].weights.shape)
        kept = np.argsort(-score(np.transpose([grid.fields(shaped) for grid in grids])))[:BLENDS_KEPT]
        parents = blends[kept] / np.linalg.norm(blends[kept], axis=1, keepdims=True)
        blends = np.repeat(parents, BLENDS // BLENDS_KEPT, axis=0) + spread * normal(BLENDS)
        blends[:: BLENDS // BLENDS_KEPT] = parents
    return states[kept]


@dataclass(frozen=True, eq=False)
class Doubt:
    """Draws of the error of fitted channels, taken as linear around one pattern."""

    shown: Factors
    """(elements,): the factors of that pattern."""
    fields: Complex
    """(channels, draws): the error of its fields."""
    weights: Complex
    """(elements, channels, draws)"""

    @classmethod
    def of(cls, grids: Sequence[CoupledGrid], draws: Sequence[Sequence[CoupledGrid]], states: States) -> Self:
        """`draws` has, for each of `grids`, channels that the readings allow."""
        shaped, pairs = states.reshape(grids[0].weights.shape), list(zip(grids, draws, strict=True))
        fields = [np.array([draw.fields(shaped) for draw in own]) - grid.fields(shaped) for grid, own in pairs]
        weights = [[(draw.weights - grid.weights).ravel() for draw in own] for grid, own in pairs]
        return cls(grids[0].factors[states.ravel()], np.array(fields), np.moveaxis(np.array(weights), -1, 0).copy())

    def errors(self, shown: Factors) -> Complex:
        """(channels, draws)"""
        return self.fields + np.tensordot(shown - self.shown, self.weights, 1)


class Climber:
    """Changes elements while that raises the score.

    With `doubt`, the score is its mean over the fit's error, which keeps a null near the patterns that were read.
    """

    def __init__(self, grids: Sequence[CoupledGrid], score: FieldScore, doubt: Doubt | None = None) -> None:
        self._grids, self._score, self._factors = grids, score, grids[0].factors
        self._has_doubt, size = doubt is not None, grids[0].weights.size
        self._doubt = doubt or Doubt(
            np.zeros(size), np.zeros((len(grids), 1), complex), np.zeros((size, 1, 1), complex)
        )
        self._weight_variances = _mean_power(self._doubt.weights)
        # Each channel's points start at another angle, so that their errors do not all pull the same way.
        turns = np.arange(DOUBT_POINTS)[:, None] / DOUBT_POINTS + GOLDEN_TURN * np.arange(len(grids))
        self._circle = np.exp(2j * np.pi * turns)

    def value(self, states: States) -> float:
        shaped = states.reshape(self._grids[0].weights.shape)
        fields = np.array([grid.fields(shaped) for grid in self._grids])
        return float(self._expected(fields, _mean_power(self._doubt.errors(self._factors[states.ravel()]))))

    def climb(self, start: States) -> tuple[States, float]:
        """States of (elements,) that no change of one or two improves, and their score."""
        states, value = start.ravel(), self.value(start)
        for _ in range(MOST_CLIMB_STEPS):
            for elements, targets in self._proposals(states, value):
                changed = states.copy()
                changed[elements] = targets
                # The steps of coupled neighbours do not add up, so each proposal is scored again.
                if (changed_value := self.value(changed)) > value:
                    states, value = changed, changed_value
                    break
            else:
                break
        return states, value

    def best_from(self, starts: Iterable[States]) -> States:
        return max(map(self.climb, starts), key=lambda climb: climb[1])[0]

    def _proposals(self, states: States, value: float) -> Iterator[tuple[States, States]]:
        """Elements and their new states: the best run of helpful changes, the best single one, and the best pair."""
        count, everyone = len(self._factors), np.arange(states.size)
        near = [grid.terms_near(states) for grid in self._grids]
        fields, terms = np.array([field for field, _ in near]), np.stack([terms for _, terms in near], axis=-1)
        errors = self._doubt.errors(self._factors[states])

        others = (states[:, None] + np.arange(1, count)) % count
        steps = terms[everyone[:, None], others] - terms[everyone, states][:, None]
        swings = (self._factors[others] - self._factors[states][:, None])[..., None]
        shared = np.mean(self._doubt.weights * errors.conj(), axis=-1)[:, None]
        added = 2 * (swings * shared).real + np.abs(swings) ** 2 * self._weight_variances[:, None]
        scores = self._expected(fields + steps, np.maximum(_mean_power(errors) + added, 0))

        # From here on each element has only its best change, and they are ranked.
        ranked = np.argsort(-scores.max(axis=1))
        choice = scores.argmax(axis=1)[ranked]
        targets, steps, swings = others[ranked, choice], steps[ranked, choice], swings[ranked, choice]
        helpful = int(np.sum(scores.max(axis=1) > value))
        pool = max(helpful, min(PAIRED_CHANGES, states.size))
        error_steps = swings[:pool, None] * self._doubt.weights[ranked[:pool]]
        if helpful:
            run_errors = errors + np.cumsum(error_steps[:helpful], axis=0)
            run = self._expected(fields + np.cumsum(steps[:helpful], axis=0), _mean_power(run_errors)).argmax() + 1
            yield ranked[:run], targets[:run]
            yield ranked[:1], targets[:1]
        if states.size > 1:
            pairs = np.transpose(np.triu_indices(min(pool, PAIRED_CHANGES), 1))
            pair_errors = errors + error_steps[pairs[:, 0]] + error_steps[pairs[:, 1]]
            best = pairs[self._expected(fields + steps[pairs].sum(axis=1), _mean_power(pair_errors)).argmax()]
            yield ranked[best], targets[best]

    def _expected(self, fields: Complex, variances: Real) -> Real:
        if not self._has_doubt:
            return self._score(fields)
        return self._score(fields[..., None, :] + np.sqrt(variances)[..., None, :] * self._circle).mean(axis=-1)


def _mean_power(draws: Complex) -> Real:
    return np.mean(draws.real**2 + draws.imag**2, axis=-1)
