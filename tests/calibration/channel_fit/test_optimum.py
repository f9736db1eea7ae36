from itertools import product

import numpy as np
import pytest

from calibration.channel_fit import strongest_signs, strongest_states, weakest_states
from calibration.channel_fit.states import SIGNS, state_factors
from firmware_interface.layout import PanelLayout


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


@pytest.mark.parametrize(("states", "size"), [(2, 6), (3, 5), (4, 1), (4, 5), (5, 4), (8, 3)])
def test_the_optimum_of_any_reflections_equals_exhaustive_search(states, size):
    rng, every = np.random.default_rng(states), np.array(list(product(range(states), repeat=size)))
    even, in_line = np.exp(2j * np.pi * np.arange(states) / states), np.arange(states) * (1 + 1j)
    for trial in range(120):
        factors = (even, in_line, draw(rng, states), np.append(even[:-1], even[0]))[trial % 4]
        static, weights = draw(rng, 1)[0] * (0, 0.3, 5)[trial % 3], draw(rng, size)
        if trial % 5 == 0:
            weights = np.round(weights)
        found = abs(static + weights @ factors[strongest_states(static, weights, factors)])
        assert found == pytest.approx(np.abs(static + factors[every] @ weights).max())


@pytest.mark.parametrize("states", [3, 4, 8])
def test_the_loss_of_a_large_panel_is_that_of_its_steps_of_phase(states):
    weights = np.exp(2j * np.pi * np.random.default_rng(0).random(20_000))
    factors = state_factors(PanelLayout(states=states))
    best = abs(weights @ factors[strongest_states(0, weights, factors)])
    assert best / weights.size == pytest.approx(np.sinc(1 / states), rel=0.01)


@pytest.mark.parametrize("states", [2, 3, 8])
def test_a_null_is_far_smaller_than_one_element(states):
    weights, static, factors = draw(np.random.default_rng(0), 256), 60 + 20j, state_factors(PanelLayout(states=states))
    assert abs(static + weights @ factors[weakest_states(static, weights, factors, np.ones(256))]) < 0.1


def test_a_panel_too_weak_to_null_opposes_the_static_path():
    weights = np.array([1, -2, 0.5], complex)
    assert list(weakest_states(10, weights, SIGNS, np.ones(3))) == [0, 1, 0]
