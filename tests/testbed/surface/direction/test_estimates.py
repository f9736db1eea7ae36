"""The estimator, on true channels with the meter's errors added."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import testbed
from testbed.surface.direction.echoes import map_paths
from testbed.surface.direction.location import location_from
from testbed.surface.direction.probes import take_readings
from testbed.surface.direction.readings import ChannelSet
from testbed.surface.direction.strongest_path import find_peaks
from testbed.surface.direction.uncertainty import cramer_rao_deg
from testbed.surface.direction.wavefronts import Wavefronts, angles_deg, place_of, separation_deg
from tests.testbed.surface.direction.trials import OFFSETS_HZ, holds, modelled_readings, summary, trial

TX_M = (-1.0, 0.0, 1.7)
WAVES = Wavefronts(testbed.PanelLayout(), 5.53e9, TX_M)
NOTHING = ChannelSet.empty(WAVES.layout, OFFSETS_HZ)


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def readings_in(rx_m, keys=(), rig="sim", **options):
    with testbed.open_rig(testbed.load_rig(rig).with_keys({"sim.rx.position_m": rx_m, **dict(keys)})) as opened:
        return modelled_readings(opened, **options)


def error_deg(found, rx_m):
    return separation_deg(found.direction, place_of(rx_m))


def linear_panel(weights, noise=1e-4, seed=0):
    """`weights` is (elements,), or (elements, tones)."""
    rng = np.random.default_rng(seed)

    def measure(patterns):
        signs = (2.0 * patterns.reshape(len(patterns), -1) - 1) / np.sqrt(len(weights))
        gains = 0.7 + signs @ weights.reshape(len(weights), -1) * np.ones(len(OFFSETS_HZ))
        errors = rng.normal(0, np.sqrt(noise / 2), (len(patterns), 1, 2)) @ [1, 1j]
        return gains + errors, np.full(len(patterns), noise)

    return measure


def test_drawn_rooms_meet_the_target_and_their_intervals():
    rows = [trial(name, seed, tape_m=0.005) | {"room": "all"} for name in ("sim", "office", "hall") for seed in (1, 2)]
    figures = summary(rows).loc["all"]
    assert figures["refused"] == 0 and figures["error_deg"] < 0.5 and figures["90%"] < 1.5
    assert figures.filter(like="in_").mean() > 0.85 and figures["cone_deg"] < 1.5


@pytest.mark.parametrize("right", [0.2, 0.8])
def test_a_direction_is_told_from_its_mirror_beam(right):
    """These two are equally far from the specular direction, so a 1-bit panel gives both the same powers."""
    rx_m = [2.5 * right, 0.0, 2.5 * np.sqrt(1 - right**2)]
    assert separation_deg(find_peaks(*readings_in(rx_m))[0].place, place_of(rx_m)) < 0.6


def test_the_fit_reaches_the_cramer_rao_bound_where_its_assumptions_hold():
    place = place_of([1.0, 0.5, 2.0])
    patterns = WAVES.layout.random_patterns(np.random.default_rng(0), 32)
    errors_deg = []
    for seed in range(25):
        readings = NOTHING.extended(patterns, *linear_panel(WAVES.at(place)[0], 0.01, seed)(patterns))
        peak = find_peaks(readings, WAVES)[0]
        errors_deg.append(separation_deg(peak.place, place))
    assert 0.8 < np.sqrt(np.mean(np.square(errors_deg))) / cramer_rao_deg(peak, readings, WAVES) < 1.4


def test_a_floors_echo_within_the_beam_does_not_pull_the_fit_aside():
    rx_m = [1.3, -0.8, 4.7]
    readings, waves = readings_in(rx_m, rig="office")
    found = location_from(readings, waves, 0.0)
    assert (
        error_deg(found, rx_m)
        < min(found.cone_deg, 1.5)
        < separation_deg(find_peaks(readings, waves)[0].place, place_of(rx_m))
    )


def test_the_tapes_error_widens_the_interval_by_what_it_moves():
    rx_m = [0.2, 0.0, 2.0]
    readings, waves = readings_in(rx_m, {"sim.tx.position_m": [-1.0, 0.06, 1.7]})
    found = location_from(readings, waves, 0.04)
    assert found.elevation_deg == pytest.approx(np.degrees(0.06 / np.linalg.norm(TX_M)), abs=0.4)
    assert found.readings_cone_deg < error_deg(found, rx_m) < found.cone_deg
    half_width_deg = np.degrees(1.96 * 0.04 / np.linalg.norm(TX_M))
    assert np.ptp(found.elevation_interval_deg) / 2 == pytest.approx(half_width_deg, rel=0.1)


def test_a_near_range_is_given_and_a_far_one_is_only_bounded():
    near = location_from(*readings_in([0.3, 0.1, 0.95], {"sim.panel.dead_columns": [3]}), 0.01)
    assert holds(near.range_interval_m, 1.0) and np.ptp(near.range_interval_m) < 0.5
    assert np.linalg.norm(near.position_m - [0.3, 0.1, 0.95]) < np.ptp(near.range_interval_m) / 2
    far = location_from(*readings_in([20.0, 0.0, 200.0], {"sim.room.scatterers": 0}), 0.01)
    assert far.range_m is far.position_m is far.range_interval_m[1] is None
    assert 4 < far.range_interval_m[0] < 200 and "beyond" in far.summary()


SURFACES = {
    "four states": {"panel.states": 4},
    "eight by six": {"panel.rows": 8, "panel.columns": 6},
    "tiles with a gap, one misplaced": {
        "panel.rows": 8,
        "panel.columns": 8,
        "panel.tiles": [{"position_m": [-0.11, 0, 0]}, {"position_m": [0.11, 0, 0.01], "rotation_deg": [-15, 0, 0]}],
        "sim.panel.tile_offsets_m": [[0, 0, 0], [0, 0, 0.001]],
    },
}


@pytest.mark.parametrize("surface", SURFACES)
def test_other_surfaces(surface):
    rx_m = [-0.3, 0.4, 2.0]
    found = location_from(*readings_in(rx_m, SURFACES[surface]), 0.0)
    assert error_deg(found, rx_m) < found.cone_deg < 2.5


def test_grating_lobes_are_named_until_the_search_is_narrowed():
    rx_m, coarse = [3.0, 0.0, 8.0], {"panel.pitch_x_m": 0.06, "panel.columns": 6, "sim.room.scatterers": 0}
    with pytest.raises(testbed.MeasurementError, match=r"more than one direction.*1\.11 wavelengths.*within_deg"):
        location_from(*readings_in(rx_m, coarse), 0.01)
    assert error_deg(location_from(*readings_in(rx_m, coarse, within_deg=25), 0.01), rx_m) < 0.5


@pytest.mark.parametrize(("side", "budget"), [(16, 16), (16, 32), (4, 32)])
def test_elements_without_a_common_wavefront_give_no_direction(side, budget):
    waves = Wavefronts(testbed.PanelLayout(side, side), 5.53e9, TX_M)
    weights = np.random.default_rng(budget).normal(size=(side**2, 2)) @ [1, 1j]
    readings = take_readings(linear_panel(weights), ChannelSet.empty(waves.layout, OFFSETS_HZ), waves, budget, 0)
    with pytest.raises(testbed.MeasurementError, match="no single path"):
        location_from(readings, waves, 0.01)


@pytest.mark.parametrize("seed", [0, 7])
def test_two_equal_paths_are_refused_or_else_named_in_the_summary(seed):
    weights = WAVES.at([[0.3, 0.0, 0.4], [-0.4, 0.2, 0.3]]).sum(axis=0)
    readings = take_readings(linear_panel(weights, seed=seed), NOTHING, WAVES, 32, seed)
    try:
        said = location_from(readings, WAVES, 0.01).summary()
    except testbed.MeasurementError as refusal:
        said = str(refusal)
    assert "about as strong" in said or "no single path" in said


def test_a_transmitter_stated_much_too_near_is_named():
    readings, waves = readings_in([0.5, 0.0, 4.0], {"bench.tx_m": [-0.3, 0.0, 0.51], "sim.tx.position_m": list(TX_M)})
    with pytest.raises(testbed.MeasurementError, match=r"flatter than.*bench\.tx_m"):
        location_from(readings, waves, 0.01)


def test_the_map_finds_an_echo_by_angle_and_delay_and_invents_none():
    main, echo = np.array([0.1, 0.0, 0.5]), np.array([-0.5, 0.25, 0.5])
    late = 10 ** (-12 / 20) * np.exp(-2j * np.pi * OFFSETS_HZ * 150e-9)
    weights = WAVES.at(main).T + WAVES.at(echo).T * late
    _, found = map_paths(take_readings(linear_panel(weights), NOTHING, WAVES, 32, 0), WAVES, main).paths
    assert (found.azimuth_deg, found.elevation_deg) == pytest.approx(angles_deg(echo), abs=2)
    assert found.delay_s == pytest.approx(150e-9, abs=13e-9) and found.level_db == pytest.approx(-12, abs=1)
