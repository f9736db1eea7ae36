import json
import re
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray as xr
from scipy.io import loadmat

from testbed import InputError, load_run
from testbed.experiments.datasets import matlab, portable
from testbed.store.run_folder import RunFolder
from tests.testbed.experiments.stored_runs import store_run

ODD_NAMES = ["a/b", "a b", "a_b", "2nd", "end", "info", "references", "größe_db", "功率", "x" * 300, "_hidden"]


def measure(point):
    n = point["number"]
    return {
        "h": xr.DataArray(np.array([1j * n, 2, -1j], np.complex64), {"offset_hz": [-1e6, 0, 1e6]}),
        "gamma": n - 0.25j,
        "note": f"π, “{n}”\n=1",
        "half": np.full(n % 2 + 1, 0.5, np.float16),
        "words": ["é", "b" * n],
        **{name: float(number) for number, name in enumerate(ODD_NAMES)},
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    grid = {"angle_deg": [-30, 0, 30], "sim.rx.position_m": [[0, 0, 2], [1, 0, 2]], "is_on": [False, True]}
    return store_run(tmp_path_factory.mktemp("run"), grid, measure, reference_every=6, missing={3}, title="Ångström")


def test_netcdf_holds_the_same_data_sets(run, tmp_path, monkeypatch):
    monkeypatch.setattr(portable, "BLOCK_BYTES", 40)
    path = run.export(tmp_path / "new/run.nc")
    references = run.reference_dataset.drop_vars(run.dataset.point.dims)
    for group, expected in ((None, run.dataset), ("references", references)):
        with xr.open_dataset(path, group=group) as found:
            names = {
                name: each.attrs["long_name"] for name, each in found.variables.items() if "long_name" in each.attrs
            }
            found["finished_at"] = found.finished_at.dt.round("ms")
            xr.testing.assert_equal(found.rename(names), expected)
            assert (found.title, found.offset_hz.units, found["größe_db"].units) == ("Ångström", "Hz", "dB")
    with h5py.File(path) as file:
        assert file["h"][0, 0, 1].tolist() == [2j, 2, -1j]
        assert json.loads(file.attrs["run_record"])["axes"]["angle_deg"] == [-30, 0, 30]


def test_matlab_gets_valid_names_and_every_value(run, tmp_path):
    path = run.export(tmp_path / "run.mat")
    found, dataset = loadmat(path, simplify_cells=True), run.dataset
    described = found["info"]["variables"]
    assert all(re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII) and name != "end" for name in described)
    assert {each["name"] for each in described.values()} == set(dataset.variables)
    for name, each in described.items():
        if dataset[each["name"]].dtype.kind in "biufc":
            np.testing.assert_array_equal(found[name], dataset[each["name"]])
    assert found["note"][0, 0, 1] == "π, “2”\n=1" and found["words"][0, 0, 1].tolist() == ["é", "bb"]
    assert described["h"]["dimensions"].tolist() == ["angle_deg", "sim_rx_position_m", "is_on", "offset_hz"]
    assert (described["a_b"]["name"], described["angle_deg"]["units"], found["info"]["title"]) == (
        "a_b",
        "degree",
        "Ångström",
    )
    assert found["references"]["h"][:, 0].tolist() == [0, 7j, 14j]
    assert loadmat(path)["angle_deg"].dtype == float


def test_nothing_is_overwritten_and_a_refusal_leaves_nothing(run, tmp_path, cli, monkeypatch):
    assert json.loads(cli("export", run.folder, "--out", "a.nc", "--json").stdout)["missing_points"] == 1
    before = (tmp_path / "a.nc").read_bytes()
    monkeypatch.setattr(matlab, "MAX_VARIABLE_BYTES", 100)
    refusals = {
        "a.nc": "never overwritten",
        "a.csv": r"use \.nc",
        "a.nc/b.nc": "cannot create",
        "a.mat": r"export to \.nc",
    }
    for name, cause in refusals.items():
        with pytest.raises(InputError, match=cause):
            run.export(tmp_path / name)
    assert [path.name for path in tmp_path.glob("*a.*")] == ["a.nc"] and (tmp_path / "a.nc").read_bytes() == before


def test_netcdf_needs_memory_for_one_block_only(tmp_path, monkeypatch):
    run = store_run(tmp_path / "run", {"n": range(64)}, lambda point: {"h": np.full(1 << 14, 1j)})
    run.export(tmp_path / "warm.nc")
    monkeypatch.setattr(portable, "BLOCK_BYTES", 1 << 20)
    tracemalloc.start()
    load_run(run.folder).export(tmp_path / "run.nc")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < run.dataset.h.nbytes / 3


def test_another_commands_folder_is_refused_with_where_its_numbers_are(tmp_path):
    with RunFolder.open(tmp_path, "benchmark", {}) as folder:
        folder.finish()
    with pytest.raises(InputError, match=r"made by `benchmark`.*CSV files"):
        load_run(tmp_path)
