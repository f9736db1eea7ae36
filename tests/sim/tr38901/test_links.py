import numpy as np
import pytest

from firmware_interface.errors import InputError
from sim.tr38901 import SCENARIOS, draw_links, draw_taps
from sim.tr38901.path_loss import mean_path_loss_db


@pytest.mark.parametrize(
    ("scenario", "loss_db", "shadowing_db"),
    [("rma_los", 90.15, 4), ("rma_nlos", 103.65, 8), ("uma_los", 89.57, 4), ("uma_nlos", 114.46, 6)],
)
def test_path_loss_and_power_at_200_m(scenario, loss_db, shadowing_db):
    links = draw_links(scenario, 3.5e9, 2000, np.random.default_rng(0), 200)
    assert mean_path_loss_db(SCENARIOS[scenario], 3.5e9, np.array(200.0)) == pytest.approx(loss_db, abs=0.01)
    assert links.path_loss_db.mean() == pytest.approx(loss_db, abs=0.5)
    assert links.path_loss_db.std() == pytest.approx(shadowing_db, rel=0.05)
    assert np.sum(abs(links.gains) ** 2, axis=1).mean() == pytest.approx(1, abs=0.04)
    assert links.ray_powers.sum(axis=1) == pytest.approx(1, abs=0.02)


def test_urban_loss_steepens_at_the_breakpoint_without_a_jump():
    distances_m = np.geomspace(35, 500, 400)
    loss_db = mean_path_loss_db(SCENARIOS["uma_los"], 1e9, distances_m)
    slopes = np.diff(loss_db) / np.diff(np.log10(np.hypot(distances_m, 23.5)))
    assert slopes[distances_m[1:] < 160] == pytest.approx(22)
    assert slopes[distances_m[:-1] > 161] == pytest.approx(40)
    assert slopes.max() < 40.001


@pytest.mark.parametrize(("scenario", "k_db"), [("rma_los", 7), ("uma_los", 9)])
def test_the_direct_ray_has_the_rician_share_and_points_at_the_other_end(scenario, k_db):
    links = draw_links(scenario, 3.5e9, 2000, np.random.default_rng(1), 100)
    direct = links.ray_powers[:, -1]
    assert np.mean(10 * np.log10(direct / (1 - direct))) == pytest.approx(k_db, abs=0.3)
    tilt_deg = np.degrees(np.arctan((SCENARIOS[scenario].mast_height_m - 1.5) / 100))
    assert links.ray_angles_deg["ZOD"][:, -1] == pytest.approx(90 + tilt_deg)
    assert links.ray_angles_deg["ZOA"][:, -1] == pytest.approx(90 - tilt_deg)
    assert all(
        0 <= links.ray_angles_deg[name].min() <= links.ray_angles_deg[name].max() <= 180 for name in ("ZOA", "ZOD")
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_taps_rise_from_zero_carry_the_loss_and_follow_the_seed(scenario):
    delays_s, gains = draw_taps(scenario, 5.5e9, None, np.random.default_rng(2))
    assert delays_s[0] == 0 and (np.diff(delays_s) > 0).all() and gains.all()
    link = draw_links(scenario, 5.5e9, 1, np.random.default_rng(2))
    assert np.sum(abs(gains) ** 2) / np.sum(abs(link.gains) ** 2) == pytest.approx(10 ** (-link.path_loss_db[0] / 10))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("umi_los", 3.5e9, 100), "choose from rma_los"),
        (("uma_los", 28e9, 100), "frequency_hz"),
        (("uma_los", 3.5, 100), "frequency_hz"),
        (("uma_los", 3.5e9, 34), "35 to 500"),
        (("uma_los", 3.5e9, 501), "35 to 500"),
        (("uma_los", 3.5e9, np.nan), "35 to 500"),
    ],
)
def test_the_stated_range_is_enforced(arguments, message):
    with pytest.raises(InputError, match=message):
        draw_taps(*arguments, np.random.default_rng(0))
