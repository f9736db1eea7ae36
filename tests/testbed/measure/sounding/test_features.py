import numpy as np
import pytest

from firmware_interface.errors import InputError
from testbed.learn.scenario.generate import generate_scenarios
from testbed.measure.sounding import features
from testbed.measure.sounding.tones import frequency_response, sounded_features


def test_two_paths_have_the_textbook_spread_and_k_factor():
    powers = np.array([0.9, 0.1])
    assert features.delay_spread(np.array([40.0, 140.0]), powers) == pytest.approx(30)
    assert features.k_factor_db(powers) == pytest.approx(10 * np.log10(9))


@pytest.mark.parametrize("centre_deg", [0, 90, 175, -180])
def test_angular_spread_does_not_depend_on_where_the_circle_is_cut(centre_deg):
    angles_deg = (centre_deg + np.array([-10.0, 10.0]) + 180) % 360 - 180
    assert features.angular_spread_deg(angles_deg, np.ones(2)) == pytest.approx(10)


def test_a_response_ignores_taps_25_db_down_in_its_spread_only():
    response = np.zeros(100, complex)
    response[[10, 20, 90]] = 3, 1j, 0.1
    spread_ns, loss_db, k_factor_db = features.response_features(response, 2.0)
    assert (spread_ns, loss_db, k_factor_db) == pytest.approx((6, -10 * np.log10(10.01), 10 * np.log10(9 / 1.01)))


@pytest.mark.parametrize("delay_s", [0, 13e-9, 25e-9, 6.4e-6, 12.79e-6])
def test_sounded_features_do_not_depend_on_timing(delay_s):
    tones = frequency_response(delay_s + np.array([0, 1e-6]), np.array([3e-5, 1e-5j]), 20e6)
    assert sounded_features(tones, 20e6) == pytest.approx(
        {"ds20_ns": np.hypot(300, 50 / np.sqrt(3)), "pl20_db": 90, "kf20_db": 10 * np.log10(0.9 / 0.101)}, rel=2e-3
    )


@pytest.mark.parametrize("bandwidth_hz", [20e6, 2.5e6, 0.4e6])
def test_names_carry_the_bandwidth(bandwidth_hz):
    assert {features.sounded_bandwidth_hz(name) for name in features.sounded_names(bandwidth_hz)} == {bandwidth_hz}


def test_generated_medians_match_sionna():
    """Medians of 500 links a class from Sionna 2.2.0, whose own sampling error is up to 7%."""
    sionna = {
        "rma_los": (29.7, 91.7, 8.4, 3.4, 1.6, 28.1, 7.2),
        "rma_nlos": (32.7, 106.8, -4.7, 4.7, 1.8, 33.5, 9.8),
        "uma_los": (70.9, 92.0, 9.6, 9.7, 1.5, 37.3, 8.6),
        "uma_nlos": (263.5, 118.3, -5.7, 17.7, 2.4, 72.9, 13.4),
    }
    table = generate_scenarios(6000)
    for label, medians in sionna.items():
        assert np.sum(table["label"] == label) == 1500
        for name, median in zip(features.PATH_FEATURES, medians, strict=True):
            expected = pytest.approx(median, abs=1.2) if name.endswith("_db") else pytest.approx(median, rel=0.18)
            assert np.median(table[name][table["label"] == label]) == expected, (label, name)


@pytest.mark.parametrize(
    "options",
    [{"links": 0}, {"links": 10**9}, {"distance_m": (300, 200)}, {"distance_m": (5, 50)}, {"bandwidth_hz": 20}],
)
def test_the_generator_refuses_what_it_does_not_cover(options):
    with pytest.raises(InputError):
        generate_scenarios(**options)
