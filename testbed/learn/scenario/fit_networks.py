"""Fits a logistic regression and a small perceptron, by L-BFGS on their penalised cross-entropy.

scikit-learn's have the same losses, but take several times as long. Arrays here are in single precision and have the
rows last. A layer is a matrix (outputs, inputs + 1), whose last column holds the biases.
"""

from itertools import pairwise

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from testbed.learn.scenario.classifier import Array, Network

HIDDEN_UNITS = 16
REGRESSION_PENALTY, PERCEPTRON_PENALTY = 0.5, 1.0
"""Each is one over the variance that is expected of a weight, for features of unit variance."""
MOST_ITERATIONS = 80
"""The regression converges well before this. The perceptron does not, which is part of its regularisation."""

_GRADIENT_TOLERANCE = 1e-4
_ROWS_PER_WEIGHT = 2
"""With fewer independent rows than this for each of its weights, the perceptron adds nothing to the other experts."""
_LOWEST_LOG_ODDS = -40.0
"""Smaller probabilities would lead to denormal numbers, which are very slow."""


def supports_perceptron(classes: Array, shares: Array, features: int) -> bool:
    """Whether there are enough independent rows for the perceptron's weights."""
    return bool(shares.sum() >= _ROWS_PER_WEIGHT * HIDDEN_UNITS * (features + classes.max() + 1))


def fit_networks(scaled: Array, classes: Array, shares: Array, with_perceptron: bool, seed: int) -> list[Network]:
    """Fit a logistic regression, which is hard to overfit, and a small perceptron, which follows any boundary.

    The rows' weights add up to the number of independent ones, so copies of a row do not weaken the penalties.
    """
    counts = np.bincount(classes, shares)
    balanced = shares * counts.mean() / counts[classes]
    features = scaled.shape[1]
    outputs = 1 if len(counts) == 2 else len(counts)  # of two classes, the first always scores 0
    starts = [([np.zeros((outputs, features + 1))], REGRESSION_PENALTY)]
    if with_perceptron:
        starts.append((_glorot_layers([features, HIDDEN_UNITS, outputs], seed), PERCEPTRON_PENALTY))
    return [_descend(_Loss(scaled, classes, balanced, layers, penalty), layers) for layers, penalty in starts]


def _glorot_layers(widths: list[int], seed: int) -> list[Array]:
    rng = np.random.RandomState(seed)
    return [
        np.sqrt(6 / (inputs + outputs)) * rng.uniform(-1, 1, (inputs + 1, outputs)).T
        for inputs, outputs in pairwise(widths)
    ]


def _descend(loss: "_Loss", start: list[Array]) -> Network:
    best, *_ = fmin_l_bfgs_b(loss, _flattened(start), maxiter=MOST_ITERATIONS, pgtol=_GRADIENT_TOLERANCE)
    layers = loss.layers(best)
    if len(layers[-1]) == 1:
        layers[-1] = np.vstack([np.zeros_like(layers[-1]), layers[-1]])
    return Network([(np.ascontiguousarray(layer[:, :-1].T), layer[:, -1].copy()) for layer in layers])


def _flattened(layers: list[Array]) -> Array:
    return np.concatenate([layer.ravel() for layer in layers])


class _Loss:
    """Gives the loss and its gradient, for the flattened parameters of layers that are shaped like `layers`."""

    def __init__(self, scaled: Array, classes: Array, weights: Array, layers: list[Array], penalty: float) -> None:
        rows = len(classes)
        self._shapes = [layer.shape for layer in layers]
        self._spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *(layer.size for layer in layers)]))]
        self._inputs = [np.ones((layer.shape[1], rows), np.float32) for layer in layers]
        self._inputs[0][:-1] = scaled.T
        self._scores = np.zeros((classes.max() + 1, rows), np.float32)
        self._weights = (weights / weights.sum()).astype(np.float32)
        self._weighted_truth = np.zeros_like(self._scores)
        self._weighted_truth[classes, np.arange(rows)] = self._weights
        is_weight = [np.indices(shape)[1] < shape[1] - 1 for shape in self._shapes]  # biases have no penalty
        self._penalties = np.where(_flattened(is_weight), penalty / weights.sum(), 0.0)

    def layers(self, parameters: Array) -> list[Array]:
        return [parameters[span].reshape(shape) for span, shape in zip(self._spans, self._shapes, strict=True)]

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        layers, inputs = self.layers(parameters.astype(np.float32)), self._inputs
        for layer, (before, after) in zip(layers, pairwise(inputs), strict=False):
            np.tanh(layer @ before, out=after[:-1])
        outputs = len(layers[-1])
        np.matmul(layers[-1], inputs[-1], out=self._scores[-outputs:])

        log_odds = self._scores - self._scores.max(axis=0)
        odds = np.exp(np.maximum(log_odds, _LOWEST_LOG_ODDS))
        totals = odds.sum(axis=0)
        cross_entropy = float(np.log(totals) @ self._weights) - float(np.vdot(log_odds, self._weighted_truth))

        errors = (odds * (self._weights / totals) - self._weighted_truth)[-outputs:]
        gradients = [errors @ inputs[-1].T]
        for index in range(len(layers) - 1, 0, -1):
            errors = layers[index][:, :-1].T @ errors
            errors *= 1 - np.square(inputs[index][:-1])
            gradients.insert(0, errors @ inputs[index - 1].T)
        pull = self._penalties * parameters
        return cross_entropy + 0.5 * pull @ parameters, _flattened(gradients) + pull
