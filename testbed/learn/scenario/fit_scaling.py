"""Chooses for each feature between a linear and a logarithmic scale, and standardises it."""

import numpy as np

from testbed.learn.scenario.classifier import Array, Scaling

_LINEAR_KNEE = 1e4
"""A knee at this multiple of the largest value makes asinh straight to a part in 1e8."""
_LOW_QUANTILE = 0.01
"""A logarithmic scale has its knee below this quantile of the positive values."""
_KNEE_DIVISOR, _KNEE_DIVISOR_WITH_ZEROS = 1000, 4
"""A low knee sets values in a wrong unit far apart, but would do the same to a table's own zeros."""
_CLEAR_GAIN_NATS = 0.02
"""The logarithmic scale is taken if it raises a row's mean log likelihood by this much."""
_LEAST_VARIANCE_SHARE = 1e-6
"""A class in which a feature is constant is given this share of the feature's whole variance."""


def fit_scaling(values: Array, classes: Array) -> Scaling:
    """Take a feature that is never negative on a log scale if that makes its classes clearly more Gaussian."""
    knees = np.array([_choose_knee(feature, classes) for feature in values.T])
    warped = np.arcsinh(values / knees)
    varies = np.ptp(warped, axis=0) > 0
    return Scaling(knees, warped.mean(axis=0), np.where(varies, warped.std(axis=0), 1 / _LINEAR_KNEE))


def _choose_knee(feature: Array, classes: Array) -> float:
    linear_knee = _LINEAR_KNEE * (np.abs(feature).max() or 1.0)
    if feature.min() < 0 or feature.max() == 0:
        return linear_knee
    divisor = _KNEE_DIVISOR if feature.all() else _KNEE_DIVISOR_WITH_ZEROS
    log_knee = np.quantile(feature[feature > 0], _LOW_QUANTILE) / divisor
    gain_nats = _log_likelihood(feature, classes, log_knee) - _log_likelihood(feature, classes, linear_knee)
    return log_knee if gain_nats > _CLEAR_GAIN_NATS else linear_knee


def _log_likelihood(feature: Array, classes: Array, knee: float) -> float:
    """The mean over the rows, up to a constant, with one Gaussian per class on the warped scale."""
    warped = np.arcsinh(feature / knee)
    variances = np.array([warped[classes == index].var() for index in range(classes.max() + 1)])
    variances += _LEAST_VARIANCE_SHARE * warped.var() + 1e-300
    return -0.5 * np.mean(np.log(variances[classes] * (feature**2 + knee**2)))
