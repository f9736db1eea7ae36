"""Weighs the experts by their answers on held-out rows, which calibrates the classifier's probabilities."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from testbed.learn.scenario.classifier import Array, blend

_MIXTURES_WEIGHT = 0.25
"""The weight that is expected of the mixtures. The networks, which are harder to overfit, share the rest."""
_WEIGHT_SCALE, _WEIGHT_FREEDOM = 0.15, 3
"""Each weight's prior is Student's t with this scale and degrees of freedom. Its long tails yield to clear evidence."""
_USEFUL_ODDS = 3.0
"""The prior odds that the features tell the classes apart at all."""
_LARGEST_WEIGHT = 1.5
"""Without this limit, classes that never overlap in the table would raise the weights without end."""


def fit_expert_weights(opinions: Array, classes: Array, prior: Array, shares: Array) -> Array:
    """Return the experts' most probable weights, given their log probabilities (experts, rows, classes).

    The weights are a temperature and a choice of model in one. Each row is evidence only for its share, so a few
    sites cannot move them far from their expected values. They are then lowered by the chance that the features tell
    nothing, and did better than guessing by luck.
    """
    networks = len(opinions) - 1
    expected = np.append(_MIXTURES_WEIGHT, np.full(networks, (1 - _MIXTURES_WEIGHT) / networks))
    evidence = shares * (prior * shares.sum() / np.bincount(classes, shares))[classes]
    truth, squared_width = np.eye(len(prior))[classes], _WEIGHT_FREEDOM * _WEIGHT_SCALE**2

    def cost_and_gradient(weights: Array) -> tuple[float, Array]:
        log_probabilities = blend(opinions, weights, np.log(prior))
        offsets = weights - expected
        spreads = 1 + offsets**2 / squared_width
        cost = (_WEIGHT_FREEDOM + 1) / 2 * np.log(spreads).sum() - np.vecdot(log_probabilities, truth) @ evidence
        errors = (np.exp(log_probabilities) - truth) * evidence[:, None]
        return cost, (_WEIGHT_FREEDOM + 1) * offsets / (squared_width * spreads) + np.tensordot(opinions, errors)

    best = minimize(cost_and_gradient, expected, jac=True, bounds=[(0, _LARGEST_WEIGHT)] * len(expected))
    cost_of_guessing = -np.log(prior)[classes] @ evidence
    return best.x * expit(cost_of_guessing - best.fun + np.log(_USEFUL_ODDS))
