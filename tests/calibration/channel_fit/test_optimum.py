from itertools import product

import numpy as np
import pytest

from calibration.channel_fit import strongest_signs, weakest_signs


def draw(rng, size):
    return rng.standard_normal(2 * size).view(complex)


@pytest.mark.parametrize("size", [1, 2, 5, 10])
def test_the_optimum_equals_exhaustive_search(size):
    rng, every = np.random.default_rng(size), np.array(list(product((-1.0, 1.0), repeat=size)))
    for trial in range(100):
        static, weights = draw(rng, 1)[0] * (0, 0.3, 5)[trial % 3], draw(rng, size)
        if trial % 2:  # ties, dead cells, and weights on the axes
            weights = np.round(weights)
        found = abs(static + weights @ strongest_signs(static, weights))
        assert found == pytest.approx(np.abs(static + every @ weights).max())


def test_one_bit_costs_a_large_panel_3_9_db():
    weights = np.exp(2j * np.pi * np.random.default_rng(0).random(60_000))
    assert abs(weights @ strongest_signs(0, weights)) / weights.size == pytest.approx(2 / np.pi, rel=0.01)


def test_a_null_is_far_smaller_than_one_element():
    rng = np.random.default_rng(0)
    weights, static = draw(rng, 256), 60 + 20j
    assert abs(static + weights @ weakest_signs(static, weights, np.ones(256))) < 0.1


def test_a_panel_too_weak_to_null_opposes_the_static_path():
    weights = np.array([1, -2, 0.5], complex)
    assert list(weakest_signs(10, weights, np.ones(3))) == [-1, 1, -1]
