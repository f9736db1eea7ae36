import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import testbed
from testbed.store.arrays import StoredArrays
from tests.testbed.experiments.stored_runs import store_run

RELEASED = Path(testbed.__file__).parents[1] / "tests/released/0.1.0"


@pytest.mark.parametrize(("order", "reference_every"), [("grid", 0), ("random", 0), ("random", 4), ("grid", 5)])
def test_each_value_is_in_its_cell_whatever_the_order_and_the_gaps(tmp_path, order, reference_every):
    grid, missing, seen = {"angle_deg": [30, -30, 0, 10], "antenna": ["horn", "007", "NA"]}, {2, 7, 11}, {}

    def measure(point):
        seen[point["number"]] = {key: point[key] for key in grid}
        number = point["number"]
        return {"level_db": number / 2, "count": number, "word": f"w{number}", "h": np.full((2, 3), 1j * number)}

    run = store_run(tmp_path, grid, measure, order=order, reference_every=reference_every, missing=missing)
    dataset, references = run.dataset, run.reference_dataset
    assert dataset.h.dims == ("angle_deg", "antenna", "h_index_0", "h_index_1")
    assert (dataset.level_db.units, dataset.angle_deg.units, dataset.frequency_hz.item()) == ("dB", "degree", 5.53e9)
    for number, point in seen.items():
        if number in missing:
            continue
        cell = references.sel(point=number) if number in references.point else dataset.sel(point)
        assert (cell.point, cell.level_db, cell["count"], cell.word) == (number, number / 2, number, f"w{number}")
        assert (cell.h == 1j * number).all()
    gaps = dataset.point.isnull()
    assert gaps.sum() == 12 - (run.results.reference == 0).sum() > 0
    assert dataset.h.isnull().all(["h_index_0", "h_index_1"]).equals(gaps)
    assert dataset.finished_at.isnull().equals(gaps) and (dataset.word == "").equals(gaps)


def test_any_selection_of_ragged_arrays_equals_that_of_the_padded_whole(tmp_path):
    rng, expected = np.random.default_rng(0), np.full((4, 3, 5, 6), np.nan, complex)

    def measure(point):
        if point["number"] < 2:
            return {"first": 1}
        shape = (5, 6) if point["number"] == 5 else (rng.integers(6), rng.integers(7))
        values = rng.integers(9, size=shape) * [1, 0.5, 1j][point["number"] % 3]
        expected[point["a"], point["b"], : shape[0], : shape[1]] = values
        return {"late": values}

    store_run(tmp_path, {"a": range(4), "b": range(3)}, measure, order="random")
    late = testbed.load_run(tmp_path).dataset.late
    whole = xr.DataArray(expected, dims=late.dims)
    for _ in range(150):
        choices = [
            (rng.integers(-n, n), slice(None, None, -2), rng.integers(n, size=3), slice(1, None)) for n in late.shape
        ]
        selection = {dimension: each[rng.integers(4)] for dimension, each in zip(late.dims, choices, strict=True)}
        np.testing.assert_array_equal(late.isel(selection), whole.isel(selection))
    np.testing.assert_array_equal(late, expected)


def test_only_the_points_asked_for_are_read(tmp_path, monkeypatch):
    run = store_run(tmp_path, {"n": range(50)}, lambda point: {"h": np.arange(8, dtype=np.int16) * point["n"]})
    reads, read = [], StoredArrays.read
    monkeypatch.setattr(StoredArrays, "read", lambda *arguments: reads.append(1) or read(*arguments))
    dataset = run.dataset
    assert "int16" in repr(dataset) and not reads
    assert dataset.h.sel(n=[3, 9]).values[:, 2].tolist() == [6, 18] and len(reads) == 2


def test_arrays_name_their_dimensions_and_share_only_equal_ones(tmp_path):
    def measure(point):
        n, tones_hz = point["n"], [5e9, 6e9]
        return {
            "s21": xr.DataArray([1j * n, 2], {"frequency_hz": tones_hz}, attrs={"units": "V/V"}),
            "s11_db": xr.DataArray([n, 3.0], {"frequency_hz": tones_hz}),
            "other": xr.DataArray([n, 4.0], {"frequency_hz": [1e9, 2e9]}),
            "moving": xr.DataArray([n, 5.0], {"delay_s": [n, n + 0.5]}),
            "growing": xr.DataArray(np.ones(n + 1), {"step": np.arange(n + 1) * 10}),
            "each": xr.DataArray([[n], [6]], {"receiver": ["rx", "eve"], "n": [7]}),
            "peaks": np.ones((n, 2)) if n else [],
        }

    dataset = store_run(tmp_path, {"n": [0, 1, 2]}, measure).dataset
    assert dataset.s21.dims == dataset.s11_db.dims == ("n", "frequency_hz")
    assert dataset.s21.sel(n=2, frequency_hz=5e9) == 2j and dataset.set_frequency_hz == 5.53e9
    assert (dataset.s21.units, dataset.s11_db.units, dataset.frequency_hz.units) == ("V/V", "dB", "Hz")
    assert dataset.other.sel(n=0, other_frequency_hz=2e9) == 4
    assert dataset.moving.sel(n=2).delay_s.values.tolist() == [2, 2.5]
    assert dataset.step.values.tolist() == [0, 10, 20] and dataset.growing_length.values.tolist() == [1, 2, 3]
    assert dataset.each.sel(n=1, receiver="eve", each_n=7) == 6
    assert dataset.peaks.sum(["peaks_index_0", "peaks_index_1"]).values.tolist() == [0, 2, 4]


def test_a_name_that_changes_its_rank_loses_no_value(tmp_path):
    values = [7.0, [1, 2], [[3], [4]]]
    dataset = store_run(tmp_path, {"n": [0, 1, 2]}, lambda point: {"h": values[point["n"]]}).dataset
    assert [dataset[name][n].values.tolist() for n, name in enumerate(["h", "h_2", "h_3"])] == values


def test_positions_have_components_that_unstack_into_a_map(tmp_path):
    positions_m = [[right, 0.0, out] for right in (-1, 0, 1) for out in (2, 3)]
    run = store_run(
        tmp_path, {"rx_m": positions_m}, lambda p: {"sum": p["rx_m"][0] + 10 * p["rx_m"][2]}, order="random"
    )
    table = run.dataset["sum"].set_index(rx_m=["rx_right_m", "rx_out_m"]).unstack()
    assert table.values.tolist() == [[19, 29], [20, 30], [21, 31]]
    assert run.dataset["sum"].sel(rx_m=run.results.rx_m[0]) == run.results["sum"][0]


def test_a_gain_keeps_what_was_asked_for_and_what_was_read_back(tmp_path):
    grid = {"tx_gain_db": [-20.1, -20.0, -20.0], "repeat": [0]}
    dataset = store_run(tmp_path, grid, lambda point: {"tx_gain_db": -20.0, "n": point["number"]}).dataset
    assert dataset.tx_gain_db.values.tolist() == grid["tx_gain_db"] and (dataset.actual_tx_gain_db == -20).all()
    assert dataset.n.values.tolist() == [[0], [1], [2]]


def test_a_run_without_rows_has_its_axes(tmp_path):
    dataset = store_run(tmp_path, {"n": [1, 2]}, lambda point: {"h": [1]}, missing={0, 1}).dataset
    assert dataset.n.values.tolist() == [1, 2] and dataset.point.isnull().all() and "h" not in dataset


@pytest.mark.parametrize("name", ["killed-power-run", "killed-errors-run", "killed-scenario-run", "recorded-run"])
def test_released_runs_have_one(name):
    run = testbed.load_run(RELEASED / name)
    for row in run.results.query("reference == 0").to_dict("records"):
        cell = run.dataset.sel({key: row[key] for key in run.dataset.dims})
        assert {key: cell[key].item() for key in row.keys() - {"reference", "finished_at"}}.items() <= row.items()
    assert run.dataset.point.count() + run.reference_dataset.sizes["point"] == len(run.results) > 0


def test_rows_summaries_and_figures_without_arrays_need_no_xarray():
    script = (
        "import sys, json, testbed, testbed.apps.cli.app, testbed.experiments.report as report\n"
        "run = testbed.load_run(sys.argv[1]); report.summarise(run); report._sections([run])\n"
        "print(json.dumps(sorted({'xarray', 'h5py'} & set(sys.modules))))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, RELEASED / "killed-power-run"])
    assert json.loads(printed) == []
