from types import SimpleNamespace

import numpy as np
from matplotlib.figure import Figure

from testbed.learn.links.plots import draw_constellation


def test_a_longer_code_says_which_use_is_drawn():
    code = SimpleNamespace(bits=1, uses=2, points=np.array([[1, 1j], [-1, -1j]]))
    axes = Figure().subplots()
    draw_constellation(axes, code, use=1)
    assert axes.get_xlabel() == "In-phase, use 2 of 2"
    assert axes.collections[0].get_offsets().tolist() == [[0, 1], [0, -1]]
