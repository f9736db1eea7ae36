"""More states, tiles, and other ways to read a power."""

import numpy as np
import pytest

import testbed
from calibration.channel_fit.aperture import Aperture
from calibration.channel_fit.unit_check import UnitError
from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout
from firmware_interface.tiles import TilePlace
from sim.truth import hidden_truth
from testbed.surface.rooms import Room
from testbed.surface.search import METHODS, NoEffectError, load_search, search_pattern
from testbed.surface.search.report import write_search_report
from tests.instrument_units import in_unit
from tests.most_rooms import assert_holds_in_most_rooms

TILE = PanelLayout(8, 8, 0.025, 0.02)
WITH_GAPS = [TilePlace((right, up, 0)) for right in (-0.117, 0.117) for up in (-0.09, 0.09)]
ROLLED = [TilePlace((-0.11, 0, 0), (0, 0, 180)), TilePlace((0.1, 0.01, 0.004), (0, 0, 90))]
TURNED = [TilePlace((-0.12, 0, 0), (25, 0, 0)), TilePlace((0.12, 0, 0), (-25, 10, 5))]
APART = [TilePlace((-0.5, 0, 0)), TilePlace((0.5, 0.1, 0))]


def with_states(states, **keys):
    return PanelLayout(8, 8, 0.025, 0.02, states=states, **keys)


def search(room, **options):
    return search_pattern(room, room.layout, room.frequency_hz, **options)


def assert_ends_near_the_optimum(layout, most_db):
    def is_close(seed):
        room = Room(seed=seed, layout=layout)
        return room.loss_db(search(room).pattern) < most_db

    assert_holds_in_most_rooms(is_close)


@pytest.mark.parametrize("states", [3, 4, 8])
def test_more_states_end_near_their_optimum_although_their_reflections_are_off(states):
    assert_ends_near_the_optimum(with_states(states), 0.5)


def test_measured_reflections_are_used():
    assert_ends_near_the_optimum(with_states(4, reflections=((-1, 0), (-6, -50), (-3, -130), (0, -200))), 0.5)


def test_states_that_advance_the_other_way_round_do_no_harm():
    layout, losses_db = PanelLayout(states=4), []
    for seed in range(3):
        room = Room(seed=seed, layout=layout, distance_m=(0.8, 1.2))
        found = search_pattern(lambda pattern, room=room: room(-pattern % 4), layout, 5.53e9)
        losses_db.append(room.loss_db(-found.pattern % 4))
    assert max(losses_db) < 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", [with_states(3), with_states(8).tiled(TURNED), TILE.tiled(WITH_GAPS)], ids=str)
@pytest.mark.parametrize("options", [{}, {"minimise": True, "group": "2x4"}], ids=["most", "null"])
def test_every_method_runs_on_every_surface(method, layout, options):
    room = Room(layout=layout, snr_db=300, jitter_db=0)
    found = search(room, method=method, budget=48, check_unit=False, **options)
    assert room.calls <= 48 and found.pattern.dtype == layout.dtype
    assert found.gain_db == pytest.approx(room.gain_db(found.pattern), abs=1e-6)
    assert max(reading.pattern.max() for reading in found.readings) == layout.states - 1


@pytest.mark.parametrize(("method", "budget"), [("greedy", 220), ("sample-mean", 3000), ("far-field", 300)])
def test_baselines_use_all_four_states(method, budget):
    """The best pattern of two opposite states is about 3 dB short, less the static path's share."""
    keys = {"static_db": (12, 12), "snr_db": 300, "jitter_db": 0, "echo_db": -30, "distance_m": (4, 5)}
    room = Room(layout=with_states(4), **keys)
    assert room.loss_db(search(room, method=method, budget=budget, check_unit=False).pattern) < 0.7


def test_the_verdicts_hold_with_four_states():
    room, rng = Room(layout=with_states(4), static_db=(3, 3), snr_db=35), np.random.default_rng(0)
    assert room.gain_db(search(room, minimise=True, budget=128).pattern) < -20
    with pytest.raises(UnitError, match='unit="db"'):
        search_pattern(in_unit(room, "db"), room.layout, 5.53e9)
    with pytest.raises(NoEffectError):
        search_pattern(lambda pattern: rng.normal(1, 0.01), room.layout, 5.53e9)


@pytest.mark.parametrize(
    ("places", "is_one_sheet"), [(WITH_GAPS, True), (ROLLED, True), (TURNED, False), (APART, False)]
)
def test_tiles_anywhere_end_near_their_optimum(places, is_one_sheet):
    assert Aperture(TILE.tiled(places), 5.53e9).has_directions == is_one_sheet
    assert_ends_near_the_optimum(TILE.tiled(places), 0.6)


def test_a_sheets_waves_are_those_of_its_true_positions():
    aperture, rng = Aperture(TILE.tiled(ROLLED), 5.53e9), np.random.default_rng(0)
    waves = np.exp(1j * aperture.plane_phase(*aperture.tilts(2)))
    rows, amounts = rng.standard_normal((2, 256)).view(complex), rng.standard_normal((2, 2 * len(waves))).view(complex)
    assert aperture.respond(rows, 2) == pytest.approx(rows @ waves.T)
    assert aperture.superpose(amounts, 2) == pytest.approx(amounts @ waves.conj())
    true_m = aperture.layout.element_positions_m()[:, 0]
    assert aperture.right_m == pytest.approx(true_m - true_m.mean(), abs=0.003)


def test_the_fits_of_separate_tiles_join_into_one_channel_that_a_later_search_starts_from():
    layout = with_states(4).tiled(TURNED)
    room = Room(seed=1, layout=layout, static_db=(8, 8))
    found = search(room, budget=128)
    assert room.loss_db(found.channel.best_pattern()) < 0.6
    assert found.channel.power(found.pattern) == pytest.approx(abs(room.field(found.pattern)) ** 2, rel=0.15, abs=0)
    moved = Room(room.family, 1, turn_deg=10)
    assert moved.loss_db(search(moved, budget=48, start=found).pattern) < 1 < moved.loss_db(found.pattern)


def test_a_budget_too_small_for_every_tile_says_so():
    assert "only 1 of the 2 tiles" in search(Room(layout=TILE.tiled(TURNED)), budget=32).summary()


@pytest.mark.parametrize("layout", [with_states(5).tiled(ROLLED), with_states(4).tiled(TURNED)], ids=str)
def test_such_a_search_is_saved_and_reported(layout, tmp_path):
    found = search(Room(layout=layout), out=tmp_path, budget=48)
    loaded = load_search(tmp_path)
    assert loaded.settings == found.settings and np.array_equal(loaded.pattern, found.pattern)
    shown = np.array([reading.pattern for reading in found.readings])
    assert np.array_equal([reading.pattern for reading in loaded.readings], shown)
    assert np.array_equal(loaded.channel.power(shown), found.channel.power(shown))
    assert str(layout) in write_search_report(tmp_path).read_text()
    with pytest.raises(InputError, match="another panel"):
        search(Room(layout=TILE.tiled(TURNED)), start=loaded)


def found_power_db(keys, **options):
    with testbed.open_rig(testbed.load_rig("sim").with_keys(keys)) as rig:
        testbed.search_rig(rig, **options)
        with testbed.PowerMeter(rig, receivers=options.get("receiver")) as meter:
            return 10 * np.log10(meter.read())


def test_two_bits_clearly_beat_one_on_the_simulated_rig():
    one_bit = {"panel.reflections": [[0, 0], [0, 180]]}
    two_bits = {"panel.states": 4, "panel.reflections": [[0, 0], [0, 90], [0, 180], [0, 270]]}
    uncoupled = {"sim.panel.coupling_in_column": [0, 0], "sim.panel.coupling_in_row": [0, 0]}  # as theory assumes

    def gains_about_3_db(seed):
        keys = uncoupled | {"sim.seed": seed}
        return found_power_db(two_bits | keys) - found_power_db(one_bit | keys) == pytest.approx(3, abs=0.8)

    assert_holds_in_most_rooms(gains_about_3_db)


def test_two_bits_end_near_their_optimum_under_the_simulated_rigs_coupling():
    with testbed.open_rig(testbed.load_rig("sim").with_keys({"panel.states": 4})) as rig:
        found, truth = testbed.search_rig(rig), hidden_truth(rig)
        assert 20 * np.log10(abs(truth.channel(truth.best_pattern()) / truth.channel(found.pattern))) < 0.5


def test_the_search_serves_the_receiver_that_is_named():
    with testbed.open_rig(testbed.load_rig("sim").with_keys({"receivers.eve.position_m": [0.9, 0, 2.0]})) as rig:
        found = [testbed.search_rig(rig, receiver=name, budget=40) for name in ("rx", "eve")]
        with testbed.PowerMeter(rig, receivers=["rx", "eve"]) as meter:
            for_rx, for_eve = (meter(result.pattern) for result in found)
        with pytest.raises(InputError, match="no receiver or analyser `bob`"):
            testbed.search_rig(rig, receiver="bob")
    assert for_rx[0] > 4 * for_eve[0] and for_eve[1] > 4 * for_rx[1]
    assert found[1].settings.bench.rx_m == (0.9, 0, 2.0)


def test_an_analyser_stands_in_for_the_radios():
    keys = {"tx.device": "none", "rx.device": "none", "instruments.analyser.device": "sim"}
    with testbed.open_rig(testbed.load_rig("sim").with_keys(keys)) as rig:
        through_analyser = testbed.search_rig(rig)
    with testbed.open_rig("sim") as rig:
        assert through_analyser.gain_db == pytest.approx(testbed.search_rig(rig).gain_db, abs=0.5)


@pytest.mark.parametrize(("absent", "words"), [("panel", "a search needs.*panel"), ("rx", "a search needs.*analyser")])
def test_a_rig_that_cannot_search_is_refused_by_name(absent, words, tmp_path):
    settings = testbed.load_rig("sim").with_keys({absent: {"device": "none"}})
    with testbed.open_rig(settings) as rig, pytest.raises(InputError, match=words):
        testbed.search_rig(rig, out=tmp_path / "found")
    assert not (tmp_path / "found").exists()
