"""Reports of real sweeps, on rigs of any shape and with the user's own code."""

import re

import pytest

from testbed import load_rig, load_run, run_experiment
from testbed.experiments import report
from testbed.experiments.summary import summarise
from testbed.store.reports.page import Table
from tests.testbed.experiments.stored_runs import store_run

MINE = """
import pathlib
import numpy as np

pathlib.Path({marker!r}).touch()

def measure(rig, point):  # <script>
    if point["n"] == 2 and {stops}:
        raise KeyboardInterrupt
    return {{"level_db": point["n"], "h": np.full(9, 1j)}}
"""


def tables(run):
    blocks = [block for section in report._sections([run]) for block in section.blocks]
    return {block.header[0]: block for block in blocks if isinstance(block, Table)}


def test_a_report_shows_each_version_of_the_source_and_runs_none(tmp_path, cli):
    source, marker = tmp_path / "mine.py", tmp_path / "ran"
    experiment = {"measure": f"{source}:measure", "grid": {"n": [0, 1, 2]}}
    rig = load_rig("sim").with_keys({"tx.device": "none", "panel": {"device": "none"}})
    source.write_text(MINE.format(marker=str(marker), stops=True))
    with pytest.raises(KeyboardInterrupt):
        run_experiment(experiment, tmp_path / "run", rig=rig, workers=1, report=False)
    assert load_run(tmp_path / "run").dataset.h.count("h_index").values.tolist() == [9, 9, 0]
    source.write_text(MINE.format(marker=str(marker), stops=False))
    run_experiment(experiment, tmp_path / "run", rig=rig, workers=1, report=False, accept_changed_code=True)
    marker.unlink()
    cli("report", "run")
    page = (tmp_path / "run/report.html").read_text()
    assert not marker.exists() and "<script>" not in page and "changed after 2 points" in page
    assert re.findall(r"== 2 and (\w+)", page) == ["True", "False"]
    assert re.findall(r'alt="(.*?)"', page) == ["level_db", "h", "h-phase"]


def test_a_report_lists_every_device_and_the_gain_over_no_panel(tmp_path):
    converter = {"lo_hz": 24e9, "sideband": "upper"}
    tiles = [{"position_m": [right_m, 0, 0]} for right_m in (-0.1, 0.1)]
    keys = {
        "frequency_hz": 28e9,
        "tx.converter": converter,
        "rx.converter": converter,
        "receivers.eve": {"position_m": [-0.6, 0, 2.5], "converter": converter},
        "panel": {"device": "sim", "states": 4, "rows": 8, "columns": 8, "tiles": tiles},
        "instruments.turntable.device": "sim",
    }
    labels = ["no-panel", "bench"]
    experiment = {"measure": "power", "receivers": ["rx", "eve"], "grid": {"pattern": labels}, "compare": labels}
    run = run_experiment(experiment, tmp_path, rig=load_rig("sim").with_keys(keys), workers=1, report=False)
    found = tables(run)
    devices = {row[0]: (row[1], row[-1]) for row in found["Device"].rows}
    assert devices.keys() == {"tx", "rx", "eve", "panel", "turntable"} and devices["turntable"][0] == "instrument"
    assert devices["eve"] == ("receiver", "at (-0.6, 0, 2.5) m, converter with its LO at 24 GHz, upper sideband")
    assert devices["panel"][1] == "8 × 16 elements of 4 states, 2 tiles"
    swept_db = run.dataset.rx_power_dbfs.diff("pattern").item()
    assert float(found["Pattern"].rows[1][-1].split()[0]) == pytest.approx(swept_db, abs=1)
    assert f"{swept_db:+.1f} dB with 'bench'" in " ".join(summarise(run))
    assert list(run.figures()) == ["level", "gains", "patterns"]


def test_a_table_shows_no_negative_zero(tmp_path):
    table = tables(store_run(tmp_path / "run", {"step": [1, 2]}, lambda point: {"loss_db": -0.0}))["point"]
    assert [row[table.header.index("loss_db")] for row in table.rows] == ["0", "0"]
