"""The room against closed forms, and against what public measurements of the panel show."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from firmware_interface.layout import SPEED_OF_LIGHT_M_S, BenchGeometry, PanelLayout
from sim.scene import Scene
from sim.settings import SimSettings
from sim.truth import hidden_truth
from tests.sim.benches import CARRIER_HZ, PANEL, WAVELENGTH_M, amplitude_db, best_pattern, open_bench, settings_with

IDEAL = {"reflection": "ideal"}
FAR = IDEAL | {"far_field": True}
LINE = PanelLayout(1, 32, WAVELENGTH_M / 2, WAVELENGTH_M / 2)


def truth_of(tx_m, rx_m, *impairments, layout=PANEL, gain_dbi=0, **tables):
    tx, rx = ({"position_m": np.asarray(at_m, float).tolist(), "antenna_gain_dbi": gain_dbi} for at_m in (tx_m, rx_m))
    return hidden_truth(open_bench(settings_with(*impairments, tx=tx, rx=rx, **tables), layout))


def towards(degrees, distance_m):
    return distance_m * np.array([np.sin(np.radians(degrees)), 0, np.cos(np.radians(degrees))])


def friis(distance_m):
    return WAVELENGTH_M / (4 * np.pi * distance_m) * np.exp(-2j * np.pi * distance_m / WAVELENGTH_M)


@pytest.mark.parametrize("distance_m", [1, 7, 300])
def test_the_direct_path_follows_friis(distance_m):
    # Two antennas that aim at the panel's centre from opposite sides face each other, and do not light the panel.
    ends_m = (-distance_m / 2, 0, 0), (distance_m / 2, 0, 0)
    truth = truth_of(*ends_m, "direct_path", gain_dbi=12, room={"obstruction_db": 7})
    assert truth.channel() == pytest.approx(friis(distance_m) * 10 ** ((12 + 12 - 7) / 20))
    delays_s, gains = truth.paths()
    assert delays_s[np.abs(gains).argmax()] == pytest.approx(distance_m / SPEED_OF_LIGHT_M_S)


def test_a_scatterer_follows_the_radar_equation():
    room = {"scatterer_positions_m": [[0, 0, 4]], "scatterer_cross_section_m2": 2}
    truth = truth_of((-3, 0, 0), (3, 0, 0), "scatterers", room=room)
    assert abs(truth.channel()) ** 2 == pytest.approx(WAVELENGTH_M**2 * 2 / ((4 * np.pi) ** 3 * 5**4))


def test_a_large_plate_is_a_mirror():
    plate = PanelLayout(200, 200, 0.02, 0.02)
    truth = truth_of((-0.3, 0, 0.5), (0.3, 0, 0.5), layout=plate, gain_dbi=10, panel=IDEAL)
    assert truth.channel() == pytest.approx(-10 * friis(np.hypot(0.6, 1)), rel=0.05)


@pytest.mark.parametrize("side", [1, 4, 16, 32])
def test_power_grows_as_the_square_of_the_elements(side):
    truth = truth_of(towards(-30, 200), towards(30, 300), layout=PanelLayout(side, side), panel=IDEAL)
    aperture_m2 = side**2 * PANEL.pitch_x_m * PANEL.pitch_y_m * np.cos(np.radians(30))
    assert abs(truth.channel()) == pytest.approx(aperture_m2 / (4 * np.pi * 200 * 300), rel=0.002)


def test_one_bit_loses_about_3_9_db():
    truth = truth_of((-0.7, 0.3, 1.0), (0.2, 0.5, 1.3), layout=PanelLayout(48, 48), panel=IDEAL)
    continuous = np.abs(truth.linear_model()[1]).sum()
    assert amplitude_db(truth.channel(best_pattern(truth)) / continuous) == pytest.approx(
        amplitude_db(2 / np.pi), abs=0.15
    )


def test_the_papers_set_up_has_its_best_beam_and_an_equal_mirror_lobe():
    panel = FAR | {"insertion_loss_db": 3}
    wanted, mirror = (truth_of((0, 0, 50), towards(angle, 50), layout=LINE, panel=panel) for angle in (-20, 20))
    beams = np.cos(np.pi * np.outer(np.cos(np.radians(np.linspace(100, 160, 32))), np.arange(32))) > 0
    continuous = 32 * (WAVELENGTH_M / 2) ** 2 * np.sqrt(np.cos(np.radians(20))) / (4 * np.pi * 50**2)
    levels_db = amplitude_db([wanted.channel(beam[None]) / continuous for beam in beams])
    assert np.argsort(-levels_db)[:3].tolist() == [5, 6, 4]
    assert levels_db[[5, 6, 4]] + 3 == pytest.approx([-3.78, -6.60, -10.50], abs=0.01)
    assert abs(mirror.channel(beams[5][None])) == pytest.approx(abs(wanted.channel(beams[5][None])))


@pytest.mark.parametrize(("period", "lobe_deg"), [(8, 9.8), (4, 19.9), (2, 42.9)])
def test_stripes_give_lobes_on_a_turntable(period, lobe_deg):
    stripes = np.tile(np.arange(16) % period < period / 2, (16, 1))

    def level_db(yaw_deg, panel):
        truth = truth_of((0, 0, 20), (0, 0, 20), panel=panel | {"rotation_deg": [float(yaw_deg), 0, 0]})
        return amplitude_db(truth.channel(stripes))

    # Two periods of the widest stripes make a broad lobe, which its mirror pulls in by some tenths of a degree.
    yaws_deg = lobe_deg + np.arange(-3, 3.1, 0.25)
    assert yaws_deg[np.argmax([level_db(yaw, IDEAL) for yaw in yaws_deg])] == pytest.approx(lobe_deg, abs=0.8)
    assert level_db(-lobe_deg, {}) == pytest.approx(level_db(lobe_deg, {}), abs=2.5)


def test_the_static_reflection_keeps_a_chessboard_from_removing_the_specular_peak():
    chessboard = np.indices(PANEL.shape).sum(axis=0) % 2 == 1

    def drop_db(*impairments):
        truth = truth_of(towards(-5, 2), towards(5, 2), *impairments)
        return amplitude_db(truth.channel() / truth.channel(chessboard))

    assert drop_db() > 12
    assert 0.6 < drop_db("static_reflection") < 3.7


def test_a_far_field_pattern_loses_more_the_nearer_the_antennas_are():
    def loss_db(distance_m):
        ends_m = towards(-10, distance_m), towards(25, distance_m)
        near, far = truth_of(*ends_m, panel=IDEAL), truth_of(*ends_m, panel=FAR)
        return amplitude_db(near.channel(best_pattern(near)) / near.channel(best_pattern(far)))

    assert loss_db(30) < 0.1
    assert 0.4 < loss_db(2) < 1.5
    assert 2.5 < loss_db(1) < 5.5


@pytest.mark.parametrize("seed", range(4))
def test_rotating_the_whole_scene_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    points_m, pattern = rng.uniform([-2, -1, 0.5], [2, 1, 3], (6, 3)), rng.random(PANEL.shape) < 0.5

    def paths(yaw, pitch, roll):
        turn = Rotation.from_rotvec([0, yaw, 0], degrees=True) * Rotation.from_rotvec([pitch, 0, 0], degrees=True)
        tx_m, rx_m, *others_m = (turn * Rotation.from_rotvec([0, 0, roll], degrees=True)).apply(points_m).tolist()
        tables = {"room": {"scatterer_positions_m": others_m}, "panel": {"rotation_deg": [yaw, pitch, roll]}}
        faults = "scatterers", "direct_path", "static_reflection", "element_scatter"
        return truth_of(tx_m, rx_m, *faults, gain_dbi=10, **tables).paths(pattern)

    np.testing.assert_allclose(paths(*rng.uniform(-180, 180, 3).tolist()), paths(0, 0, 0), rtol=1e-8)


def test_a_quarter_turn_is_the_same_panel_with_rows_for_columns():
    pattern = np.random.default_rng(0).random((3, 5)) < 0.5
    upright = truth_of((-1, 0.4, 1), (0.5, -0.2, 2), layout=PanelLayout(3, 5, 0.02, 0.013))
    turned = truth_of((-0.4, -1, 1), (0.2, 0.5, 2), layout=PanelLayout(5, 3, 0.013, 0.02))
    assert turned.channel(np.rot90(pattern)) == pytest.approx(upright.channel(pattern))


def test_swapping_the_antennas_changes_nothing():
    ends_m, pattern = [(-1, 0.4, 1), (0.5, -0.2, 2)], np.random.default_rng(0).random(PANEL.shape) < 0.5
    there, back = (truth_of(*ends, "scatterers", "direct_path", gain_dbi=8) for ends in (ends_m, ends_m[::-1]))
    assert there.channel(pattern, 3e6) == pytest.approx(back.channel(pattern, 3e6))


def test_an_offset_in_the_band_sees_nearly_what_retuning_sees():
    devices = open_bench(SimSettings(), rate_hz=20e6)
    truth = hidden_truth(devices)
    before = truth.channel(offset_hz=8e6)
    assert abs(np.angle(before / truth.channel())) > 0.5
    devices.tx.set_frequency(CARRIER_HZ + 8e6)
    assert truth.channel() == pytest.approx(before, rel=0.1)


def test_positions_come_from_the_sim_table_then_the_bench_then_the_fallback():
    def first_delay_m(bench, **tables):
        routes = Scene(settings_with(**tables), PANEL, bench, CARRIER_HZ).routes(CARRIER_HZ)
        return routes.panel.delays_s[0, 0] * SPEED_OF_LIGHT_M_S

    bench = BenchGeometry((0, 0, 1), (0, 3, 4))
    assert first_delay_m(None) == pytest.approx(np.hypot(1, 1.7) + np.hypot(0.2, 2))
    assert first_delay_m(bench) == pytest.approx(6)
    assert first_delay_m(bench, tx={"position_m": [0, 0, 2]}) == pytest.approx(7)
