import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from sim.reflection import measured_reflection
from sim.settings import SimPanel
from sim.surface import Surface
from tests.sim.benches import PANEL, amplitude_db

PATTERN = np.random.default_rng(0).random(PANEL.shape) < 0.5


@pytest.mark.parametrize(
    ("frequency_hz", "off_db", "on_db", "difference_deg"),
    [(5.15e9, -1.8, -4.8, 105), (5.4e9, -3.6, -2.2, 130), (5.53e9, -5.1, -1.8, 179), (5.545e9, -5.2, -1.8, 174),
     (5.6e9, -5.0, -1.9, 150), (5.875e9, -1.9, -3.2, 92)],
)  # fmt: skip
def test_the_reflection_is_the_published_one(frequency_hz, off_db, on_db, difference_deg):
    off, on = measured_reflection(frequency_hz)
    assert amplitude_db([off, on]) == pytest.approx([off_db, on_db], abs=0.06)
    assert abs(np.angle(on / off, deg=True)) == pytest.approx(difference_deg, abs=0.6)


def test_a_shifted_resonance_moves_the_whole_curve():
    shifted, plain = (Surface(SimPanel(resonance_shift_hz=shift_hz), PANEL, 1) for shift_hz in (80e6, 0))
    assert np.array_equal(shifted.reflections(5.61e9), plain.reflections(5.53e9))


def test_elements_scatter_by_the_stated_amounts():
    settings = SimPanel("ideal", static_reflection=(0, 0), element_scatter_db=1, element_scatter_deg=12)
    on = Surface(settings, PanelLayout(64, 64), 1).reflections(5e9)[1]
    assert (amplitude_db(on).std(), np.angle(on, deg=True).std()) == pytest.approx((1, 12), rel=0.05)


@pytest.mark.parametrize(
    ("wiring", "expected"),
    [
        ((), PATTERN),
        (("transposed",), PATTERN.T),
        (("flipped_left_right",), np.fliplr(PATTERN)),
        (("flipped_up_down",), np.flipud(PATTERN)),
        (("reversed",), PATTERN.ravel()[::-1].reshape(PANEL.shape)),
        (("inverted",), ~PATTERN),
        (("transposed", "flipped_up_down"), np.rot90(PATTERN)),
    ],
)
def test_wiring_faults(wiring, expected):
    assert np.array_equal(Surface(SimPanel(wiring=wiring), PANEL, 1).shown(PATTERN), expected)


def test_stuck_cells_are_physical_whatever_the_wiring():
    settings = SimPanel(stuck=((0, 1),), stuck_on=((1, 0),), dead_columns=(2,), wiring=("transposed",))
    surface = Surface(settings, PanelLayout(2, 3), 1)
    assert surface.shown(np.ones((2, 3), bool)).tolist() == [[True, False, False], [True, True, False]]
    assert surface.shown(np.zeros((2, 3), bool)).tolist() == [[False, False, False], [True, False, False]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stuck": ((3, 16),)}, "panel.stuck names row 3, column 16.*columns 0 to 15"),
        ({"dead_columns": (16,)}, "dead_columns.*columns 0 to 15"),
        ({"stuck_on": ((3, 4),), "dead_columns": (4,)}, r"\[3, 4\] is stuck both"),
    ],
)
def test_impossible_cells_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Surface(SimPanel(**keys), PANEL, 1)
