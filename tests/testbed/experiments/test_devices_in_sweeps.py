"""What a sweep's rows and folder say of analysers, named receivers, hosted stages and the user's classes."""

import shutil

import numpy as np
import pytest

from testbed import InputError, load_rig, load_run, open_rig, run_experiment
from testbed.experiments.drift import describe_drift, reference_tracks
from testbed.rig import RigSettings
from testbed.rig.hosting import host_roles
from testbed.rig.live.feed import LiveFeed

SIM = load_rig("sim")
MINE = """
import testbed
from probe_scale import SCALE

class Probe(testbed.Instrument):
    def __init__(self, setup):
        super().__init__(setup.name)

    def volts(self):
        return 2 * SCALE
"""


@pytest.fixture
def run(tmp_path):
    def run_into(experiment, name="run", **options):
        return run_experiment(experiment, tmp_path / name, **{"workers": 1, "report": False} | options)

    return run_into


def read_probe(rig, point):
    return {"probe_v": rig.instruments["probe"].volts()}


def interrupt_after_a_point(task, done, total):
    if (task, done) == ("Measuring points", 1):
        raise KeyboardInterrupt


def test_an_analyser_gives_s21_and_no_full_scale(run):
    rig = SIM.with_keys({"instruments.analyser.device": "sim"})
    with open_rig(rig) as opened:
        expected_db = 20 * np.log10(abs(opened.stage.s21([rig.frequency_hz])[0]))
    experiment = {"measure": "power", "receivers": ["analyser"], "grid": {"repeats": 2}, "reference_every": 1}
    alone = run(experiment, rig=rig)
    assert alone.results.s21_db.to_numpy() == pytest.approx(expected_db, abs=0.3)
    assert not [name for name in alone.results if "dbfs" in name] and alone.dataset.s21_db.units == "dB"
    assert [track.name for track in reference_tracks(alone)] == ["the power"] and "agree" in describe_drift(alone)[0]
    both = run(experiment | {"receivers": ["rx", "analyser"]}, "both", rig=rig)
    assert {"rx_power_dbfs", "rx_noise_dbfs", "analyser_s21_db", "analyser_s21_high_db"} <= set(both.results)
    assert [track.name for track in reference_tracks(both)] == ["the power at rx", "the power at analyser"]


def test_the_live_view_shows_the_samples_of_the_receiver_that_is_read(run, monkeypatch):
    shown = {}
    monkeypatch.setattr(LiveFeed, "show", lambda _, **fields: shown.update(fields))
    rig = SIM.with_keys({"receivers.eve": {"position_m": [-0.6, 0, 2.5], "gain_db": 25}})
    run({"measure": "power", "receivers": ["eve"]}, rig=rig)
    assert shown["level_source"] == "eve"
    assert 10 * np.log10(np.mean(abs(shown["iq"]) ** 2)) == pytest.approx(shown["power_dbfs"], abs=1)


@pytest.mark.parametrize("measure", [["power", "errors"], ["errors", "power"]])
def test_a_power_keeps_its_gain_beside_a_measurement_that_changes_it(run, measure):
    alone = run({"measure": "power"}, "alone").results.iloc[0]
    row = run({"measure": measure, "grid": {"esn0_db": 5}}).results.iloc[0]
    assert row.power_dbfs - row.tx_gain_db == pytest.approx(alone.power_dbfs - alone.tx_gain_db, abs=0.3)
    assert row.errors_tx_gain_db < row.tx_gain_db - 10


def test_two_measurements_that_return_the_name_of_an_axis_both_keep_it(run):
    def first(rig, point):
        return {"x_m": 1}

    def second(rig, point):
        return {"x_m": 2}

    row = run({"measure": [first, second], "grid": {"x_m": [0]}}).results.iloc[0]
    assert (row.x_m, row.measured_x_m, row.second_measured_x_m) == (0, 1, 2)


def test_a_name_that_one_measurement_leaves_out_is_not_filled_by_another(run, tmp_path):
    def first(rig, point):
        return {} if point.number else {"evm_db": -1}

    def second(rig, point):
        return {"evm_db": -2}

    for _ in ("a start", "a resumption"):
        with pytest.raises(InputError, match="first and second both return evm_db"):
            run({"measure": [first, second], "grid": {"repeats": 2}})
    assert list(load_run(tmp_path / "run").results.evm_db) == [-1]


def test_a_data_set_states_the_carrier_that_a_setter_chose(run):
    def tune(rig, carrier_ghz):
        rig.set_frequency(carrier_ghz * 1e9)

    grid = {"carrier_ghz": [5.25, 5.75], "pattern": "plain"}
    dataset = run({"measure": "power", "grid": grid, "set": {"carrier_ghz": tune}}).dataset
    assert dataset.frequency_hz.values.tolist() == [5.25e9, 5.75e9]


def test_a_panel_that_a_killed_run_left_out_of_a_hosted_bench_is_put_back(run):
    experiment = {"measure": "power"}
    with host_roles(SIM, ["tx", "rx", "panel"], "tcp://127.0.0.1:0") as node:
        rig = RigSettings.from_table({name: {"node": node.address} for name in ("tx", "rx", "panel")}, "rig")
        before = run(experiment, "before", rig=rig)
        with open_rig(rig) as opened:
            opened.stage.set_panel_present(False)
        after = run(experiment, "after", rig=rig)
    assert after.results.power_dbfs[0] == pytest.approx(before.results.power_dbfs[0], abs=0.5)


def test_a_class_is_kept_may_move_and_is_noticed_when_edited(run, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/mine.py").write_text(MINE)
    (tmp_path / "lab/probe_scale.py").write_text("SCALE = 1")
    (tmp_path / "lab/rig.toml").write_text('instruments.probe.device = "mine.py:Probe"')
    experiment = {"measure": read_probe, "grid": {"repeats": 3}}
    with pytest.raises(KeyboardInterrupt):
        run(experiment, rig=tmp_path / "lab/rig.toml", progress=interrupt_after_a_point)
    shutil.copytree(tmp_path / "run", tmp_path / "edited")
    moved = (tmp_path / "lab").rename(tmp_path / "moved")
    assert list(run(experiment, rig=moved / "rig.toml").results.probe_v) == [2, 2, 2]

    (moved / "probe_scale.py").write_text("SCALE = 10")
    with pytest.raises(InputError, match=r"(?s)the code of probe\.device has changed.*\+SCALE = 10"):
        run(experiment, "edited", rig=moved / "rig.toml")
    edited = run(experiment, "edited", rig=moved / "rig.toml", accept_changed_code=True)
    assert list(edited.results.probe_v) == [2, 20, 20]

    far = (tmp_path / "run").rename(tmp_path / "far")
    assert list(run(far / "experiment.toml", "again").results.probe_v) == [2, 2, 2]


def test_an_exception_while_a_file_loads_names_its_line(run, tmp_path):
    (tmp_path / "broken.py").write_text("import math\n\nLIMIT = math.sqrt(-1)\n")
    with pytest.raises(InputError, match=r'(?s)ValueError.*broken\.py", line 3.*LIMIT = '):
        run({"measure": f"{tmp_path}/broken.py:level"})
