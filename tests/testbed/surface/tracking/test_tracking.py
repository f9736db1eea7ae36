"""`track_pattern` on simulated walks, and with readings that go wrong."""

import numpy as np
import pytest

import testbed
from testbed.surface.tracking.beam import Moves
from tests.sim.benches import CARRIER_HZ, WAVELENGTH_M
from tests.testbed.surface.tracking.walks import mean_losses_db, scored_walk

SMALL = testbed.PanelLayout(6, 6)
TILES = [{"position_m": [right_m, 0, 0]} for right_m in (-0.08, 0.08)]
OPENING = 56


def crossing(**keys):
    """The receiver stands for the opening, and then passes two beams' widths within 130 readings."""
    walk = {"position_m": [-0.2, 0, 2], "waypoints_m": [[-3, 0, 2]], "walk_start_s": OPENING * 0.009, "turn_s": 0.3}
    return testbed.load_rig("sim").with_keys({"sim.rx": walk, "sim.room.scatterers": 3, "panel.rows": 8} | keys)


@pytest.mark.parametrize(
    "keys", [{}, {"panel.states": 4}, {"panel.columns": 8, "panel.tiles": TILES}], ids=["coupled", "2 bits", "tiles"]
)
def test_the_beam_stays_on_a_walker_whom_a_held_pattern_loses(keys):
    track, losses_db = scored_walk(crossing(**keys), 190, opening_readings=OPENING)
    tracked_db, held_db = mean_losses_db(losses_db, first=110)
    assert tracked_db < 2.5 and held_db > 8
    assert len(track.readings) == 190 and track.losses == 0


def plane_wave(layout, right):
    return np.exp(2j * np.pi * layout.element_positions_m()[:, 0] * right / WAVELENGTH_M)


def followed(direction_at, readings, seed, spoil=lambda index, power: power, **options):
    """Each reading's share of the best power, for a far receiver whose direction cosine is given by the reading."""
    layout, rng, shares = testbed.PanelLayout(6, 16), np.random.default_rng(seed), []

    def measure(pattern):
        field = plane_wave(layout, direction_at(len(shares))) @ (2.0 * pattern.ravel() - 1) + 8
        shares.append(abs(field / (layout.size * 2 / np.pi + 8)) ** 2)
        return spoil(len(shares) - 1, abs(field + complex(*rng.normal(0, 0.5, 2))) ** 2)

    options |= {"readings": readings, "seed": seed, "opening_readings": OPENING}
    return testbed.track_pattern(measure, layout, CARRIER_HZ, **options), np.array(shares)


@pytest.mark.parametrize("seed", range(2))
def test_a_receiver_that_comes_out_elsewhere_from_behind_a_body_is_found_again(seed):
    def shaded(index, power):
        return power / 300 if 80 <= index < 120 else power

    track, shares = followed(lambda index: 0.3 if index < 100 else 0.65, 260, seed, shaded)
    assert track.losses >= 1 and track.readings[-1].stage == "following"
    assert shares[-40:].mean() > 0.6


def test_failed_readings_and_bursts_of_interference_do_not_lose_the_receiver():
    def spoil(index, power):
        return {0: np.nan, 5: 4 * power}.get(index % 11, power) if index > OPENING else power

    track, shares = followed(lambda index: 0.3 + 0.002 * max(index - OPENING, 0), 200, 0, spoil)
    assert track.losses == 0 and shares[OPENING:].mean() > 0.7
    assert np.isnan(track.powers).sum() == 13


def test_the_unit_and_the_scale_of_the_readings_change_no_pattern():
    plain, _ = followed(lambda index: 0.3, 70, 1)
    in_dbm, _ = followed(lambda index: 0.3, 70, 1, lambda index, power: 10 * np.log10(power) - 120, unit="dbm")
    assert np.array_equal(plain.pattern, in_dbm.pattern)


def test_a_wrong_unit_is_named():
    with pytest.raises(testbed.MeasurementError, match='pass unit="db"'):
        followed(lambda index: 0.3, 70, 1, lambda index, power: 10 * np.log10(power) + 60)
    with testbed.open_rig("sim") as rig, pytest.raises(testbed.InputError, match="returns linear power"):
        testbed.track_pattern(testbed.PowerMeter(rig), rig.panel.layout, CARRIER_HZ, unit="db")


@pytest.mark.parametrize(("noise", "seed"), [(0, 0), *((0.05, seed) for seed in range(17, 23))])
def test_a_panel_with_no_effect_is_not_said_to_follow(noise, seed):
    rng = np.random.default_rng(seed)
    track = testbed.track_pattern(lambda pattern: 1 + noise * rng.normal(), SMALL, CARRIER_HZ, readings=400, seed=seed)
    assert len(track.readings) == 400 and track.summary().startswith("No beam was found")


def test_a_flat_panels_fastest_shape_is_a_level_tilt():
    layout = testbed.PanelLayout()
    moves, right_m = Moves.of(layout, CARRIER_HZ), layout.element_positions_m()[:, 0]
    assert abs(np.corrcoef(moves.shapes[0], right_m)[0, 1]) > 0.99
    assert moves.rad_per_m[0] == pytest.approx(moves.wavenumber * right_m.std() / 3, rel=0.25)


def test_until_ends_it_and_each_reading_is_told():
    told = []
    track = testbed.track_pattern(np.mean, SMALL, CARRIER_HZ, on_reading=told.append, until=lambda: len(told) == 5)
    assert list(track.readings) == told and len(told) == 5


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"readings": 88}, testbed.InputError, "leaves none after the opening's 88"),
        ({"layout": testbed.PanelLayout(65, 64)}, testbed.InputError, "4 to 4096 elements"),
        ({"measure": lambda pattern: 1j}, testbed.InputError, "one real number"),
        ({"measure": lambda pattern: -40.0}, testbed.MeasurementError, 'pass unit="db"'),
        ({"measure": 3}, testbed.InputError, "must be a function"),
        ({"bench": {"tx_m": [0, 0, 1], "rx_m": [0, 0, 2]}}, testbed.InputError, "testbed.BenchGeometry"),
        ({"clock": iter([2.0, 1.0]).__next__}, testbed.InputError, "went from 2.0 to 1.0"),
    ],
)
def test_what_cannot_be_tracked_is_refused(changes, error, message):
    with pytest.raises(error, match=message):
        testbed.track_pattern(**{"measure": np.mean, "layout": SMALL, "frequency_hz": CARRIER_HZ} | changes)
