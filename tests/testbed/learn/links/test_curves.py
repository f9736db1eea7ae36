import numpy as np
import pytest
from scipy.optimize import brentq

from testbed.learn.links.assessment import assess
from testbed.learn.links.curves import crossing_db
from testbed.phy.models import load_model
from testbed.phy.statistics import qam_symbol_error_rate


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("ser", [0.05, 1e-3, 1e-5])
def test_a_crossing_between_whole_decibels_is_that_of_theory(bits, ser):
    exact_db = brentq(lambda esn0_db: qam_symbol_error_rate(esn0_db, bits) - ser, -5, 40)
    grid_db = range(-5, 40)
    assert crossing_db(grid_db, qam_symbol_error_rate(grid_db, bits), ser) == pytest.approx(exact_db, abs=0.01)


def test_a_curve_is_never_extrapolated():
    assert np.isnan([crossing_db([7, 10, 13], [0.02, 0.002, 0], ser) for ser in (0.5, 1e-4)]).all()


def test_qam_gains_nothing_over_itself_and_loses_one_bit_an_error():
    assessment = assess(load_model("16qam"))
    assert assessment.gain_db == pytest.approx(0, abs=0.04)
    assert assessment.bits_per_error == pytest.approx(1, abs=0.01)
