"""Fits the classifier's parts with scikit-learn, and keeps only their arrays."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier

from testbed.learn.scenario.classifier import Array, Mixtures, Network, Scaling

_HIDDEN_UNITS = 16
_COEFFICIENT_VARIANCE = 2.0  # expected of the logistic regression's, for features of unit variance
_ROWS_PER_WEIGHT = 2  # with fewer, the perceptron adds nothing to the other two
_LINEAR_KNEE = 1e4  # times the largest value: asinh is then straight to a part in 1e8


def fit_scaling(values: Array, classes: Array) -> Scaling:
    """Take a feature that is never negative on a log scale if that makes its classes clearly more Gaussian."""
    knees = []
    for feature in values.T:
        knee = _LINEAR_KNEE * (np.abs(feature).max() or 1.0)
        if feature.min() >= 0 and feature.max() > 0:
            # A low knee sets values in a wrong unit far apart, but would do the same to a table's own zeros.
            log_knee = np.quantile(feature[feature > 0], 0.01) / (1000 if feature.all() else 4)
            if _gaussian_fit(feature, classes, log_knee) > _gaussian_fit(feature, classes, knee) + 0.02:
                knee = log_knee
        knees.append(knee)
    warped = np.arcsinh(values / knees)
    varies = np.ptp(warped, axis=0) > 0
    return Scaling(np.array(knees), warped.mean(axis=0), np.where(varies, warped.std(axis=0), 1 / _LINEAR_KNEE))


def _gaussian_fit(feature: Array, classes: Array, knee: float) -> float:
    """Mean log likelihood, up to a constant, with one Gaussian per class on the warped scale."""
    warped = np.arcsinh(feature / knee)
    variances = np.array([warped[classes == index].var() for index in range(classes.max() + 1)])
    return -0.5 * np.mean(np.log((variances[classes] + 1e-6 * warped.var() + 1e-300) * (feature**2 + knee**2)))


def fit_mixtures(scaled: Array, classes: Array, shares: Array, components: int, blur: float, seed: int) -> Mixtures:
    """`blur` is added to every variance. `shares` says what each row counts for."""
    members = [classes == index for index in range(classes.max() + 1)]
    if components == 1:
        fitted = [_fit_gaussian(scaled[own], shares[own], blur) for own in members]
    else:
        fitted = [_fit_mixture(scaled[own], components, blur, seed) for own in members]
    weights, means, covariances = map(np.array, zip(*fitted, strict=True))
    whitening = np.linalg.inv(np.linalg.cholesky(covariances)).mT
    centres = np.einsum("ckf,ckfg->ckg", means, whitening)
    log_heights = np.log(weights) + np.linalg.slogdet(whitening).logabsdet
    return Mixtures(np.moveaxis(whitening, 2, 0).reshape(scaled.shape[1], -1), centres.ravel(), log_heights)


def _fit_gaussian(rows: Array, shares: Array, blur: float) -> tuple[Array, Array, Array]:
    """As a mixture of one component. scikit-learn's takes no weights, and iterates where there is a closed form."""
    mean = shares @ rows / shares.sum()
    covariance = (shares * (rows - mean).T) @ (rows - mean) / shares.sum() + blur * np.eye(len(mean))
    return np.ones(1), mean[None], covariance[None]


def _fit_mixture(rows: Array, components: int, blur: float, seed: int) -> tuple[Array, Array, Array]:
    mixture = GaussianMixture(components, reg_covar=blur, tol=3e-3, init_params="k-means++", random_state=seed)
    mixture.fit(rows)
    return mixture.weights_, mixture.means_, mixture.covariances_


def supports_perceptron(classes: Array, shares: Array, features: int) -> bool:
    """Whether there are enough independent rows for its weights."""
    return bool(shares.sum() >= _ROWS_PER_WEIGHT * _HIDDEN_UNITS * (features + classes.max() + 1))


def fit_networks(scaled: Array, classes: Array, shares: Array, with_perceptron: bool, seed: int) -> list[Network]:
    """A logistic regression, which is hard to overfit, and a small perceptron, which follows any boundary.

    The rows' weights add up to the number of independent ones, so copies of a row do not weaken the penalties.
    """
    counts = np.bincount(classes, shares)
    balanced = shares * counts.mean() / counts[classes]
    linear = LogisticRegression(C=_COEFFICIENT_VARIANCE).fit(scaled, classes, balanced)
    networks = [_network([linear.coef_.T], [linear.intercept_])]
    if with_perceptron:
        perceptron = MLPClassifier((_HIDDEN_UNITS,), "tanh", solver="lbfgs", alpha=1.0, max_iter=80, random_state=seed)
        perceptron.fit(scaled, classes, balanced)
        networks.append(_network(perceptron.coefs_, perceptron.intercepts_))
    return networks


def _network(weights: list[Array], biases: list[Array]) -> Network:
    layers = list(zip(weights, biases, strict=True))
    if biases[-1].size == 1:  # of two classes, scikit-learn scores only the second
        layers[-1] = weights[-1] * [0, 1], biases[-1] * [0, 1]
    return Network(layers)
