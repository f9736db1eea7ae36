import csv
import json
import shutil

import numpy as np
import pytest

from firmware_interface.errors import DeviceError, InputError
from firmware_interface.layout import PanelLayout
from testbed.surface.rooms import Room
from testbed.surface.search import METHODS, NoEffectError, compare_methods, load_search, search_pattern
from testbed.surface.search.compare import load_comparison
from testbed.surface.search.report import write_search_report

LAYOUT = PanelLayout(5, 7, 0.025, 0.025)


def rows(readings):
    return [(reading.pattern.tobytes(), reading.power, reading.stage, reading.fault) for reading in readings]


@pytest.fixture(scope="module")
def found():
    return search_pattern(Room(layout=LAYOUT), LAYOUT, 5.53e9, budget=np.int64(32))


def test_a_saved_result_loads_exactly_and_opens_without_the_package(found, tmp_path):
    folder = found.save(tmp_path / "search")
    loaded = load_search(folder)
    assert (loaded.settings, loaded.gain, rows(loaded.readings)) == (found.settings, found.gain, rows(found.readings))
    assert np.array_equal(loaded.pattern, found.pattern)
    assert np.array_equal(loaded.channel.weights, found.channel.weights)
    stored = json.loads((folder / "search.json").read_text())
    assert np.array_equal([[state == "1" for state in row] for row in stored["pattern"]], found.pattern)
    table = list(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    assert [float(row["power"]) for row in table] == [reading.power for reading in found.readings]
    with pytest.raises(InputError, match="never overwritten"):
        found.save(folder)
    with pytest.raises(InputError, match="made for another panel"):
        search_pattern(Room(), PanelLayout(), 5.53e9, start=folder)


def test_readings_sorted_and_saved_again_by_a_spreadsheet_still_load(found, tmp_path):
    table = found.save(tmp_path) / "results.csv"
    header, *lines = table.read_text().splitlines()
    text = "\r\n".join([header, *sorted(lines, key=lambda line: line.split(",")[2]), ""])
    table.write_bytes(("\ufeff" + text).encode())
    assert rows(load_search(tmp_path).readings) == rows(found.readings)
    table.write_bytes(text.replace(",", ";").replace(".", ",").encode())
    with pytest.raises(InputError, match="other separators"):
        load_search(tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("search.json", '"version": 2', '"version": 3', "version 3.*upgrade"),
        ("search.json", '"rows": 5', '"rows": 6', "cannot be read"),
        ("search.json", "{", "", "damaged"),
        ("results.csv", "1,search,", "1,found it,", "reading 1 of results.csv"),
        ("results.csv", "1,search,", "1,", "results.csv"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(found, tmp_path, name, old, new, words):
    path = found.save(tmp_path) / name
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=words):
        load_search(tmp_path)


@pytest.mark.parametrize(
    ("error", "torn_row"),
    [(KeyboardInterrupt(), "26,search,0.5,,0x1F"), (DeviceError("the panel was unplugged"), "26,search,0.")],
    ids=repr,
)
def test_an_interrupted_or_killed_search_keeps_its_readings_and_best_pattern(error, torn_row, tmp_path):
    room = Room(layout=LAYOUT)

    def measure(pattern):
        if room.calls == 25:
            shutil.copytree(tmp_path / "stopped", tmp_path / "killed")
            raise error
        return room(pattern)

    with pytest.raises(type(error)) as caught:
        search_pattern(measure, LAYOUT, 5.53e9, out=tmp_path / "stopped")
    with (tmp_path / "killed" / "results.csv").open("a") as file:
        file.write(torn_row)
    for kept in (caught.value.search_result, load_search(tmp_path / "stopped"), load_search(tmp_path / "killed")):
        assert len(kept.readings) == 25
        assert kept.stopped
        assert kept.gain is None
        assert np.array_equal(kept.pattern, max(kept.readings, key=lambda reading: reading.power).pattern)


def test_a_measure_function_cannot_spoil_the_record():
    room = Room(layout=LAYOUT, snr_db=300, jitter_db=0)

    def measure(pattern):
        power = room(pattern)
        pattern[:] = False
        return np.array([power])

    for reading in search_pattern(measure, LAYOUT, 5.53e9, budget=16).readings:
        assert reading.power == pytest.approx(room(reading.pattern), rel=1e-9, abs=0)


def test_a_comparison_runs_every_method_at_every_budget(tmp_path):
    room = Room(layout=LAYOUT)
    comparison = compare_methods(room, LAYOUT, 5.53e9, budget=40, out=tmp_path)
    table = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert {(row["method"], row["budget"]) for row in table} == {(m, b) for m in METHODS for b in ("16", "40")}
    assert sum(int(row["readings"]) for row in table) == room.calls
    assert str(comparison.results[0].gain) in write_search_report(tmp_path).read_text()
    assert (tmp_path / "figures" / "comparison.pdf").exists()


def test_a_comparison_that_fails_keeps_its_readings_or_leaves_nothing(tmp_path):
    room = Room(layout=LAYOUT)

    def measure(pattern):
        if room.calls == 50:
            raise DeviceError("the panel was unplugged")
        return room(pattern)

    with pytest.raises(InputError, match="budget"):
        compare_methods(measure, LAYOUT, 5.53e9, budget=40.5, out=tmp_path / "out")
    with pytest.raises(DeviceError):
        compare_methods(measure, LAYOUT, 5.53e9, budget=40, out=tmp_path / "out")
    assert [len(result.readings) for result in load_comparison(tmp_path / "out").results] == [40, 10]
    with pytest.raises(DeviceError):
        compare_methods(measure, LAYOUT, 5.53e9, out=tmp_path / "unread")
    assert not (tmp_path / "unread").exists()


def test_a_comparison_diagnoses_a_dead_panel_in_its_first_search():
    calls = []
    with pytest.raises(NoEffectError):
        compare_methods(lambda pattern: calls.append(pattern) or 1.0, LAYOUT, 5.53e9, budget=64)
    assert len(calls) == 64
