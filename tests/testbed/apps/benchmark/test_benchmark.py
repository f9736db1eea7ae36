import json
import os
import time

import numpy as np
import pandas as pd
import pytest

import testbed
from firmware_interface.errors import InputError
from firmware_interface.tiles import TilePlace
from testbed.apps.benchmark.record import median_with_interval
from testbed.apps.benchmark.run import our_methods
from testbed.apps.rebuilding import rebuild_report

SMALL = testbed.PanelLayout(6, 6, 0.025, 0.025)
MINE = """
from pathlib import Path

import testbed

Path("loaded").touch()
HALL = testbed.room_family("echoes", distance_m=(5, 20))


def best(measure, layout, frequency_hz, budget, rng):
    return max(layout.random_patterns(rng, budget), key=measure)
"""


def biased(share):
    def mine(measure, layout, frequency_hz, budget, rng):
        return max(rng.random((budget, *layout.shape)) < share, key=measure)

    return mine


def benchmark(methods, **options):
    defaults = {"rooms": 6, "budgets": [16, 32], "layout": SMALL, "workers": 1, "report": False}
    return testbed.benchmark_methods(methods, **defaults | options)


def test_all_methods_meet_the_same_rooms_and_noise():
    found = benchmark({"default": "channel-fit", "random": "random", "mine": biased(0.5)})
    assert list(found.results.columns[:4]) == ["method", "budget", "room", "loss_db"]
    losses = found.results.pivot(index=["budget", "room"], columns="method", values="loss_db")
    assert losses["mine"].equals(losses["random"].rename("mine")) and losses["mine"].nunique() >= 6
    table = found.table().set_index(["method", "budget"])
    assert table.loc[("default", 32), "median_db"] == losses.loc[32, "default"].median() < 0.5
    assert table.loc[("mine", 32), "excess_low_db"] > 0
    assert not benchmark(["random"], seed=1).results["loss_db"].isin(losses["random"]).any()


def test_a_method_that_shows_no_effect_is_scored_like_any_other():
    assert len(benchmark(["random"], families=testbed.RoomFamily(static_db=90)).results) == 12


@pytest.mark.parametrize("count", [6, 9, 30])
def test_the_interval_holds_the_median_of_a_skewed_distribution(count):
    intervals = np.array([*map(median_with_interval, np.random.default_rng(0).lognormal(0, 2, (3000, count)))])
    assert 0.945 < np.mean((intervals[:, 1] <= 1) & (intervals[:, 2] >= 1)) < 0.98
    assert np.isnan(median_with_interval(np.arange(5.0))[1])


def test_a_closure_runs_in_other_processes_with_the_same_result(tmp_path):
    parent, mark = os.getpid(), str(tmp_path / "worker")

    def mine(measure, layout, frequency_hz, budget, rng):
        if os.getpid() != parent:
            open(mark, "w").close()  # noqa: PTH123
        while not os.path.exists(mark):  # noqa: PTH110
            time.sleep(0.05)
        return max(layout.random_patterns(rng, budget), key=measure)

    shared = benchmark({"random": mine}, workers=2, out=tmp_path / "out")
    pd.testing.assert_frame_equal(shared.results, benchmark(["random"]).results)


def test_it_resumes_and_grows_but_not_with_other_code(tmp_path):
    def interrupt(task, done, total):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        benchmark([biased(0.5), "greedy"], out=tmp_path, progress=interrupt)
    assert "17 of 24 searches are missing" in testbed.load_benchmark(tmp_path).summary()
    with pytest.raises(InputError, match=r"(?s)method mine has changed.*0\.4"):
        benchmark([biased(0.4), "greedy"], out=tmp_path)
    with pytest.raises(InputError, match="seed was 0"):
        benchmark([biased(0.5), "greedy"], out=tmp_path, seed=1)
    counts = []
    for rooms in (6, 7, 7):
        found = benchmark([biased(0.5), "greedy"], out=tmp_path, rooms=rooms, progress=lambda *at: counts.append(at[1]))
    assert counts == list(range(8, 29))
    pd.testing.assert_frame_equal(found.results, benchmark([biased(0.5), "greedy"], rooms=7).results)
    with pytest.raises(InputError, match="more rooms"):
        benchmark([biased(0.5), "greedy"], out=tmp_path)


def test_the_users_exception_says_where_it_happened(tmp_path):
    def broken(measure, layout, frequency_hz, budget, rng):
        return {True: layout.plain_reflector()}[budget < 16]

    with pytest.raises(KeyError) as caught:
        benchmark([broken], out=tmp_path)
    assert caught.traceback[-1].name == "broken" and "32 readings, in room 0" in caught.value.__notes__[-1]
    assert len(testbed.load_benchmark(tmp_path).results) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rooms": 0}, "rooms = 0"),
        ({"budgets": []}, "budgets"),
        ({"budgets": [5]}, "budget = 5"),
        ({"families": "hall"}, "ordinary, near"),
        ({"layout": (16, 16)}, "PanelLayout"),
        ({"rooms": 900_000}, "over the limit"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        benchmark(["random"], out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_takes_own_methods_and_rooms_and_its_report_runs_none_of_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    options = ("--method", "mine.py:best", "--method", "greedy", "--family", "mine.py:HALL", "--rig", "paper")
    printed = json.loads(cli("benchmark", *options, "--rooms", 2, "--budget", 16, "--workers", 1, "--json").stdout)
    assert [(row["family"], row["method"]) for row in printed["table"]] == [("HALL", "best"), ("HALL", "greedy")]
    (tmp_path / "loaded").unlink()
    page = rebuild_report(tmp_path / printed["folder"]).read_text()
    assert all(words in page for words in ("1 x 32", "mine.py", "too few for an interval"))
    assert (tmp_path / printed["folder"] / "figures" / "loss.pdf").exists() and not (tmp_path / "loaded").exists()


def test_the_learned_selector_is_a_method_on_tiles_of_two_bits():
    places = [TilePlace(position_m=(right_m, 0, 0)) for right_m in (-0.05, 0.05)]
    layout = testbed.PanelLayout(rows=4, columns=4, states=4).tiled(places)
    assert "selector" not in our_methods([testbed.room_family("ordinary", layout=layout)])
    options = {"rooms": 1, "budgets": [20], "families": "surveyed", "layout": layout, "workers": 1}
    results = testbed.benchmark_methods(["selector", "random"], **options).results.set_index("method")
    assert results["readings"]["selector"] == 20
    assert results["loss_db"]["selector"] < min(1.5, results["loss_db"]["random"])


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "ValueError"])
def test_a_stopped_command_says_once_how_to_resume(error, tmp_path, monkeypatch):
    from testbed.apps.cli.commands.benchmark import benchmark as command

    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(f"def stop(measure, layout, frequency_hz, budget, rng):\n    raise {error}\n")
    with pytest.raises((KeyboardInterrupt, ValueError, InputError)) as stopped:
        command(method=["random", "mine.py:stop"], budget=[16], rooms=1, workers=1)
    assert sum("--out runs" in note for note in stopped.value.__notes__) == 1
