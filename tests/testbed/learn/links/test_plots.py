from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from testbed.learn.links.plots import draw_constellation
from testbed.phy.models.standard import STANDARD_BITS, load_model


@pytest.mark.parametrize("scheme", STANDARD_BITS)
def test_the_borders_of_qam_lie_where_its_decisions_change(scheme):
    model, axes = load_model(scheme), Figure().subplots()
    draw_constellation(axes, model)
    _, upright, level, _ = axes.collections
    places = np.linspace(*axes.get_xlim(), 2000)
    for lines, coordinate, direction in (upright, 0, 1), (level, 1, 1j):
        changes = places[1:][np.diff(model.decode(places * direction)) != 0]
        assert [segment[0, coordinate] for segment in lines.get_segments()] == pytest.approx(changes, abs=0.003)


def test_a_longer_code_says_which_use_is_drawn():
    code = SimpleNamespace(bits=1, uses=2, points=np.array([[1, 1j], [-1, -1j]]))
    axes = Figure().subplots()
    draw_constellation(axes, code, use=1)
    assert axes.get_xlabel() == "In-phase, use 2 of 2"
    assert axes.collections[0].get_offsets().tolist() == [[0, 1], [0, -1]]
