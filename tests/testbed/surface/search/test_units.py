"""A reading's unit: named by the caller, and checked against how the readings follow the patterns."""

import numpy as np
import pytest

from calibration.channel_fit import fit_channel
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout
from testbed import PowerMeter, open_rig, search_rig
from testbed.surface.rooms import Room
from testbed.surface.search import compare_methods, load_search, search_pattern
from tests.instrument_units import in_unit
from tests.most_rooms import assert_holds_in_most_rooms

LAYOUT, FREQUENCY_HZ = PanelLayout(10, 10), 5.53e9
UNITS = ("power", "amplitude", "db", "loss-db")


def search(measure, **options):
    return search_pattern(measure, LAYOUT, FREQUENCY_HZ, **options)


@pytest.mark.parametrize("unit", UNITS)
def test_a_named_unit_gives_the_true_gain_and_is_saved(unit, tmp_path):
    room = Room(layout=LAYOUT, snr_db=60, jitter_db=0, echo_db=-20)
    found = search(in_unit(room, unit), unit=unit, out=tmp_path)
    assert room.loss_db(found.pattern) < 0.5
    assert found.gain_db == pytest.approx(room.gain_db(found.pattern), abs=0.1)
    saved = load_search(tmp_path)
    powers = {reading.stage: reading.power for reading in saved.readings}
    assert saved.settings.unit == unit
    assert 10 * np.log10(powers["found"] / powers["plain"]) == pytest.approx(found.gain_db, abs=1)


@pytest.mark.parametrize(
    ("returned", "named"),
    [(unit, "power") for unit in UNITS[1:]] + [("power", "amplitude"), ("power", "db"), ("loss-db", "db")],
)
@pytest.mark.filterwarnings("ignore:the readings do not follow the patterns as one power does")
def test_another_unit_states_no_gain_and_is_named(returned, named):
    def is_named(seed):
        try:
            search(in_unit(Room(seed=seed, layout=LAYOUT, static_db=(3, 3)), returned), unit=named, budget=64)
        except MeasurementError as refusal:
            assert refusal.search_result.gain is None and len(refusal.search_result.readings) == 64
            return f'pass unit="{returned}"' in str(refusal)
        return False

    assert_holds_in_most_rooms(is_named)


def test_a_loss_is_refused_although_the_search_dug_a_deep_null_and_lost_the_main_path():
    room = Room(seed=1025)
    with pytest.raises(MeasurementError, match='pass unit="loss-db"'):
        search_pattern(in_unit(room, "loss-db"), room.layout, FREQUENCY_HZ, seed=1025)


@pytest.mark.parametrize("unit", UNITS[1:])
def test_bursts_are_not_taken_for_a_unit_that_would_shrink_them(unit):
    for seed in range(3):
        room = Room(seed=seed, layout=PanelLayout(5, 7), glitch_chance=0.1)
        found = search_pattern(in_unit(room, unit), room.layout, FREQUENCY_HZ, unit=unit, method="greedy")
        assert found.gain is not None


@pytest.mark.parametrize("scale", [1e-18, 1e-6])
def test_watts_named_as_dbm_are_not_taken_for_a_dead_panel(scale):
    meter = in_unit(Room(layout=LAYOUT), "power")
    with pytest.raises(MeasurementError, match='pass unit="power"'):
        search(lambda pattern: scale * meter(pattern), unit="dBm")


@pytest.mark.parametrize(
    "faults",
    [
        {"static_db": (20, 35)},
        {"snr_db": 5},
        {"drift_db": 2, "jitter_db": 0.5},
        {"compression_db": 4},
        {"floor_db": 10},
        {"coupling": 0.4},
        {"glitch_chance": 0.05},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:the readings do not follow the patterns as one power does")
def test_true_powers_from_an_imperfect_bench_are_accepted(faults):
    for seed in range(2):
        room = Room(seed=seed, layout=LAYOUT, **faults)
        assert room.gain_db(search(in_unit(room, "power"), seed=seed).pattern) > 0


def test_the_check_can_be_left_out():
    room = Room(layout=LAYOUT, static_db=(3, 3))
    found = search(in_unit(room, "amplitude"), check_unit=False)
    assert found.gain_db == pytest.approx(room.gain_db(found.pattern) / 2, abs=0.3)


def test_a_comparison_takes_the_unit_and_refuses_another_after_one_search():
    room = Room(layout=LAYOUT, static_db=(3, 3))
    with pytest.raises(MeasurementError, match='pass unit="loss-db"'):
        compare_methods(in_unit(room, "loss-db"), LAYOUT, FREQUENCY_HZ, budget=48)
    assert room.calls == 48
    for found in compare_methods(in_unit(room, "loss-db"), LAYOUT, FREQUENCY_HZ, budget=20, unit="loss-db").results:
        assert found.gain_db == pytest.approx(room.gain_db(found.pattern), abs=1)


@pytest.mark.parametrize(("unit", "level"), [("dbm", -20.0), ("loss-db", 20.0), ("amplitude", 0.1)])
def test_the_clipping_level_is_in_the_unit_of_the_readings(unit, level):
    with pytest.raises(MeasurementError, match=r"clipped \(0.01\)"):
        search(lambda pattern: level, unit=unit, clip_power=level)


def test_a_number_that_no_decibels_reach_is_rejected():
    with pytest.raises(MeasurementError, match=r"out of range \(1e\+06\).*`unit`"):
        search(lambda pattern: 1e6, unit="db")


def test_an_unknown_unit_and_any_but_power_for_the_rigs_meter_are_refused():
    with pytest.raises(InputError, match="'loss-db'"):
        search(Room(layout=LAYOUT), unit="furlongs")
    with open_rig("sim") as rig:
        with pytest.raises(InputError, match="returns linear power"):
            search_rig(rig, unit="db")
        with PowerMeter(rig) as meter, pytest.raises(InputError, match="returns linear power"):
            search_pattern(meter, rig.panel.layout, FREQUENCY_HZ, unit="amplitude")


def test_the_fit_alone_takes_a_unit_and_refuses_another():
    room = Room(layout=LAYOUT, static_db=(3, 3), echo_db=-25)
    patterns = np.random.default_rng(0).random((96, *LAYOUT.shape)) < 0.5
    losses_db = list(map(in_unit(room, "loss-db"), patterns))
    assert room.loss_db(fit_channel(patterns, losses_db, LAYOUT, FREQUENCY_HZ, unit="loss-db").best_pattern()) < 0.5
    with pytest.raises(MeasurementError, match='pass unit="loss-db"'):
        fit_channel(patterns, losses_db, LAYOUT, FREQUENCY_HZ)
