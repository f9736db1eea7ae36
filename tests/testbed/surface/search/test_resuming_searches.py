import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import testbed
from firmware_interface.errors import InputError, MeasurementError
from firmware_interface.layout import PanelLayout
from testbed.rig.released_panel import as_begun
from testbed.surface.rooms import Room
from testbed.surface.search import compare_methods, load_search, search_pattern
from testbed.surface.search.readings import SearchReading
from testbed.surface.search.recording_meter import RecordingMeter
from testbed.surface.search.same_link import CHECK_READINGS, scale_since

LAYOUT = PanelLayout(8, 8, 0.025, 0.025)
CLEAN = {"layout": LAYOUT, "snr_db": 300, "jitter_db": 0}
KILLED = f"""
import os, signal, testbed
room = testbed.Room(layout=testbed.{LAYOUT!r}, snr_db=300, jitter_db=0)
measure = lambda pattern: os.kill(os.getpid(), signal.SIGTERM) if room.calls == 30 else room(pattern)
testbed.search_pattern(measure, room.layout, 5.53e9, out="found")
"""


def search(measure, out, **options):
    return search_pattern(measure, LAYOUT, 5.53e9, out=out, **options)


def stop_after(count, out, room=None, run=search, **options):
    room = room or Room(layout=LAYOUT)

    def measure(pattern):
        if room.calls == count:
            raise KeyboardInterrupt
        return room(pattern)

    with pytest.raises(KeyboardInterrupt) as caught:
        run(measure, out, **options)
    return caught.value.search_result


def patterns(readings):
    return [reading.pattern.tobytes() for reading in readings]


def test_a_killed_search_ends_as_if_it_had_not_been(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode
    with (tmp_path / "found" / "results.csv").open("a") as file:
        file.write("31,search,0.5,,0x1")
    room = Room(**CLEAN)
    resumed = search(room, tmp_path / "found")
    assert room.calls == 64 - 30 + CHECK_READINGS
    whole = search(Room(**CLEAN), None)
    assert patterns(resumed.readings) == patterns(whole.readings) == patterns(load_search(tmp_path / "found").readings)
    with pytest.raises(InputError, match="never overwritten"):
        search(room, tmp_path / "found")


@pytest.mark.parametrize("method", ["channel-fit", "greedy", "far-field"])
def test_stops_within_the_check_and_the_verification_lose_nothing(method, tmp_path):
    searched = len(search(Room(**CLEAN), None, method=method).readings) - 6  # a sweep may not need its whole budget
    first = stop_after(20, tmp_path, Room(**CLEAN), method=method)
    stop_after(5, tmp_path, Room(**CLEAN), method=method)
    assert patterns(load_search(tmp_path).readings) == patterns(first.readings)
    second = stop_after(CHECK_READINGS + searched - 20 + 3, tmp_path, Room(**CLEAN), method=method)
    assert [reading.stage for reading in second.readings[searched:]] == ["found", "plain", "plain"]
    room = Room(**CLEAN)
    found = search(room, tmp_path, method=method)
    assert room.calls == CHECK_READINGS + 6
    assert [each.power for each in found.readings[:searched]] == [each.power for each in second.readings[:searched]]
    assert (pd.read_csv(tmp_path / "set-aside.csv")["stage"] != "check").sum() == 3


@pytest.mark.parametrize("change_db", [-20, 1.5])
def test_new_readings_are_brought_to_the_old_scale(change_db, tmp_path):
    stop_after(30, tmp_path)
    room = Room(layout=LAYOUT)
    found = search(lambda pattern: room(pattern) * 10 ** (change_db / 10), tmp_path)
    assert "30 of 30" in found.summary() and "had changed by" in load_search(tmp_path).resumption
    assert found.readings[-2].power == pytest.approx(abs(room.field(found.pattern)) ** 2, rel=0.06, abs=0)
    assert room.loss_db(found.pattern) < 0.5


def test_readings_of_another_room_are_set_aside(tmp_path):
    earlier, moved = stop_after(30, tmp_path, budget=64), Room(**CLEAN, turn_deg=15)
    with pytest.warns(RuntimeWarning, match="0 of its 30 readings, since the link"):
        found = search(moved, tmp_path, budget=64)
    assert moved.calls == 64 + CHECK_READINGS
    assert patterns(found.readings) == patterns(search(Room(**CLEAN, turn_deg=15), None, budget=64).readings)
    assert len(load_search(tmp_path).readings) == 64
    aside = pd.read_csv(tmp_path / "set-aside.csv")
    assert list(aside["power"][:30]) == pytest.approx([reading.power for reading in earlier.readings], abs=0, rel=1e-9)


def test_the_check_passes_an_unchanged_link_and_no_moved_or_silent_one():
    def scale(readings, measure):
        return scale_since(readings, RecordingMeter(measure, CHECK_READINGS, 0, np.inf, lambda reading: None))

    passed = 0
    for seed in range(100):
        room, rng = Room(seed=seed, layout=LAYOUT, static_db=(-10, 25)), np.random.default_rng(seed)
        readings = [SearchReading(pattern, room(pattern)) for pattern in LAYOUT.random_patterns(rng, 24)]
        passed += scale(readings, room) == pytest.approx(1, abs=0.05)
        assert scale(readings, Room(room.family, seed, turn_deg=10)) is None
        assert scale(readings, lambda pattern, room=room, rng=rng: room.noise_power * rng.exponential()) is None
    assert passed >= 95


def test_a_burst_of_interference_during_the_check_hides_no_change():
    readings = search(Room(layout=LAYOUT), None, budget=36).readings[:30]

    def scale(room):
        def measure(pattern):
            return room(pattern) + room.best_power * (room.calls == 2)

        return scale_since(readings, RecordingMeter(measure, CHECK_READINGS, 0, np.inf, lambda reading: None))

    assert scale(Room(layout=LAYOUT)) == 1
    assert scale(Room(layout=LAYOUT, turn_deg=20)) is None


def test_an_instrument_that_was_unplugged_costs_no_good_reading(tmp_path):
    room = Room(layout=LAYOUT)
    for _ in range(2):
        with pytest.raises(MeasurementError, match="rejected"):
            search(lambda pattern: room(pattern) if room.calls < 20 else np.nan, tmp_path)
    found = search(room, tmp_path)
    assert "20 of 24" in found.resumption and not found.rejected


def test_a_method_that_chooses_otherwise_is_not_given_readings_of_other_patterns(tmp_path):
    unseeded = np.random.default_rng(0)

    def method(measure, layout, frequency_hz, budget, rng):
        return max([*layout.random_patterns(rng, 4), *layout.random_patterns(unseeded, 20)], key=measure)

    stop_after(12, tmp_path, Room(**CLEAN), method=method)
    room = Room(**CLEAN)
    with pytest.warns(RuntimeWarning, match="4 of its 12 readings, since the method"):
        search(room, tmp_path, method=method)
    for reading in load_search(tmp_path).readings:
        assert reading.power == pytest.approx(room(reading.pattern), rel=1e-9, abs=0)


def test_other_settings_and_another_rig_are_refused(tmp_path):
    def interrupt(task, done, total):
        if done == 12:
            raise KeyboardInterrupt

    settings = testbed.load_rig("sim").with_keys({"receivers.eve.position_m": [-0.6, 0, 2.5]})
    with testbed.open_rig(settings) as rig:
        with pytest.raises(KeyboardInterrupt):
            testbed.search_rig(rig, out=tmp_path, progress=interrupt)
        with pytest.raises(InputError, match="budget was 320 and is now 32"):
            testbed.search_rig(rig, out=tmp_path, budget=32)
        with pytest.raises(InputError, match="other settings"):
            testbed.search_rig(rig, out=tmp_path, receiver="eve")
    with (
        testbed.open_rig(settings.with_keys({"tx_gain_db": -33})) as rig,
        pytest.raises(InputError, match="tx_gain_db"),
    ):
        testbed.search_rig(rig, out=tmp_path)
    with testbed.open_rig(settings) as rig:
        assert "12 of 12" in testbed.search_rig(rig, out=tmp_path).resumption


def test_a_search_that_was_killed_under_the_first_release_resumes(tmp_path):
    released = Path(__file__).parents[3] / "released" / "0.1.0"
    earlier = load_search(shutil.copytree(released / "killed-search", tmp_path / "found"))
    with testbed.open_rig(as_begun(testbed.load_rig(released / "small-panel.toml"), tmp_path / "found")) as rig:
        found, fresh = testbed.search_rig(rig, out=tmp_path / "found"), testbed.search_rig(rig)
    assert patterns(found.readings[:12]) == patterns(earlier.readings[:12])
    assert "20 of 20" in found.resumption and found.gain_db == pytest.approx(fresh.gain_db, abs=0.1)


def test_a_comparison_goes_on_only_with_the_same_link_and_code(tmp_path):
    def compare(measure, out, share=0.5):
        def mine(measure, layout, frequency_hz, budget, rng):
            return max(rng.random((budget, *layout.shape)) < share, key=measure)

        return compare_methods(measure, LAYOUT, 5.53e9, methods=[mine, "random"], budget=32, out=out)

    stop_after(50, tmp_path, run=compare)
    room = Room(layout=LAYOUT)
    for measure in (Room(layout=LAYOUT, turn_deg=15), lambda pattern: room(pattern) / 10):
        with pytest.raises(MeasurementError, match="does not read as it did"):
            compare(measure, tmp_path)
    with pytest.raises(InputError, match="code of the method mine has changed"):
        compare(room, tmp_path, share=0.4)
    room = Room(layout=LAYOUT)
    assert [len(result.readings) for result in compare(room, tmp_path).results] == [32, 32, 16, 16]
    assert room.calls == 96 - 50 + 2 * CHECK_READINGS
    assert len(pd.read_csv(tmp_path / "results.csv")) == 4
