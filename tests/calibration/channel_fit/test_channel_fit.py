import numpy as np
import pytest

from calibration.channel_fit import fit_channel
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.directions import receiver_angles_deg, strongest_directions
from calibration.channel_fit.main_path import PathFinder
from calibration.channel_fit.prior import ChannelPrior
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S, BenchGeometry, PanelLayout
from testbed.surface.rooms import Room

SMALL = PanelLayout(6, 8)


def random_patterns(count, layout):
    return np.random.default_rng(0).random((count, *layout.shape)) < 0.5


@pytest.mark.parametrize(("wiring", "static_db"), [("right", 8), ("shuffled", 8), ("shuffled", -15)])
def test_eight_readings_an_element_give_each_response_with_an_honest_error(wiring, static_db):
    room = Room(seed=1, layout=SMALL, wiring=wiring, static_db=(static_db, static_db), dead_share=0.1, echo_db=-20)
    patterns = random_patterns(8 * SMALL.size, SMALL)
    fit = fit_channel(patterns, [room(pattern) for pattern in patterns], SMALL, room.frequency_hz)

    weights = max((fit.weights.ravel(), fit.weights.ravel().conj()), key=lambda w: abs(np.vdot(w, room.weights)))
    error = np.linalg.norm(weights * np.exp(1j * np.angle(np.vdot(weights, room.weights))) - room.weights)
    assert error < 0.12 * np.linalg.norm(room.weights)
    assert error == pytest.approx(np.linalg.norm(fit.weight_errors), rel=0.5, abs=0)
    assert room.dead.any()
    assert np.array_equal(np.abs(weights) < 0.3 * np.median(np.abs(weights)), room.dead)
    assert room.loss_db(fit.best_pattern()) < 0.05
    unseen = np.random.default_rng(1).random((50, *SMALL.shape)) < 0.5
    truth = np.array([abs(room.field(pattern)) ** 2 for pattern in unseen])
    assert np.mean((fit.power(unseen) - truth) ** 2) < 0.02 * truth.var()


def test_directions_match_the_geometry():
    layout, frequency_hz = PanelLayout(), 5.53e9
    tx_m, rx_m = np.array([-0.6, 0.1, 1.2]), np.array([0.1, 0.4, 1.5])
    path_m = sum(np.linalg.norm(layout.element_positions_m() - antenna_m, axis=1) for antenna_m in (tx_m, rx_m))
    weights = np.exp(-2j * np.pi * path_m * frequency_hz / SPEED_OF_LIGHT_M_S)
    patterns = random_patterns(64, layout)
    powers = np.abs(20 + (2.0 * patterns.reshape(64, -1) - 1) @ weights) ** 2

    main = strongest_directions(fit_channel(patterns, powers, layout, frequency_hz), layout, frequency_hz)[0]
    tilt = tx_m / np.linalg.norm(tx_m) + rx_m / np.linalg.norm(rx_m)
    assert (main.tilt_right, main.tilt_up) == pytest.approx(tilt[:2], abs=0.02)
    assert main.share > 0.95
    rough_bench = BenchGeometry(tuple(tx_m), (0.3, 0.2, 1.5))
    assert receiver_angles_deg(main, rough_bench, layout, frequency_hz) == pytest.approx((3.8, 14.9), abs=1)


def test_the_prior_draws_from_the_covariance_it_multiplies_by():
    rng = np.random.default_rng(0)
    prior = ChannelPrior(Aperture(PanelLayout(3, 4), 5e9), rng.random(12) * 6, np.ones(12, complex), 0.1, 0.5, 1.0)
    draws = prior.draw(40_000, rng)
    covariance = prior.times(np.eye(draws.shape[1], dtype=complex))
    assert draws.T @ draws.conj() / len(draws) == pytest.approx(covariance, abs=0.004)
    assert prior.weight_variances() == pytest.approx(covariance.diagonal()[-12:].real)


@pytest.mark.parametrize(
    ("powers", "error", "words"),
    [
        ([1, 2, np.nan, 4, 5], InputError, "power 2 is nan"),
        ([-40, -41, -42, -43, -44], InputError, "convert decibels"),
        ([1, 2, 3], InputError, "one power for each pattern"),
        ([2] * 5, MeasurementError, "same power"),
    ],
)
def test_unusable_powers_are_refused(powers, error, words):
    with pytest.raises(error, match=words):
        fit_channel(random_patterns(5, SMALL), powers, SMALL, 5.53e9)


@pytest.mark.parametrize("seed", [5008, 5010, 5026])
def test_the_main_path_of_near_antennas_far_to_the_side_holds_most_of_the_power(seed):
    """In these rooms no round, evenly lit front holds a third of it."""
    layout = PanelLayout(16, 16, 0.06, 0.06)
    room = Room(seed=seed, layout=layout, frequency_hz=2.4e9, distance_m=(0.9, 1.2), static_db=(10, 10))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (96, layout.size))
    amplitudes = np.sqrt([room(row > 0) for row in signs])
    wave = PathFinder(Aperture(layout, 2.4e9)).rank(signs, amplitudes / amplitudes.mean()).waves()[0]
    match = max(abs(wave @ room.weights), abs(wave.conj() @ room.weights))
    assert (match / np.linalg.norm(wave) / np.linalg.norm(room.weights)) ** 2 > 0.5
