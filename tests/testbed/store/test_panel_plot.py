import numpy as np
import pytest

from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import TilePlace
from testbed.store.reports.panel_plot import draw_pattern
from testbed.store.reports.style import new_figure


def drawn(layout, pattern):
    axes = new_figure().subplots()
    draw_pattern(axes, pattern, layout)
    return axes.collections


@pytest.mark.parametrize("states", range(2, 9))
def test_each_state_has_a_colour_of_its_own_whatever_else_is_shown(states):
    layout = PanelLayout(1, states, states=states)
    (every,) = drawn(layout, layout.check_pattern([range(states)]))
    (last,) = drawn(layout, layout.check_pattern([[states - 1] * states]))
    colours = every.to_rgba(every.get_array()).reshape(states, 4)
    assert len(np.unique(colours, axis=0)) == states
    assert (last.to_rgba(last.get_array()) == colours[-1]).all()


def test_each_element_is_drawn_where_it_is():
    layout = PanelLayout(3, 4, states=4).tiled([TilePlace((0.2, 0.1, 0), (30, 10, 90)), TilePlace((-0.1, 0, 0))])
    pattern = layout.random_pattern(np.random.default_rng(0))
    positions_m = layout.element_positions_m().reshape(*layout.shape, 3)
    for mesh, block in zip(drawn(layout, pattern), layout.tile_blocks(), strict=True):
        corners_m = mesh.get_coordinates()
        assert np.allclose((corners_m[1:, 1:] + corners_m[:-1, :-1]) / 2, positions_m[block][..., :2])
        assert (mesh.get_array() == pattern[block]).all()
