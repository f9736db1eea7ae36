"""A function of the user's gets what ours get: a set rig, retries, workers, resuming and a record."""

import subprocess
import sys
import traceback

import numpy as np
import pytest
from distributed import LocalCluster
from jupyter_client.manager import start_new_kernel

from testbed import InputError, MeasurementError, load_rig, load_run, open_rig, run_experiment
from testbed.rig.hosting import host_roles

MINE = """
import numpy as np
from pathlib import Path

class Unlucky(Exception):
    pass

def turn(rig, angle_deg):
    rig.instruments["turntable"].turn(angle_deg)

def level(rig, point):
    if point.get("angle_deg") == 13:
        raise Unlucky("not at thirteen")
    rig.tx.transmit(0.5 * np.exp(2j * np.pi * np.arange(64) / 8))
    iq = rig.rx.capture(256).iq
    return {"level_db": 10 * np.log10(np.mean(np.abs(iq) ** 2)), "iq": iq}
"""
EXPERIMENT = """
rig = "rig.toml"
measure = "mine.py:level"
set.angle_deg = "mine.py:turn"
grid = { angle_deg = [0, 5, 13, 20], pattern = "search", search_budget = 16, repeats = 2 }
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.experiments.bench.FIRST_RETRY_WAIT_S", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "x.toml").write_text(EXPERIMENT)
    (tmp_path / "rig.toml").write_text('instruments.turntable.device = "sim"')

    def run_into(experiment, name="run", **options):
        return run_experiment(experiment, tmp_path / name, **{"workers": 1, "report": False} | options)

    return run_into


def rows_of(run):
    return run.results.drop(columns="finished_at").to_dict()


def state_of(rig):
    radios = [(radio.settings(), radio.chosen_gain_db) for radio in (rig.tx, rig.rx)]
    return repr([*radios, rig.tx.is_transmitting(), rig.panel.read_pattern().sum()])


def test_each_point_finds_the_same_rig_whatever_the_last_one_left(run):
    def untidy(rig, point):
        found = state_of(rig)
        rig.set_sample_rate(8e6)
        rig.rx.set_frequency(5.6e9)
        rig.tx.set_gain(-11)
        rig.rx.set_gain(3)
        rig.panel.set_pattern(np.ones((16, 16)))
        rig.tx.transmit(np.full(64, 0.5))
        if point.number == 1:
            raise MeasurementError("no use")
        return {"found": found}

    done = run({"measure": [untidy, "power"], "grid": {"repeats": 4, "pattern": "stripes:8"}})
    assert list(done.results.point) == [0, 2, 3] and done.results.found.nunique() == 1
    assert done.results.found[0].endswith("False, np.int64(128)]")
    tidy = run({"measure": "power", "grid": {"repeats": 4, "pattern": "stripes:8"}}, "tidy")
    assert list(done.results.power_dbfs) == list(tidy.results.power_dbfs[[0, 2, 3]])


def test_numbers_and_text_go_to_the_row_arrays_to_the_data_set_and_nothing_is_overwritten(run):
    def mixed(rig, point):
        late = {"late_db": np.float32(1.5)} if point["n"] else {}
        return {"n": 7, "ok": np.True_, "word": "007", "gain": 1j, "taps": [point["n"], 2], **late}

    done = run({"measure": mixed, "grid": {"n": [0, 1]}})
    assert done.results.loc[1, ["n", "measured_n", "ok", "word", "late_db"]].tolist() == [1, 7, 1, "007", 1.5]
    assert done.dataset["taps"].values.squeeze().tolist() == [[0, 2], [1, 2]]
    assert (done.dataset["gain"] == 1j).all()
    with pytest.raises(InputError, match=r"function has to return a dict.*returned 3\.0"):
        run({"measure": lambda rig, point: 3.0}, "bare")


def test_a_lost_link_to_an_own_instrument_is_retried(run):
    faults = [TimeoutError("no answer")]

    def flaky(rig, point):
        if faults:
            raise faults.pop()
        return {"level_db": 1}

    done = run({"measure": flaky})
    assert list(done.faults.recovered) == [1] and "in flaky" in done.faults.fault[0]


def test_an_open_rig_lends_its_settings_and_gets_them_back_silent_after_an_exception(run, tmp_path):
    def fails(rig, point):
        rig.tx.transmit(np.full(64, 0.5))
        return {"share": 1 / (5.5e9 - point["frequency_hz"])}

    experiment = {"measure": fails, "grid": {"frequency_hz": [5.4e9, 5.5e9]}}
    with open_rig("sim") as rig:
        rig.tx.set_gain(-33)
        rig.panel.set_pattern(np.eye(16))
        before = state_of(rig)
        with pytest.raises(ZeroDivisionError) as raised:
            run(experiment, rig=rig)
        assert state_of(rig) == before
        with pytest.raises(InputError, match="already open cannot be copied"):
            run(experiment, rig=rig, workers=2)
        with pytest.raises(InputError, match="opens the rig anew"):
            run({"grid": {"sim.seed": [1, 2]}}, "rooms", rig=rig)
    assert traceback.extract_tb(raised.tb)[-1].name == "fails"
    assert list(load_run(tmp_path / "run").results.tx_gain_db) == [-33]
    with pytest.raises(InputError, match="the rig is closed"):
        run(experiment, rig=rig)


@pytest.mark.filterwarnings("ignore:The search has not converged")  # its budget is small, to be quick
def test_mended_code_is_noticed_and_goes_on_only_when_accepted_which_the_record_shows(run, tmp_path):
    with pytest.raises(Exception, match="not at thirteen"):
        run("x.toml")
    (tmp_path / "mine.py").write_text(MINE.replace("== 13", "== 14"))
    with pytest.raises(InputError, match=r"(?s)the code of level, turn has changed.*its 4 rows.*\+.*== 14"):
        run("x.toml")
    done = run("x.toml", accept_changed_code=True)
    first, second = done.record.starts
    assert (done.missing_points, second.finished_points) == (0, 4)
    assert [(done.folder / start.code["level"].file).read_text().count("== 13") for start in (first, second)] == [1, 0]
    assert second.code["level"].file == second.code["turn"].file
    (tmp_path / "mine.py").unlink()
    assert rows_of(run(done.folder / "experiment.toml", "again")) == rows_of(done)


def test_code_that_has_given_no_row_may_change(run):
    with pytest.raises(KeyError, match="the grid has no axis m"):
        run({"measure": lambda rig, point: {"x": point["m"]}, "grid": {"n": [1]}})
    assert list(run({"measure": lambda rig, point: {"x": point["n"]}, "grid": {"n": [1]}}).results.x) == [1]


def test_a_copy_that_cannot_stand_alone_refuses_to_run(run):
    angles = []
    setter, measure = (lambda rig, value: angles.append(value)), (lambda rig, point: {"at_deg": angles[-1]})
    done = run({"measure": measure, "grid": {"angle_deg": [1, 2]}, "set": {"angle_deg": setter}}, workers=None)
    assert angles == [1, 2]
    with pytest.raises(InputError, match="this copy of function lacks angles"):
        run(done.folder / "experiment.toml", "again")


@pytest.mark.filterwarnings("ignore:The search has not converged")  # its budget is small, to be quick
def test_workers_and_a_cluster_without_the_file_give_the_same_rows_and_the_users_traceback(run, tmp_path):
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    (tmp_path / "y.toml").write_text(EXPERIMENT.replace("13", "14"))
    here = run("y.toml")
    with LocalCluster(**options, scheduler_kwargs=scheduler) as cluster:
        for done in (run("y.toml", "cores", workers=2), run("y.toml", "afar", cluster=cluster.scheduler_address)):
            assert rows_of(done) == rows_of(here) and done.dataset["iq"].equals(here.dataset["iq"])
        with pytest.raises(Exception, match="not at thirteen") as raised:
            run("x.toml", "failed", cluster=cluster.scheduler_address)
    assert 'mine.py", line 13, in level' in "".join(raised.value.__notes__)
    assert list(load_run(tmp_path / "failed").results.point[:4]) == [0, 1, 2, 3]


def test_the_command_shows_the_users_line_and_reporting_never_runs_the_code(run, tmp_path, cli):
    marking = MINE.replace('Unlucky("not at thirteen")', 'OSError("no such port")') + "Path('ran').touch()\n"
    (tmp_path / "mine.py").write_text(marking)
    done = subprocess.run([sys.executable, "-m", "testbed", "run", "x.toml"], capture_output=True, text=True)
    assert done.returncode == 1 and 'mine.py", line 13, in level' in done.stderr and "point 4" in done.stderr
    (tmp_path / "ran").unlink()
    cli("report", "runs/x")
    assert "def level" in (tmp_path / "runs/x/report.html").read_text() and not (tmp_path / "ran").exists()


def test_a_function_runs_beside_its_device_on_a_node_as_it_does_here(run, tmp_path):
    experiment = {"measure": "mine.py:level", "beside": "rx", "grid": {"tx_gain_db": [-20, -10], "pattern": "bench"}}
    with host_roles("sim", ["tx", "rx", "panel"], "tcp://127.0.0.1:0", code=["mine.py"]) as node:
        rig = load_rig("sim").with_keys({key: {"node": node.address} for key in ("tx", "rx", "panel")})
        afar = run(experiment, rig=rig)
    assert rows_of(afar) == rows_of(run(experiment, "here"))
    assert afar.results.level_db[1] > afar.results.level_db[0] + 6


def test_a_notebook_answers_a_request_and_its_function_is_kept_and_compared(tmp_path):
    cells = [
        "import testbed\nSCALE = 2\ndef scaled(rig, point):\n    return {'y': SCALE * point['n']}",
        "x = {'measure': scaled, 'grid': {'n': [1]}, 'ask': {'n': 'Set {value}'}}",
        "testbed.run_experiment(x, 'run', report=False)",
        "testbed.run_experiment(x, 'unattended', report=False)",
        "SCALE = 3\ntestbed.run_experiment(x, 'run', report=False)",
    ]
    manager, client = start_new_kernel(cwd=str(tmp_path))
    prompts = []

    def answer(message):
        prompts.append(message["content"]["prompt"])
        client.input("")

    try:
        replies = [
            client.execute_interactive(
                cell, allow_stdin="unattended" not in cell, stdin_hook=answer, output_hook=lambda _: None, timeout=120
            )["content"]
            for cell in cells
        ]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert [reply["status"] for reply in replies[:3]] == ["ok"] * 3 and prompts == ["Set 1. Then press Enter.\n"]
    assert "nobody can answer" in replies[3]["evalue"] and "+SCALE = 3" in replies[4]["evalue"]
    done = load_run(tmp_path / "run")
    assert "def scaled" in (done.folder / done.record.code["scaled"].file).read_text()
