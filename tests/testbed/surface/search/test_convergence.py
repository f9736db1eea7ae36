"""Wide panels, stated positions, and what the search says is left to gain."""

import warnings

import numpy as np
import pytest

import testbed
from calibration.channel_fit.wavefront import bench_channel
from firmware_interface.layout import BenchGeometry, PanelLayout
from testbed import Room, TilePlace, load_search, search_pattern
from testbed.surface.named_patterns import measured_pattern
from testbed.surface.search.budgets import budget_cap
from tests.most_rooms import assert_holds_in_most_rooms

SMALL = PanelLayout(8, 8, 0.025, 0.025)
SIX_TILES = PanelLayout().tiled([TilePlace((right, up, 0)) for right in (-0.33, 0, 0.33) for up in (-0.11, 0.11)])


def search(room, **options):
    return search_pattern(room, room.layout, room.frequency_hz, **{"check_unit": False} | options)


@pytest.mark.parametrize(
    "kind",
    [{"layout": PanelLayout(48, 48)}, {"layout": SIX_TILES}, {"layout": PanelLayout(24, 40), "readings": "complex"}],
    ids=["48 x 48", "tiles", "complex"],
)
def test_it_finds_antennas_near_a_wide_panel(kind):
    def is_close(seed):
        room = Room(seed=seed, distance_m=(1.2, 2), **kind)
        return room.loss_db(search(room, budget=72, seed=seed).pattern) < 1

    assert_holds_in_most_rooms(is_close)


def test_the_path_that_positions_give_is_that_of_a_room_without_echoes():
    room = Room(layout=SIX_TILES, echo_db=-200, dead_share=0, bench_error_m=0, tile_error_m=0)
    weights = bench_channel(room.layout, room.frequency_hz, room.bench).weights.ravel()
    assert abs(np.vdot(weights, room.weights)) > 0.95 * np.linalg.norm(weights) * np.linalg.norm(room.weights)


def test_right_positions_save_readings_and_wrong_ones_do_no_harm():
    def holds(seed):
        room = Room(seed=seed, bench_error_m=0.03)
        wrong = BenchGeometry((1.5, 0.8, 1.0), (0.7, 0.6, 0.9))
        found = search(room, budget=18, bench=room.bench), search(room, budget=48, bench=wrong)
        return max(room.loss_db(each.pattern) for each in found) < 1

    assert_holds_in_most_rooms(holds)


def test_without_a_budget_it_goes_on_only_where_more_is_left():
    def holds(seed):
        easy, hard = Room(seed=seed, layout=SMALL), Room(seed=seed, layout=SMALL, wiring="shuffled", static_db=(0, 0))
        quick, slow = search(easy), search(hard)
        assert len(slow.readings) <= slow.settings.budget == budget_cap(SMALL, 5.53e9) == 256
        return len(quick.readings) == 64 < len(slow.readings) and slow.converged and hard.loss_db(slow.pattern) < 1

    assert_holds_in_most_rooms(holds)


def test_a_budget_that_is_too_small_is_said_to_be(tmp_path):
    def holds(seed):
        room = Room(seed=seed, wiring="shuffled", static_db=(-5, -5))
        found = search(room, budget=24, out=tmp_path / str(seed))
        assert load_search(tmp_path / str(seed)).left_db == found.left_db == found.record()["left_db"]
        is_said = found.converged is False and "has not converged" in found.summary()
        return is_said and found.left_db == pytest.approx(room.loss_db(found.pattern), rel=0.7)

    assert_holds_in_most_rooms(holds)


def test_the_estimate_of_what_is_left_is_near_the_truth():
    def holds(seed):
        room = Room(seed=seed)
        found = search(room, budget=40)
        return found.left_db == pytest.approx(room.loss_db(found.pattern), abs=0.3)

    assert_holds_in_most_rooms(holds)


def test_the_estimate_is_not_stated_for_a_pattern_that_a_method_has_changed():
    def inverted(measure, layout, frequency_hz, budget, rng):
        return ~testbed.search_method("channel-fit")(measure, layout, frequency_hz, budget, rng)

    found = search(Room(layout=SMALL), method=inverted, budget=32)
    assert found.left_db is None and found.converged is None


def test_fitted_reflections_are_stored(tmp_path):
    found = search(Room(layout=PanelLayout(6, 6, states=4)), budget=32, out=tmp_path)
    assert load_search(tmp_path).channel.power(found.pattern) == pytest.approx(
        found.channel.power(found.pattern), rel=1e-9, abs=0
    )


def test_a_named_pattern_warns_if_its_search_has_not_converged():
    settings = testbed.load_rig("sim").with_keys({"sim.rx.position_m": [1.5, 0.9, 1.2], "sim.room.obstruction_db": 60})

    def warns(seed):
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert measured_pattern("search", meter, seed, 10)[1] == 10
        return any("has not converged" in str(warning.message) for warning in caught)

    with testbed.open_rig(settings) as rig, testbed.PowerMeter(rig) as meter:
        assert_holds_in_most_rooms(warns)


def test_a_search_that_stopped_early_does_not_blame_its_cap():
    def holds(seed):
        room = Room(seed=seed, layout=SMALL)

        def fading(pattern):
            """The link weakens just as the pattern is verified, so that it reads lower than the fit promised."""
            return room(pattern) * (0.5 if room.calls > 58 else 1)

        found = search_pattern(fading, SMALL, room.frequency_hz, check_unit=False, seed=seed)
        if len(found.readings) > 64:
            return False
        assert found.converged is False and "cap" not in found.summary() and "above 64" in found.summary()
        return True

    assert_holds_in_most_rooms(holds)
