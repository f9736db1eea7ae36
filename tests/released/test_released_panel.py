"""A run begun on release 0.1.0 goes on with that release's simulated panel, though the default one has changed."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import testbed
from testbed.experiments.setup_tables import differences_table
from testbed.rig.released_panel import as_begun
from tests.released.write_captures import RUNS, captures

RELEASED, RESUMED = (Path(__file__).with_name(name) for name in ("0.1.0", "resumed"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "stored"))


@pytest.mark.parametrize(("run", "rig_file"), RUNS.items())
def test_its_rig_gives_the_samples_that_the_release_gave(run, rig_file):
    today, released = testbed.load_rig(RELEASED / rig_file), np.load(RESUMED / "captures.npz")[run]
    steps_off = np.abs(captures(as_begun(today, RELEASED / run)) - released)
    # The last bit of a float differs between processors, which can tip the converter's rounding.
    assert steps_off.max() <= 1 and steps_off.mean() < 0.002
    assert (captures(today) != released).mean() > 0.5


@pytest.mark.parametrize("experiment", ["{measure}.toml", "killed-{measure}-run/experiment.toml"])
@pytest.mark.parametrize(("measure", "column"), [("power", "power_dbfs"), ("scenario", "pl20_db")])
def test_its_remaining_points_read_what_the_release_read(stored, measure, column, experiment):
    for _ in range(2):  # the second start finds today's keys in the record
        run = testbed.run_experiment(
            experiment.format(measure=measure), f"killed-{measure}-run", workers=1, report=False
        )
    released = pd.read_csv(RESUMED / f"{measure}.csv")
    assert run.results[column].to_numpy() == pytest.approx(released[column].to_numpy(), abs=0.03)
    panel = testbed.load_rig(f"killed-{measure}-run/rig.toml").sim.panel
    assert (panel.static_reflection, panel.coupling_in_column, panel.wideband) == ((0, 0.5), (0, 0), False)


def test_a_panel_that_is_stated_otherwise_is_refused_as_a_change(stored):
    rig = testbed.load_rig("small-panel.toml").with_keys({"sim.panel.coupling_in_row": [0.1, 0]})
    with pytest.raises(testbed.InputError, match="coupling_in_row"):
        testbed.run_experiment("power.toml", "killed-power-run", rig=rig, workers=1, report=False)


def test_a_repeat_from_its_folder_reads_what_the_release_read_and_has_its_set_up(stored):
    again = testbed.run_experiment("killed-power-run/experiment.toml", "again", workers=1, report=False)
    released = pd.read_csv(RESUMED / "power.csv")
    assert again.results["power_dbfs"].to_numpy() == pytest.approx(released["power_dbfs"].to_numpy(), abs=0.03)
    keys = [str(row[0]) for row in differences_table([testbed.load_run("killed-power-run"), again]).rows]
    assert not [key for key in keys if key.startswith("rig.")]
    assert "experiment.transmitter" not in keys
