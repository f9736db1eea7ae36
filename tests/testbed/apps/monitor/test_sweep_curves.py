"""A sweep's own numbers on the page."""

import json
import time

import numpy as np
import pytest

import testbed
from testbed.apps.monitor.following import Follower
from testbed.apps.monitor.panels import panel_html, shown_places
from testbed.apps.monitor.server import page_state
from testbed.apps.monitor.sweep_curves import MAX_POINTS, read_results
from testbed.rig.live.feed import LiveFeed
from testbed.rig.live.snapshot import Reading, Snapshot
from testbed.store.run_folder import RunFolder
from testbed.store.run_record import RunRecord


def read_curves(path):
    return read_results(path)[0]


def stored(path, axes, rows):
    record = RunRecord(experiment={}, axes=axes, points=len(rows), input_digests={}, input_sources={}, rig={})
    with RunFolder.open(path, "run", {}) as folder:
        folder.save(record)
        folder.write_table("results.csv", [{"point": n, "reference": False} | row for n, row in enumerate(rows)])
    return path


def test_the_line_holds_the_last_points_conditions_and_the_rest_are_apart(tmp_path):
    axes = {"angle_deg": [10, -10, 0], "pattern": ["plain", "search"], "frequency_hz": [5.53e9]}
    rows = [
        {"angle_deg": angle, "pattern": name, "tx_gain_db": -20, "label": "x", "too_low": 2}
        | {"evm_db": angle + 100 * len(name), "evm_low_db": 0, "evm_high_db": 1}
        for angle in axes["angle_deg"]
        for name in axes["pattern"]
    ]
    evm, too_low = read_curves(stored(tmp_path, axes, [*rows, rows[0] | {"reference": True}]))
    assert (evm.name, evm.axis, evm.note, too_low.name) == ("evm_db", "angle_deg", "pattern = search", "too_low")
    assert evm.latest.tolist() == [[-10, 590], [0, 600], [10, 610]]
    assert evm.others.tolist() == [[-10, 490], [0, 500], [10, 510]]


@pytest.mark.parametrize(
    ("name", "values", "axis", "places", "note"),
    [
        ("pattern", ["plain", "bench"], "pattern, numbered", [1, 2], "1: plain, 2: bench"),
        ("frequency_hz", [5.5e9, 5.6e9], "frequency_mhz", [5500, 5600], ""),
        ("angle_deg", [5], "point", [0], ""),
    ],
)
def test_any_axis_gives_places(tmp_path, name, values, axis, places, note):
    (curve,) = read_curves(stored(tmp_path, {name: values}, [{name: value, "gain": 1.0} for value in values]))
    assert (curve.axis, curve.latest[:, 0].tolist(), curve.note) == (axis, places, note)


@pytest.mark.filterwarnings("error")
def test_a_long_run_with_odd_numbers_makes_a_page(tmp_path, view):
    rows = [{"x_m": n, "ser": n % 2 / 100, "flat": 1e-20, "odd": [np.inf, np.nan, 0][n % 3]} for n in range(2500)]
    view.curves = read_curves(stored(tmp_path, {"x_m": list(range(2500))}, rows))
    state = json.loads(page_state(view))
    assert set(state["sources"]["curve-0"]["y"]) == {None, -2} and "log10 of ser" in state["html"]["curve-0-title"]
    assert MAX_POINTS / 2 < len(state["sources"]["curve-1"]["x"]) <= MAX_POINTS
    assert all(limits["start"] < limits["end"] for limits in state["ranges"].values())


def test_a_finished_run_shows_its_rows(tmp_path, watching):
    experiment = {"measure": "power", "grid": {"tx_gain_db": [-30, -25, -20]}}
    results = testbed.run_experiment(experiment, tmp_path, workers=1, report=False).results
    with watching(Follower(tmp_path)) as until:
        moment = until(lambda now: now.curves and now.status.kind == "ended")
    assert moment.curves[0].latest.tolist() == results[["tx_gain_db", "power_dbfs"]].to_numpy().tolist()
    assert shown_places(moment)["curve-0"] and not shown_places(moment)["spectrum"]


def test_values_alone_are_live_and_a_prompt_is_no_stale_reading(tmp_path, watching):
    with LiveFeed(tmp_path) as feed, watching(Follower(tmp_path)) as until:
        moment = until(lambda now: feed.show(values={"<evm>": np.float32(-21.5), "count": 123456}) or now.is_fresh)
        assert all(text in panel_html(moment)["values"] for text in ("&lt;evm&gt;", ">−21.5<", ">123,456<"))
        feed.show(prompt="Move the antenna")
        assert not until(lambda now: (now.status.kind, now.status.detail) == ("asking", "Move the antenna")).is_fresh


def test_fresh_values_do_not_vouch_for_an_old_level(view):
    view.update(Snapshot(reading=Reading(time.monotonic() - 30, power_dbfs=-30.0)).updated(values={"evm_db": 1}))
    assert view.now().snapshot.reading is None
