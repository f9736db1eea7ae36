"""Elements with more states, and surfaces of several tiles, against closed forms."""

import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import SPEED_OF_LIGHT_M_S, PanelLayout
from firmware_interface.tiles import TilePlace
from sim.air import Air
from sim.settings import IMPAIRMENTS, SimPanel, SimSettings
from sim.surface import Surface
from sim.truth import hidden_truth
from tests.sim.benches import (
    CARRIER_HZ,
    PANEL,
    RATE_HZ,
    amplitude_db,
    best_states,
    open_bench,
    power,
    settings_with,
    tone,
)

IDEAL = {"reflection": "ideal"}
FAR = {"tx": {"position_m": [-60, 20, 200]}, "rx": {"position_m": [150, 30, 260]}}
ALL_BUT_COUPLING = [name for name in IMPAIRMENTS if name != "coupling"]
SIDE_BY_SIDE = [TilePlace((-0.16, 0, 0)), TilePlace((0.16, 0, 0))]
TWO_SMALL = PanelLayout(2, 2, states=4).tiled([TilePlace((0.02, 0, 0)), TilePlace((-0.02, 0, 0))])


def truth_of(layout, *impairments, **tables):
    return hidden_truth(open_bench(settings_with(*impairments, **tables), layout))


def best_db(layout, **tables):
    truth = truth_of(layout, **tables)
    return amplitude_db(truth.channel(best_states(truth)))


@pytest.mark.parametrize("states", [3, 4, 8])
def test_more_states_gain_what_their_phase_steps_allow(states):
    """Phases that err evenly within a step keep sinc(1 / states) of the amplitude: 3.0 dB more for two bits."""
    more_db, one_bit_db = (best_db(PanelLayout(48, 48, states=each), panel=IDEAL, **FAR) for each in (states, 2))
    gain_db = more_db - one_bit_db
    assert gain_db == pytest.approx(amplitude_db(np.sinc(1 / states) / np.sinc(1 / 2)), abs=0.1)


def test_the_default_two_bit_panel_gains_3_db_over_the_default_one_bit_panel():
    assert best_db(PanelLayout(states=4), **FAR) - best_db(PANEL, **FAR) == pytest.approx(3, abs=0.2)


def test_two_tiles_gain_6_db_in_the_far_field():
    assert best_db(PANEL.tiled(SIDE_BY_SIDE), **FAR) - best_db(PANEL, **FAR) == pytest.approx(6.02, abs=0.15)


@pytest.mark.parametrize("far_field", [False, True])
def test_abutting_tiles_are_one_larger_panel(far_field):
    layouts = PANEL.tiled(SIDE_BY_SIDE), PanelLayout(16, 32)
    tiled, whole = (truth_of(layout, *ALL_BUT_COUPLING, panel={"far_field": far_field}) for layout in layouts)
    pattern = layouts[0].random_pattern(np.random.default_rng(0))
    assert tiled.channel(pattern) == pytest.approx(whole.channel(pattern))


def test_a_turned_tile_is_a_turned_panel():
    rotation_deg, pattern = (25, -10, 40), PANEL.random_pattern(np.random.default_rng(0))
    tile = truth_of(PANEL.tiled([TilePlace((0, 0, 0), rotation_deg)]), "scatterers")
    panel = truth_of(PANEL, "scatterers", panel={"rotation_deg": rotation_deg})
    assert tile.channel(pattern) == pytest.approx(panel.channel(pattern))


def test_a_tile_that_faces_away_reflects_nothing():
    responses = truth_of(PANEL.tiled([SIDE_BY_SIDE[0], TilePlace((0.16, 0, 0), (180, 0, 0))])).linear_model()[1]
    assert responses[:, :16].all() and not responses[:, 16:].any()


def test_each_tile_has_its_own_delay_and_may_stand_elsewhere_than_stated():
    ends = {"tx": {"position_m": [0, 0, 4]}, "rx": {"position_m": [0, 0, 4]}}
    layout = PANEL.tiled([TilePlace((0, 0, 0)), TilePlace((2, 0, 0))])
    truth = truth_of(layout, panel={"tile_offsets_m": [[0, 0, 0], [1, 0, 0]]}, **ends)
    assert truth.paths()[0][:2] * SPEED_OF_LIGHT_M_S == pytest.approx([8, 10])
    placed = truth_of(PANEL.tiled([TilePlace((0, 0, 0)), TilePlace((3, 0, 0))]), **ends)
    assert truth.paths()[1] == pytest.approx(placed.paths()[1])


@pytest.mark.parametrize("states", [2, 3, 4, 8])
def test_the_state_model_predicts_any_pattern_of_a_faulty_surface_and_the_radios_agree(states):
    layout = PanelLayout(states=states).tiled([TilePlace((0.2, 0, 0), (-20, 0, 0)), TilePlace((-0.2, 0.1, 0))])
    faults = {"wiring": ["inverted"], "tile_wiring": [["transposed"], []], "swapped_tiles": [[0, 1]]}
    rig = open_bench(
        settings_with(*ALL_BUT_COUPLING, panel=faults | {"stuck_at": [[1, 2, 1]], "dead_columns": [20]}), layout
    )
    truth = hidden_truth(rig)
    static, responses = truth.state_model()
    assert (~responses.any(axis=0)).sum() == 17
    for pattern in layout.random_patterns(np.random.default_rng(0), 3):
        predicted = static + np.take_along_axis(responses, pattern.astype(int)[None], axis=0).sum()
        assert predicted == pytest.approx(truth.channel(pattern))
    rig.panel.set_pattern(best_states(truth))
    rig.tx.transmit(tone())
    assert power(rig.rx.capture(8192).iq) == pytest.approx(0.25 * truth.power_gain(), rel=0.02)


def test_the_linear_model_refuses_more_states():
    with pytest.raises(InputError, match="use state_model"):
        truth_of(PanelLayout(states=4)).linear_model()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [[0, 1, 2, 3], [3, 2, 1, 1]]),
        ({"wiring": ("inverted",)}, [[3, 2, 1, 0], [0, 1, 2, 2]]),
        ({"wiring": ("bits_reversed",)}, [[0, 2, 1, 3], [3, 1, 2, 2]]),
        ({"wiring": ("flipped_left_right",)}, [[1, 0, 3, 2], [2, 3, 1, 1]]),
        ({"tile_wiring": (("flipped_up_down",), ())}, [[0, 1, 1, 1], [3, 2, 2, 3]]),  # the first tile is on the right
        ({"swapped_tiles": ((0, 1),)}, [[2, 3, 0, 1], [1, 1, 3, 2]]),
        ({"stuck": ((0, 1),), "stuck_on": ((0, 0),), "stuck_at": ((1, 3, 2),)}, [[3, 0, 2, 3], [3, 2, 1, 2]]),
    ],
)
def test_faults_of_a_two_bit_surface(keys, expected):
    pattern = TWO_SMALL.check_pattern([[0, 1, 2, 3], [3, 2, 1, 1]])
    assert Surface(SimPanel(**keys), TWO_SMALL, 1).shown(pattern).tolist() == expected


@pytest.mark.parametrize(
    ("keys", "layout", "message"),
    [
        ({"stuck_at": ((0, 0, 4),)}, TWO_SMALL, "names state 4.*states 0 to 3"),
        ({"state_errors": ((0, 0),)}, TWO_SMALL, "each of the 4 states"),
        ({"tile_wiring": ((),)}, TWO_SMALL, "1 entries for 2 tiles"),
        ({"tile_offsets_m": ((0, 0, 0),)}, TWO_SMALL, "1 entries for 2 tiles"),
        ({"swapped_tiles": ((0, 2),)}, TWO_SMALL, "names tile 2"),
        ({"wiring": ("bits_reversed",)}, PANEL, "4 or 8 states, not 2"),
    ],
)
def test_faults_that_do_not_fit_the_surface_are_refused(keys, layout, message):
    with pytest.raises(InputError, match=message):
        Surface(SimPanel(**keys), layout, 1)


def test_what_each_kind_of_panel_reflects():
    def reflections(layout, carrier_hz, **keys):
        return Surface(settings_with("element_scatter", panel=flat | keys).panel, layout, 1, carrier_hz).reflections(
            carrier_hz
        )[:, 0]

    flat = {"element_scatter_db": 0, "element_scatter_deg": 0}
    assert reflections(PANEL, 28e9) == pytest.approx([-0.684, 0.684], abs=0.001)
    assert reflections(PanelLayout(states=4), CARRIER_HZ, **IDEAL) == pytest.approx([-1, -1j, 1, 1j])
    measured = PanelLayout(reflections=((-20, 0), (0, 90)))
    assert reflections(measured, CARRIER_HZ) == pytest.approx([0.1, 1j])
    assert reflections(measured, CARRIER_HZ, state_errors=[[20, 0], [0, 90]]) == pytest.approx([1, -1])


def test_the_states_of_a_nominal_panel_have_errors_that_all_elements_share():
    layout = PanelLayout(64, 64, states=8)
    means = Surface(SimPanel(static_reflection=(0, 0)), layout, 1).reflections(CARRIER_HZ).mean(axis=1)
    assert 3 < np.angle(means / layout.state_reflections(), deg=True).std() < 16


def test_an_element_settles_straight_from_one_state_to_the_next():
    channel = {"element_responses": [[0.01, 0]]}
    settings = settings_with("settling", channel=channel, panel={"settling_s": 1e-3})
    air = Air(settings, PanelLayout(1, 1, states=4), None, CARRIER_HZ, RATE_HZ)
    air.set_tx(0, gain_db=-20, lo_on=True)
    air.set_rx(0, gain_db=37)
    air.set_waveform(0, np.full(16, 0.1))
    air.set_pattern(1, [[3]])
    level = air.render(1 - 1e-3, 12_000)[0] / (0.001 * 10**1.5)
    assert (level[3990], level[4000:8000].mean(), level[8010]) == pytest.approx((-1, (1j - 1) / 2, 1j), abs=0.003)


def test_tiles_are_written_in_the_time_of_one_or_each_by_itself():
    def duration_s(layout):
        rig = open_bench(SimSettings(), layout)
        start_s = rig.clock.now_s()
        rig.panel.set_pattern(layout.plain_reflector())
        return rig.clock.now_s() - start_s

    assert duration_s(PANEL.tiled(SIDE_BY_SIDE)) == duration_s(PANEL)
    air = Air(SimSettings(), TWO_SMALL, None, CARRIER_HZ, RATE_HZ)
    air.set_tile_pattern(1, 0, np.full((2, 2), 3))
    air.set_tile_pattern(2, 1, np.full((2, 2), 1))
    assert [air.elements.at(time_s)[0].after[:4].tolist() for time_s in (1.5, 2.5)] == [[0, 0, 3, 3], [1, 1, 3, 3]]
