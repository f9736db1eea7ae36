"""Panels that settle slowly or row by row, and people who walk through."""

import numpy as np
import pytest

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import TilePlace
from sim.air import Air
from tests.sim.benches import CARRIER_HZ, PANEL, WAVELENGTH_M, amplitude_db, settings_with

RATE_HZ = 1e6
ENDS = {"tx": {"position_m": [-2, 0, 1], "antenna_gain_dbi": 0}, "rx": {"position_m": [2, 0, 1], "antenna_gain_dbi": 0}}


def carrier_through(layout, *impairments, **tables):
    air = Air(settings_with(*impairments, **tables), layout, None, CARRIER_HZ, RATE_HZ)
    air.set_tx(0.0, lo_on=True, gain_db=-20.0)
    air.set_waveform(0.0, np.full(16, 0.1))
    return air


def level(air, time_s):
    return air.render(time_s, 1)[0][0]


def equal_elements(layout, **panel):
    return carrier_through(layout, "settling", panel=panel, channel={"element_responses": [[1e-3, 0]] * layout.size})


@pytest.mark.parametrize("shape", ["linear", "exponential"])
def test_a_slow_panel_follows_its_curve(shape):
    air = equal_elements(PanelLayout(1, 1), settling_s=5e-3, settling_shape=shape)
    air.set_pattern(1e-3, [[True]])
    share = np.clip((np.arange(7000) / RATE_HZ - 1e-3) / 5e-3, 0, 1)
    progress = share if shape == "linear" else (1 - np.exp(-5 * share)) / (1 - np.exp(-5))
    iq = air.render(0.0, 7000)[0]
    assert (1 - iq / iq[0]) / 2 == pytest.approx(progress, abs=0.04)


def test_a_move_that_is_cut_short_turns_back_from_where_it_was():
    air = equal_elements(PanelLayout(1, 1), settling_s=4e-3)
    air.set_pattern(1e-3, [[True]])
    air.set_pattern(2e-3, [[False]])
    progress = [(1 - level(air, time_s) / level(air, 0)) / 2 for time_s in (1.99e-3, 2.01e-3, 4e-3, 6.01e-3)]
    assert progress == pytest.approx([0.25, 0.25, 0.125, 0], abs=0.02)


def test_the_rows_of_each_tile_switch_one_after_the_other():
    layout = PanelLayout(4, 2).tiled([TilePlace((0, 0.026, 0)), TilePlace((0, -0.026, 0))])
    air = equal_elements(layout, row_delay_s=1e-3)
    air.set_pattern(1e-3, np.ones(layout.shape, bool))
    progress = [(1 - level(air, (step + 0.5) * 1e-3) / level(air, 0)) / 2 for step in range(6)]
    assert progress == pytest.approx([0, 0.25, 0.5, 0.75, 1, 1], abs=1e-4)
    assert air.settling.duration_s == pytest.approx(3.1e-3)


def test_the_edge_of_a_large_screen_halves_the_field_as_a_knife_edge_does():
    screen = {
        "at_s": 0,
        "through_m": [0, 0, 6],
        "crosses": "direct",
        "width_m": 10,
        "height_m": 10,
        "cross_section_m2": 0,
    }
    room = {"people": [screen], "walls_m": [[-9, 9], [-5, 5], [-9, 19]], "wall_loss_db": 400, "floor_loss_db": 400}
    shaded, clear = (carrier_through(None, "direct_path", "walls", *on, room=room, **ENDS) for on in (["people"], []))
    assert level(shaded, 0) / level(clear, 0) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("crosses", "layout", "path"), [("direct", None, ["direct_path"]), ("rx", PANEL, [])])
def test_a_person_shades_a_path_while_crossing_it(crosses, layout, path):
    room = {"people": [{"at_s": 5, "crosses": crosses, "cross_section_m2": 0}]}
    shaded, clear = (carrier_through(layout, *path, *on, room=room, **ENDS) for on in (["people"], []))
    losses_db = -amplitude_db([level(shaded, time_s) / level(clear, time_s) for time_s in (0, 4, 5, 6, 60)])
    assert 5 < losses_db[2] < 20
    assert np.abs(np.delete(losses_db, 2)).max() < 1


def test_a_persons_echo_follows_the_radar_equation_and_has_their_doppler_shift():
    ends = {name: {"position_m": [0, -0.325, 1], "antenna_gain_dbi": 0} for name in ENDS}
    person = {"at_s": 2, "through_m": [0, 0, 6], "heading_deg": 180, "speed_m_per_s": 1.5}
    air = carrier_through(None, "people", room={"people": [person]}, **ends)
    iq = air.render(1.975, 50_000)[0].astype(complex)
    doppler_hz = np.polyfit(np.arange(iq.size) / RATE_HZ, np.unwrap(np.angle(iq)), 1)[0] / (2 * np.pi)
    assert doppler_hz == pytest.approx(2 * 1.5 / WAVELENGTH_M, rel=0.005)
    echo = air.scene.routes(CARRIER_HZ, 2.0).past_gains[-1]
    assert abs(echo) ** 2 == pytest.approx(WAVELENGTH_M**2 * 0.5 / ((4 * np.pi) ** 3 * 5**4), rel=0.005)
    assert level(air, 10) == level(air, 20) != level(air, 0)


def test_a_person_must_cross_a_path_that_is_there():
    with pytest.raises(InputError, match="crosses = 'eve' names no antenna"):
        carrier_through(PANEL, "people", room={"people": [{"at_s": 1, "crosses": "eve"}]})
