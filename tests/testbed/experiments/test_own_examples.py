"""The short examples of docs/own-code.md, on the simulated and the emulated rig."""

import functools
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import testbed

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"


@pytest.fixture(params=["sim", "emulated"])
def example(request, tmp_path, monkeypatch):
    """Runs one with every `step`th value of an axis, which the emulated rig needs to be quick."""
    if request.param == "emulated":
        request.getfixturevalue("libiio")
    run_experiment = functools.partial(testbed.run_experiment, workers=1, report=False)

    def run(name, axis, step):
        def thinned(experiment, *arguments, **options):
            grid = experiment["grid"] | {axis: experiment["grid"][axis][::step]}
            return run_experiment(experiment | {"grid": grid}, *arguments, **options)

        assert len((EXAMPLES / name).read_text("utf-8").splitlines()) <= 20
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(testbed, "run_experiment", thinned)
        monkeypatch.setattr(sys, "argv", [name, request.param])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        (folder,) = tmp_path.glob("runs/*")
        return testbed.load_run(folder)

    return run


def test_the_beam_pattern_holds_one_beam_and_peaks_where_it_was_found(example):
    rows = example("beam_pattern.py", "angle_deg", 5).results.query("pattern == 'search'").set_index("angle_deg")
    assert rows.pattern_hex.nunique() == 1
    assert rows.power_dbfs.idxmax() == 0 and rows.power_dbfs[0] > rows.power_dbfs[[-40, 40]].max() + 6


def test_the_power_map_peaks_where_the_beam_is_focused(example):
    rows = example("power_map.py", "position_m", 4).results
    assert json.loads(rows.position_m[rows.power_dbfs.idxmax()]) == [0.2, 0, 2]


def test_the_evm_falls_with_the_transmit_gain_as_noise_says(example):
    run = example("own_waveform.py", "tx_gain_db", 2)
    evm_db = run.results.pivot_table("evm_db", "tx_gain_db", "pattern")
    assert np.diff(evm_db["plain"])[:2] == pytest.approx(-6, abs=1.5)
    assert (evm_db["bench"] < evm_db["plain"]).all() and evm_db["bench"].min() < -20
    assert run.dataset["level"].shape[-1] == 300
