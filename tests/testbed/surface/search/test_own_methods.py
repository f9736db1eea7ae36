import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import testbed
from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout
from testbed.surface.rooms import Room
from testbed.surface.search import METHODS, compare_methods, load_search, search_method, search_pattern
from testbed.surface.search.report import write_search_report
from tests.instrument_units import in_unit

SMALL = PanelLayout(6, 6, 0.025, 0.025)
EXAMPLE = Path(__file__).parents[4] / "docs" / "examples" / "own_search.py"
MINE = """
from pathlib import Path

Path("loaded").touch()


def best(measure, layout, frequency_hz, budget, rng):
    return max(layout.random_patterns(rng, budget), key=measure)


def broken(measure, layout, frequency_hz, budget, rng):
    for pattern in layout.random_patterns(rng, 5):
        measure(pattern)
    return 1 / 0
"""


def best_of_random(measure, layout, frequency_hz, budget, rng):
    return max(layout.random_patterns(rng, budget), key=measure)


def search(method, measure=None, **options):
    return search_pattern(measure or Room(layout=SMALL), SMALL, 5.53e9, method=method, **{"budget": 32} | options)


def powers(result):
    return [reading.power for reading in result.readings]


@pytest.mark.parametrize("name", METHODS)
def test_ours_do_the_same_when_given_as_a_users_function(name):
    ours = search_method(name).function
    options = {"bench": BenchGeometry((-1, 0, 2), (1, 0, 2)), "start": search("random"), "minimise": True}
    named, own = search(name, **options), search(lambda *arguments: ours(*arguments), **options)
    assert powers(own) == powers(named)
    assert (own.channel is None) == (named.channel is None)


def test_a_method_can_give_ours_a_part_of_its_budget_or_a_function_of_its_own():
    def in_turn(measure, layout, frequency_hz, budget, rng):
        search_method("random")(lambda pattern: measure(pattern), layout, frequency_hz, 6, rng)
        search_method("greedy")(measure, layout, frequency_hz, 5, rng)
        measure.keep(left=np.int64(measure.left), why="two parts")
        return search_method("channel-fit")(measure, layout, frequency_hz, budget, rng)

    found = search(in_turn, budget=64)
    assert (found.notes, len(found.readings)) == ({"left": 58 - 11, "why": "two parts"}, 64)
    assert found.channel is not None


@pytest.mark.parametrize(("minimise", "best"), [(False, max), (True, min)])
def test_a_plain_maximiser_serves_any_aim_unit_and_group_and_never_prefers_a_rejected_reading(minimise, best):
    room = Room(layout=SMALL)

    def meter(pattern):
        level_db = in_unit(room, "loss-db")(pattern)
        return np.nan if room.calls == 1 else level_db

    with pytest.warns(RuntimeWarning, match="left out"):
        found = search(best_of_random, meter, minimise=minimise, unit="loss-db", group="2x2")
    usable = [reading for reading in found.readings if reading.stage == "search" and not reading.fault]
    assert np.array_equal(found.pattern, best(usable, key=lambda reading: reading.power).pattern)
    assert all((reading.pattern[::2, ::2] == reading.pattern[1::2, 1::2]).all() for reading in found.readings)


def test_the_budget_is_enforced_and_the_error_points_at_the_method():
    def overrun(measure, layout, frequency_hz, budget, rng):
        return best_of_random(measure, layout, frequency_hz, budget + 1, rng)

    room = Room(layout=SMALL)
    with pytest.raises(InputError, match="budget of 26 readings") as caught:
        search(overrun, room)
    assert room.calls == len(caught.value.search_result.readings) == 26
    assert "budget + 1" in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (None, "returned nothing"),
        ((np.ones((6, 6), bool), 1.0), "returned a tuple"),
        (np.ones(36, bool), r"shape \(6, 6\).*shape \(36,\)"),
        (-np.ones((6, 6)), "states > 0"),
    ],
)
def test_a_wrong_return_value_is_named(returned, words):
    with pytest.raises(InputError, match=words):
        search(lambda *arguments: returned)


def test_a_wrong_method_is_refused_before_any_reading():
    room = Room(layout=SMALL)
    for method, words in ((lambda measure: None, "must take .measure, layout"), (3, "not one of channel-fit")):
        with pytest.raises(InputError, match=words):
            search(method, room)
    with pytest.raises(InputError, match="that differ"):
        compare_methods(room, SMALL, 5.53e9, methods=["random", "random"])
    assert room.calls == 0


def test_a_method_that_switches_nothing_does_not_blame_the_panel():
    found = search(lambda measure, layout, *rest: layout.plain_reflector())
    assert abs(found.gain_db) <= found.gain_uncertainty_db


def test_the_source_is_kept_and_never_run_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)
    search("mine.py:best", out="found")
    Path("mine.py").unlink()
    Path("loaded").unlink()
    copy = load_search(load_search("found").save("copy"))
    assert (copy.settings.method, copy.sources) == ("best", {"mine.py": MINE})
    assert Path("copy", copy.settings.code.file).read_text() == MINE
    assert "mine.py" in write_search_report("copy").read_text()
    assert not Path("loaded").exists()


def test_a_comparison_takes_methods_by_any_name(tmp_path):
    methods = {"My GA / v2": best_of_random, "random": "greedy"}
    comparison = compare_methods(Room(layout=SMALL), SMALL, 5.53e9, methods=methods, budget=32, out=tmp_path)
    assert [row[0] for row in comparison.table()[1:]] == list(methods)
    page = write_search_report(tmp_path).read_text()
    assert all(words in page for words in ("My GA / v2", "def best_of_random"))


def test_an_exception_keeps_the_readings_and_silences_the_transmitter():
    def broken(measure, layout, frequency_hz, budget, rng):
        measure(layout.random_pattern(rng))
        assert rig.tx.is_transmitting()
        raise KeyError("mine")

    with testbed.open_rig("sim") as rig:
        with pytest.raises(KeyError) as caught:
            testbed.search_rig(rig, method=broken)
        assert not rig.tx.is_transmitting()
    assert len(caught.value.search_result.readings) == 1


def test_the_command_shows_the_users_traceback_and_goes_on_once_it_is_mended(cli, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    command = ("search", "--method", "mine.py:broken", "--budget", "16", "--out", "found", "--json")
    failed = subprocess.run([sys.executable, "-m", "testbed", *command], cwd=tmp_path, capture_output=True, text=True)
    assert failed.returncode == 1 and "return 1 / 0" in failed.stderr
    (tmp_path / "mine.py").write_text(MINE.replace("1 / 0", "pattern"))
    assert json.loads(cli(*command).stdout)["readings"] == 5 + 4
    assert "5 of 5 earlier" in load_search(tmp_path / "found").resumption


@pytest.mark.parametrize("rig", ["sim", "emulated"])
def test_the_example_runs(rig, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), rig])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    rows = [
        line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(("channel-fit", "genetic"))
    ]
    (ours_db, own_db), losses_db = (float(row[-4]) for row in rows[:2]), [float(row[-4]) for row in rows[2:]]
    assert ours_db > own_db + 3 and losses_db[0] < 1 < losses_db[1]
    assert len(EXAMPLE.read_text().splitlines()) <= 20
