import numpy as np
import pytest
from scipy.special import softmax

from testbed.phy.modem.decisions import SoftDecider
from tests.testbed.phy.modem.air import noise, random_model


@pytest.mark.parametrize(("bits", "uses"), [(1, 1), (6, 1), (4, 3), (8, 4)])
@pytest.mark.parametrize("esn0_db", [0, 10, 20, 60])
def test_soft_decisions_are_the_posterior_mean(bits, uses, esn0_db):
    rng = np.random.default_rng(0)
    points, variance = random_model(bits, uses, rng).points, 10 ** (-esn0_db / 10)
    received = rng.choice(points, 1000) + variance**0.5 * noise(rng, 1000 * uses).reshape(-1, uses)
    exact = softmax(-np.sum(abs(received[:, None] - points) ** 2, axis=2) / variance, axis=1) @ points
    means = received.copy()
    SoftDecider(points).decide(means.ravel(), variance)
    assert np.mean(abs(means - exact) ** 2) < 0.02 * variance + 1e-4
