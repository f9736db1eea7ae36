import numpy as np
import pytest
from scipy.special import erfc

from firmware_interface.errors import InputError
from testbed.learn.links.assessment import assess
from testbed.phy.models import LinkModel, load_model, symbol_error_rate
from testbed.phy.models.decoders import nearest_point_decoder
from testbed.phy.statistics import qam_symbol_error_rate


def assert_counted(errors, expected):
    assert abs(errors - expected) < 4 * np.sqrt(expected)


@pytest.mark.parametrize(("name", "esn0_db"), [("bpsk", 0), ("qpsk", 11.8), ("16qam", 12), ("256qam", 29)])
def test_qam_follows_theory(name, esn0_db):
    count = symbol_error_rate(name, esn0_db, 3_000_001, seed=1)
    assert count.trials == 3_000_001
    assert_counted(count.errors, count.trials * qam_symbol_error_rate(esn0_db, count.bits_per_symbol))
    assert count.interval[0] < count.rate < count.interval[1]


def test_bit_errors_follow_theory():
    count = symbol_error_rate("qpsk", -3, 10**6)
    assert count.bit_error_rate == pytest.approx(erfc(np.sqrt(10**-0.3 / 2)) / 2, rel=0.005)
    assert symbol_error_rate("256qam", -50, 10**5).bit_error_rate == pytest.approx(0.5, abs=0.005)


def test_esn0_is_per_use():
    points = load_model("bpsk").points.repeat(3, axis=1)
    count = symbol_error_rate(LinkModel("repeated", points, nearest_point_decoder(points)), 0, 500_000)
    assert_counted(count.errors, count.trials * qam_symbol_error_rate(10 * np.log10(3), 1))


def test_seeds_repeat_and_scatter_as_independent_trials_do():
    assert symbol_error_rate("16qam", 10, 10**4, 5) == symbol_error_rate("16qam", 10, 10**4, 5)
    errors = [symbol_error_rate("qpsk", 8, 100_000, seed).errors for seed in range(100)]
    assert 0.6 < np.var(errors) / np.mean(errors) < 1.5


def test_a_run_stops_on_its_error_count():
    count = symbol_error_rate("qpsk", 10, 1e12, stop_at_errors=300)
    assert 300 <= count.errors < 400


@pytest.mark.parametrize(
    "bad", [{"esn0_db": np.nan}, {"esn0_db": [1, 2]}, {"symbols": 0}, {"symbols": 1e13}, {"symbols": 2.5}, {"seed": -1}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        symbol_error_rate("qpsk", **{"esn0_db": 5} | bad)


def test_the_report_credits_qpsk_with_no_gain_over_itself():
    assessment = assess(load_model("qpsk"))
    assert assessment.needed_esn0_db == pytest.approx(10.35, abs=0.03)
    assert assessment.gain_db == pytest.approx(0, abs=0.03)


def test_the_flat_start_of_a_one_bit_curve_is_no_error_floor():
    assert assess(load_model("bpsk")).needed_esn0_db == pytest.approx(6.79, abs=0.05)
