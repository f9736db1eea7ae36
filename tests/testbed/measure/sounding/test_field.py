"""The field at the panel, against plane waves whose angles, delays and powers are known."""

import numpy as np
import pytest

import testbed
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import TilePlace
from testbed.measure.sounding.aperture import FedAperture
from testbed.measure.sounding.features import angle_names, is_angle_feature, is_path_loss, sounded_bandwidth_hz
from testbed.measure.sounding.field import Field
from testbed.measure.sounding.field_meter import measure_field
from testbed.rig import RigSettings

FEED_M = (0.0, -0.15, 0.4)
APERTURE = FedAperture(PanelLayout(), 5.53e9, FEED_M, 10e6)


def towards(azimuth_deg, elevation_deg):
    azimuth, elevation = np.radians([azimuth_deg, elevation_deg])
    return np.array([np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)])


def field_of(waves, aperture=APERTURE, noise_db=-50):
    """Each wave is (azimuth, elevation, delay in ns, power in dB)."""
    offsets_hz = np.arange(aperture.tones) * aperture.bandwidth_hz / aperture.tones
    readings = sum(
        aperture.readings_of(towards(*angles)[None]) * 10 ** (db / 20) * np.exp(-2e-9j * np.pi * offsets_hz * delay_ns)
        for *angles, delay_ns, db in waves
    )
    error = np.mean(np.abs(readings) ** 2) * 10 ** (noise_db / 10)
    noise = np.random.default_rng(0).standard_normal((*readings.shape, 2)) @ [1, 1j] * np.sqrt(error / 2)
    return Field(aperture, readings + noise, error)


@pytest.mark.parametrize("seed", range(4))
def test_a_lone_wave_has_its_direction_and_loss_and_no_spread(seed):
    azimuth_deg, elevation_deg, delay_ns = np.random.default_rng(seed).uniform([-50, -25, 0], [50, 25, 3000])
    field = field_of([(azimuth_deg, elevation_deg, delay_ns, -90)])
    features, arriving = field.features(), field.arriving_power()
    assert features["panel_pl10_db"] == pytest.approx(90, abs=0.3)
    assert max(features["asa10_deg"], features["esa10_deg"]) < 1 and features["peak10_db"] > 25
    strongest = arriving.azimuth_deg[0], arriving.elevation_deg[0], arriving.delay_ns[0]
    assert strongest == pytest.approx((azimuth_deg, elevation_deg, 0), abs=0.4)


def test_two_waves_have_the_spreads_and_the_map_of_theory():
    field, shares = field_of([(-20, 0, 0, 0), (30, 20, 800, -6)]), np.array([0.8, 0.2])
    features, arriving = field.features(), field.arriving_power()
    spreads = features["asa10_deg"], features["esa10_deg"], features["panel_ds10_ns"]
    assert spreads == pytest.approx(np.sqrt(shares.prod()) * np.array([50, 20, 800]), rel=0.15)
    echo = np.flatnonzero(arriving.delay_ns > 400)[0]
    found = arriving.azimuth_deg[echo], arriving.elevation_deg[echo], arriving.delay_ns[echo], arriving.power_db[echo]
    assert found == pytest.approx((30, 20, 800, -6), abs=0.5)


def test_an_echo_from_the_ceiling_is_found_where_the_patterns_hardly_look():
    features = field_of([(10, 0, 0, 0), (10, 45, 10, -6)]).features()
    assert features["steep10_db"] == pytest.approx(10 * np.log10(0.2), abs=2)


def test_noise_does_not_pass_for_echoes():
    quiet, noisy = (field_of([(5, 5, 0, 0), (40, 0, 500, -15)], noise_db=db).features() for db in (-50, -15))
    for name in ("panel_pl10_db", "late10_db", "second10_db"):
        assert noisy[name] == pytest.approx(quiet[name], abs=1.2)


def test_names_carry_the_bandwidth():
    names = angle_names(2.5e6).values()
    assert all(is_angle_feature(name) and sounded_bandwidth_hz(name) == 2.5e6 for name in names)
    assert list(filter(is_path_loss, names)) == ["panel_pl2p5_db"] and not is_angle_feature("ds2p5_ns")


TILES = [{"position_m": [-0.08, 0, 0]}, {"position_m": [0.08, 0, 0.01], "rotation_deg": [-10, 0, 0]}]
PANELS = {
    "coupled": {},
    "2 bits": {"states": 4},
    "3 states": {"states": 3, "rows": 9, "columns": 7},
    "one row": {"rows": 1},
    "tiles": {"rows": 8, "columns": 8, "tiles": TILES},
}
ONE_SOURCE = {
    "level_reference_db": 33,
    "tx_gain_db": -10,
    "bench": {"tx_m": [0, 0, 1], "rx_m": FEED_M},
    "sim.room.scatterers": 0,
    "sim.room.obstruction_db": 0,
}


@pytest.mark.parametrize("panel", PANELS.values(), ids=PANELS)
def test_radios_find_a_source_and_its_free_space_loss_and_put_the_panel_back(panel):
    elevation_deg = 0 if panel.get("rows") == 1 else 10
    keys = {"panel": {"device": "sim", **panel}, "sim.tx.position_m": (10 * towards(25, elevation_deg)).tolist()}
    with testbed.open_rig(RigSettings().with_keys(ONE_SOURCE | keys)) as rig:
        rig.panel.set_pattern(shown := rig.panel.layout.random_pattern(np.random.default_rng(0)))
        field = measure_field(rig, 2e6, -10)
        assert np.array_equal(rig.panel.read_pattern(), shown)
    arriving = field.arriving_power()
    assert (arriving.azimuth_deg[0], arriving.elevation_deg[0]) == pytest.approx((25, elevation_deg), abs=1.5)
    assert field.features()["panel_pl2_db"] == pytest.approx(20 * np.log10(4 * np.pi * 10 / 0.0542), abs=2)


def test_a_panel_that_the_source_does_not_light_is_refused():
    behind = RigSettings().with_keys(ONE_SOURCE | {"sim.tx.position_m": [1, 0, -5]})
    with testbed.open_rig(behind) as rig, pytest.raises(MeasurementError, match="panel"):
        measure_field(rig, 2e6, -10)


@pytest.mark.parametrize(
    ("layout", "feed_m", "message"),
    [
        (PanelLayout(2, 2), FEED_M, "8 to 1024 elements"),
        (PanelLayout().tiled([TilePlace((-5, 0, 0)), TilePlace((5, 0, 0))]), FEED_M, "too many beams"),
        (PanelLayout(), (0, 0, -1), "behind the panel"),
    ],
)
def test_what_cannot_measure_angles_is_refused(layout, feed_m, message):
    with pytest.raises(InputError, match=message):
        FedAperture(layout, 5.53e9, feed_m, 10e6)
