from itertools import product

import numpy as np
import pytest

from calibration.channel_fit import fit_channel
from calibration.channel_fit.coupling import CoupledGrid, neighbour_terms
from calibration.channel_fit.states import pattern_factors, state_factors
from firmware_interface.layout import PanelLayout
from testbed.surface.rooms import Room


def random_grid(seed, layout, coefficients, tile_shape=None):
    rng = np.random.default_rng(seed)
    weights = rng.standard_normal((layout.rows, 2 * layout.columns)).view(complex)
    turned = np.multiply(coefficients, np.exp(2j * np.pi * rng.random(2)))
    return CoupledGrid.of(1 + 1j, weights, state_factors(layout), turned, tile_shape or layout.shape), turned


def every_pattern(layout):
    return np.reshape(list(product(range(layout.states), repeat=layout.size)), (-1, *layout.shape))


@pytest.mark.parametrize("layout", [PanelLayout(4, 3), PanelLayout(3, 2, states=4), PanelLayout(1, 7)], ids=str)
@pytest.mark.parametrize("coefficients", [(0.4, 0), (0, 0.4), (0.3, 0.05)])
def test_the_strongest_states_are_those_of_an_exhaustive_search(layout, coefficients):
    patterns = every_pattern(layout)
    for seed in range(10):
        grid, _ = random_grid(seed, layout, coefficients)
        assert abs(grid.fields(grid.strongest_states())) > 0.998 * np.abs(grid.fields(patterns)).max()


@pytest.mark.parametrize("states", [2, 3])
def test_the_fit_and_the_solver_share_one_model_whose_coupling_has_no_mean(states):
    layout, tile_shape = PanelLayout(2, 4, states=states), (2, 2)
    (grid, coefficients), patterns = random_grid(0, layout, (0.3, 0.2), tile_shape), every_pattern(layout)
    shown = pattern_factors(patterns, grid.factors)
    added = np.tensordot(coefficients, neighbour_terms(shown, layout.shape, tile_shape, grid.factors), 1)
    assert grid.fields(patterns) == pytest.approx(1 + 1j + (shown + added) @ grid.weights.ravel())
    assert grid.fields(patterns).mean() == pytest.approx(1 + 1j)


def test_blocks_give_the_fields_of_their_elements():
    grid, _ = random_grid(0, PanelLayout(5, 7, states=4), (0.3, 0.2))
    states = np.random.default_rng(0).integers(4, size=(20, 3, 3))
    patterns = states.repeat(2, axis=1).repeat(3, axis=2)[:, :5, :7]
    assert grid.in_blocks((2, 3)).fields(states) == pytest.approx(grid.fields(patterns))


def test_a_null_allows_for_the_coupling():
    for seed in range(5):
        grid, _ = random_grid(seed, PanelLayout(), (0.4, 0.1))
        assert abs(grid.fields(grid.weakest_states(np.zeros((16, 16), int)))) < 0.02 * np.linalg.norm(grid.weights)


@pytest.mark.parametrize("coupling", [0.0, 0.3])
def test_a_fit_finds_the_coupling_and_states_honest_errors(coupling):
    layout = PanelLayout(6, 8)
    room = Room(seed=1, layout=layout, coupling=coupling, static_db=8, echo_db=-20, dead_share=0)
    patterns, unseen = np.split(layout.random_patterns(np.random.default_rng(0), 8 * layout.size + 50), [-50])
    fit = fit_channel(patterns, [room(pattern) for pattern in patterns], layout, room.frequency_hz)

    assert (abs(fit.coupling.in_column), abs(fit.coupling.in_row)) == pytest.approx((coupling, 0), abs=0.03)
    weights = max((fit.weights.ravel(), fit.weights.ravel().conj()), key=lambda w: abs(np.vdot(w, room.weights)))
    error = np.linalg.norm(weights * np.exp(1j * np.angle(np.vdot(weights, room.weights))) - room.weights)
    assert error == pytest.approx(np.linalg.norm(fit.weight_errors), rel=0.3, abs=0)
    assert room.loss_db(fit.best_pattern()) < 0.05
    truth = np.array([abs(room.field(pattern)) ** 2 for pattern in unseen])
    assert np.mean((fit.power(unseen) - truth) ** 2) < 0.01 * truth.var()

    order = np.random.default_rng(1).permutation(layout.size).reshape(layout.shape)
    rewired = fit.rearranged(lambda values: values.ravel()[order])
    assert rewired.power(unseen.reshape(50, -1)[:, order]) == pytest.approx(fit.power(unseen), abs=0)
    assert np.array_equal(rewired.best_pattern(), fit.best_pattern().ravel()[order])
