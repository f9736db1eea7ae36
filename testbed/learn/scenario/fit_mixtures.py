"""Fits a Gaussian mixture to each class, by expectation-maximisation from k-means++ centres.

scikit-learn reaches the same mixtures, but takes several times as long on tables of this size, and a second to load.
Arrays here have the rows last, which is the faster order for so few features and components.
"""

from typing import NamedTuple

import numpy as np

from testbed.learn.scenario.classifier import Array, Mixtures

_TOLERANCE_NATS = 3e-3
"""The iteration ends once a row's mean log likelihood changes by less than this."""
_MOST_ITERATIONS = 100
_LEAST_MEMBERSHIP = 1e-15
"""A component that has lost all its rows keeps this much, so that its mean is still defined."""


class MixtureShape(NamedTuple):
    components: int
    added_variance: float
    """This is added to the variance of every scaled feature, which smooths the fit."""


class _Gaussians(NamedTuple):
    whitening: Array
    """Each component's offsets from its mean get unit covariance from this, (components, features, features)."""
    centres: Array
    """The means after whitening, (components, features, 1)."""
    log_heights: Array
    """The logarithm of each component's weighted density at its mean, up to a constant, (components,)."""


def fit_mixtures(scaled: Array, classes: Array, shares: Array, shape: MixtureShape, seed: int) -> Mixtures:
    """Fit `scaled` (rows, features). With one component, each row counts for as much as `shares` says."""
    fitted = []
    for index in range(classes.max() + 1):
        points = np.ascontiguousarray(scaled[classes == index].T)
        if shape.components == 1:
            fitted.append(_maximise(points, shares[None, classes == index], shape.added_variance))
        else:
            fitted.append(_fit_mixture(points, shape, seed))
    whitening, centres, log_heights = (np.array(by_class) for by_class in zip(*fitted, strict=True))
    return Mixtures(np.ascontiguousarray(whitening.reshape(-1, scaled.shape[1]).T), centres.ravel(), log_heights)


def _fit_mixture(points: Array, shape: MixtureShape, seed: int) -> _Gaussians:
    memberships = np.zeros((shape.components, points.shape[1]))
    memberships[np.arange(shape.components), _spread_starts(points, shape.components, seed)] = 1
    gaussians, before = _maximise(points, memberships, shape.added_variance), -np.inf
    for _ in range(_MOST_ITERATIONS):
        memberships, log_likelihood = _expect(points, gaussians)
        gaussians = _maximise(points, memberships, shape.added_variance)
        if abs(log_likelihood - before) < _TOLERANCE_NATS:
            break
        before = log_likelihood
    return gaussians


def _spread_starts(points: Array, count: int, seed: int) -> list[int]:
    """Choose rows by greedy k-means++: of a few that are drawn far from those chosen, the one that covers most."""
    rng = np.random.RandomState(seed)

    def squared_distances(rows: Array) -> Array:
        return np.square(points - points.T[rows, :, None]).sum(axis=1)

    chosen = [int(rng.random() * points.shape[1])]
    (nearest,) = squared_distances(np.array(chosen))
    while len(chosen) < count:
        running_sums = nearest.cumsum()
        drawn = np.searchsorted(running_sums, running_sums[-1] * rng.random(2 + int(np.log(count))))
        nearest_with_each = np.minimum(nearest, squared_distances(drawn))
        best = nearest_with_each.sum(axis=1).argmin()
        chosen.append(drawn[best])
        nearest = nearest_with_each[best]
    return chosen


def _expect(points: Array, gaussians: _Gaussians) -> tuple[Array, float]:
    """Return each row's share in each component (components, rows), and the rows' mean log likelihood."""
    offsets = gaussians.whitening @ points
    offsets -= gaussians.centres
    log_densities = gaussians.log_heights[:, None] - 0.5 * np.einsum("kfn,kfn->kn", offsets, offsets)
    highest = log_densities.max(axis=0)
    densities = np.exp(log_densities - highest)
    totals = densities.sum(axis=0)
    return densities / totals, (np.log(totals) + highest).sum() / len(totals)


def _maximise(points: Array, memberships: Array, added_variance: float) -> _Gaussians:
    """Return the Gaussians of `points` (features, rows) that are likeliest for these `memberships`."""
    totals = memberships.sum(axis=1) + _LEAST_MEMBERSHIP
    weights = memberships / totals[:, None]
    means = (weights @ points.T)[:, :, None]
    covariances = (weights[:, None] * points) @ points.T - means * means.mT + added_variance * np.eye(len(points))
    whitening = np.linalg.inv(np.linalg.cholesky(covariances))
    log_determinants = np.log(whitening.diagonal(axis1=1, axis2=2)).sum(axis=1)
    return _Gaussians(whitening, whitening @ means, np.log(totals / totals.sum()) + log_determinants)
