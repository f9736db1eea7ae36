"""The experts' fits, held against scikit-learn's."""

import warnings

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier

from testbed.learn.scenario import fit_networks as networks
from testbed.learn.scenario.fit_mixtures import MixtureShape, fit_mixtures


def table(classes, seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(300) % classes
    return rng.normal(size=(300, 3)) + np.sin(truth[:, None] * [1, 2, 3]), truth, rng.uniform(0.2, 1, 300)


@pytest.mark.parametrize("components", [1, 4])
def test_the_mixtures_have_the_same_densities(components):
    rows, truth, _ = table(2, seed=components)
    ours = fit_mixtures(rows, truth, np.ones(len(rows)), MixtureShape(components, 1e-3), seed=5).log_densities(rows)
    for index in range(2):
        peer = GaussianMixture(components, reg_covar=1e-3, tol=3e-3, init_params="k-means++", random_state=5)
        expected = peer.fit(rows[truth == index]).score_samples(rows) + 1.5 * np.log(2 * np.pi)
        assert ours[:, index] == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_a_class_of_identical_rows_has_a_mixture():
    rows, truth = np.repeat([[0.0], [1.0]], 20, axis=0), np.repeat([0, 1], 20)
    densities = fit_mixtures(rows, truth, np.ones(40), MixtureShape(4, 1e-3), seed=0).log_densities(rows)
    assert np.isfinite(densities).all() and (densities.argmax(axis=1) == truth).all()


@pytest.mark.parametrize("classes", [2, 5])
def test_the_networks_give_the_same_probabilities(classes, monkeypatch):
    monkeypatch.setattr(networks, "MOST_ITERATIONS", 12)  # later, rounding leads two perceptrons slowly apart
    rows, truth, shares = table(classes, seed=classes)
    counts = np.bincount(truth, shares)
    peers = (
        LogisticRegression(C=2, max_iter=12),
        MLPClassifier((16,), "tanh", solver="lbfgs", alpha=1.0, max_iter=12, random_state=5),
    )
    for ours, peer in zip(networks.fit_networks(rows, truth, shares, True, seed=5), peers, strict=True):
        with warnings.catch_warnings(action="ignore"):
            peer.fit(rows, truth, shares * counts.mean() / counts[truth])
        assert softmax(ours.scores(rows), axis=1) == pytest.approx(peer.predict_proba(rows), abs=2e-3)
