"""Nothing finished is lost, and a broken or parallel run ends with the counts of an unbroken one."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
import tomli_w

from testbed import DeviceError, InputError, load_run, replay, run_experiment
from testbed.experiments.bench import Bench, PointOutcome
from testbed.experiments.job import load_job
from testbed.experiments.store import RunStore
from testbed.rig import load_rig
from testbed.rig.hosting import host_roles
from testbed.store.versions import versions

EXPERIMENT = {
    "order": "random",
    "reference_every": 9,
    "search_budget": 24,
    "grid": {"sim": {"seed": [1, 2]}, "pattern": ["search", "plain"], "esn0_db": [5, 7, 9], "repeats": 4},
    "stop": {"symbols": 100_000},
}
# The command stops itself after so many points, since on a busy machine it could finish before a test stopped it.
STOPPING_COMMAND = """
import itertools, os, signal, sys
from testbed.apps.cli.app import main
from testbed.experiments.store import RunStore

add, added, points = RunStore.add, itertools.count(1), int(sys.argv.pop(1))

def add_and_stop(store, outcome):
    add(store, outcome)
    if next(added) == points:
        os.kill(os.getpid(), signal.SIGSTOP)

RunStore.add = add_and_stop
main()
"""


def counts(folder):
    return load_run(folder).results.drop(columns="finished_at").to_dict()


def rows_written(folder):
    path = folder / "results.csv"
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return run_experiment(EXPERIMENT, tmp_path_factory.mktemp("unbroken"), workers=1, report=False).folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sweep.toml").write_text(tomli_w.dumps(EXPERIMENT))
    return tmp_path / "runs" / "sweep"


def test_the_same_command_resumes_after_kills_and_refuses_a_second_writer(unbroken, folder, tmp_path, cli):
    kept = b""
    for points, how in [(3, signal.SIGKILL), (17, signal.SIGINT), (20, signal.SIGKILL)]:
        command = [sys.executable, "-c", STOPPING_COMMAND, str(points), "run", "sweep.toml", "--workers", "2"]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        try:
            with pytest.raises(InputError, match="another process is writing"):
                run_experiment(EXPERIMENT, folder)
        finally:
            process.send_signal(how)
            process.send_signal(signal.SIGCONT)
        process.communicate()  # ends only when the workers, which share the pipe, are gone too
        assert 0 < rows_written(folder) < rows_written(unbroken)
        assert (folder / "results.csv").read_bytes().startswith(kept)
        kept = (folder / "results.csv").read_bytes()
    with (folder / "results.csv").open("ab") as file:
        file.write(b"54,2,55300")  # as a power cut leaves it
    assert json.loads(cli("run", "sweep.toml", "--json").stdout)["missing_points"] == 0
    assert (folder / "results.csv").read_bytes().startswith(kept)
    assert counts(folder) == counts(unbroken)


def test_a_full_disk_loses_nothing(unbroken, folder):
    """A file size limit fails a write part-way, as a full disk does."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    limit_bytes = (unbroken / "results.csv").stat().st_size * 9 // 10
    command = [sys.executable, "-m", "testbed", "run", "sweep.toml", "--workers", "1"]
    with RunStore(folder, *load_job(EXPERIMENT)):
        (folder / "constellations").mkdir()
        (folder / "constellations/qpsk.csv").write_text("i,q,esn0_db\n0,0,99\n")  # itself over the limit
        (folder / "run.json").write_bytes((unbroken / "run.json").read_bytes())
    failed = subprocess.run(command, cwd=folder.parents[1], preexec_fn=limit_files, capture_output=True, text=True)
    assert failed.returncode == 1 and "File too large" in failed.stderr and "resumes" in failed.stderr
    assert 40 < rows_written(folder) < 55 and (folder / "results.csv").read_bytes().endswith(b"\n")
    run_experiment(EXPERIMENT, folder, workers=1, report=False)
    assert counts(folder) == counts(unbroken)


def test_a_point_that_ends_before_its_turn_is_safe_too(unbroken, folder):
    job, plan = load_job(EXPERIMENT)
    bench = Bench(job)
    with RunStore(folder, job, plan) as store:
        store.begin(bench.check(plan))
        store.add(early := bench.measure(plan[5], None))
        store.add(PointOutcome(0, faults=["unplugged"]))
    bench.close()
    run = run_experiment(EXPERIMENT, folder, workers=1, report=False)
    assert run.results.finished_at[5] == early.row["finished_at"]
    assert list(run.faults.fault) == ["unplugged"]
    assert counts(folder) == counts(unbroken)


def test_a_column_added_by_the_user_shifts_nothing_and_a_removed_one_is_refused(unbroken, folder):
    shutil.copytree(unbroken, folder)
    started = pd.read_csv(unbroken / "results.csv", dtype=str).head(52)
    started.drop(columns="ser").to_csv(folder / "results.csv", index=False)
    with pytest.raises(InputError, match="lost its column ser"):
        run_experiment(EXPERIMENT, folder, workers=1, report=False)
    started.to_csv(folder / "results.csv", index_label="mine", encoding="utf-8-sig")
    rows = run_experiment(EXPERIMENT, folder, workers=1, report=False).results
    assert rows.drop(columns=["mine", "finished_at"]).to_dict() == counts(unbroken)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.rstrip(),
        lambda text: text.replace("\r\n", "\r"),
        lambda text: text.replace("\r\n", "\n") + "\n",
    ],
    ids=["no last line break", "carriage returns", "blank last line"],
)
def test_results_saved_again_by_an_editor_lose_no_row(unbroken, folder, saved):
    shutil.copytree(unbroken, folder)
    lines = (unbroken / "results.csv").read_bytes().decode().splitlines(keepends=True)
    (folder / "results.csv").write_bytes(saved("".join(lines[:-1])).encode())
    kept = load_run(folder).results
    assert len(kept) == len(lines) - 2
    resumed = run_experiment(EXPERIMENT, folder, workers=1, report=False)
    assert resumed.results.iloc[:-1].equals(kept) and counts(folder) == counts(unbroken)


def test_results_that_a_spreadsheet_changed_are_refused_untouched(unbroken, folder):
    shutil.copytree(unbroken, folder)
    rows, path = load_run(unbroken).results, folder / "results.csv"
    for options in ({"sep": ";"}, {"encoding": "utf-16"}):
        rows.to_csv(path, index=False, **options)
        before = path.read_bytes()
        with pytest.raises(InputError, match="not as the run wrote it"):
            run_experiment(EXPERIMENT, folder, workers=1)
        assert path.read_bytes() == before
    for changed in (rows.drop(columns="ser"), rows.assign(ser="1,5E-03")):
        changed.to_csv(path, index=False)
        with pytest.raises(InputError, match="not as the run wrote it"):
            load_run(folder).write_report()


def test_a_run_goes_on_while_a_spreadsheet_locks_its_results(tmp_path, monkeypatch):
    def locked(rows, line):
        raise PermissionError(13, "Permission denied", str(rows.path))

    def lock_after_two(task, done, total):
        if done == 2:
            monkeypatch.setattr("testbed.store.rows.Rows._append", locked)

    experiment, options = {"measure": "power", "grid": {"repeats": 5}}, {"workers": 1, "report": False}
    with pytest.raises(PermissionError, match="Close the program"):
        run_experiment(experiment, tmp_path, progress=lock_after_two, **options)
    monkeypatch.undo()
    resumed = run_experiment(experiment, tmp_path, **options)
    assert list(resumed.results.point) == [0, 1, 2, 3, 4] and len(resumed.record.starts) == 1


def test_a_finished_run_takes_a_new_title(unbroken, folder):
    shutil.copytree(unbroken, folder)
    assert (
        run_experiment(EXPERIMENT | {"title": "renamed"}, folder, report=False).record.experiment["title"] == "renamed"
    )


def test_a_changed_experiment_or_a_strangers_folder_is_refused_untouched(unbroken, tmp_path):
    before = {path: path.read_bytes() for path in unbroken.glob("[!.]*.*")}
    changes = {
        r"experiment\.stop\.errors was 100 and is now 200": ({"stop": {"errors": 200, "symbols": 100_000}}, None),
        r"experiment\.seed was 0": ({"seed": 1}, None),
        r"settings\.sim\.tx\.clock_ppm was 12": ({}, load_rig("sim").with_keys({"sim.tx.clock_ppm": 1})),
    }
    for message, (change, rig) in changes.items():
        with pytest.raises(InputError, match=message):
            run_experiment(EXPERIMENT | change, unbroken, rig=rig)
    run_experiment(EXPERIMENT | {"retries": 9}, unbroken, report=False)
    assert before == {path: path.read_bytes() for path in before}
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="is not a run"):
        run_experiment(EXPERIMENT, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_keys_that_a_run_does_not_record_count_as_their_defaults_and_its_software_does_not_count(tmp_path):
    experiment, options = {"measure": "power", "grid": {"repeats": 3}}, {"workers": 1, "report": False}
    expected = counts(run_experiment(experiment, tmp_path, **options).folder)
    record = json.loads((tmp_path / "run.json").read_text())
    rig = record["rig"]
    del rig["settings"]["sim"]["room"], rig["settings"]["sim"]["tx"]["smoothness"], rig["layout"]["pitch_x_m"]
    del record["experiment"]["simulated_point_s"], record["settings"]["experiment"]["simulated_point_s"]
    rig["nodes"] = {"rx": {"numpy": "1.0"}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    (tmp_path / "results.csv").write_bytes(b"".join((tmp_path / "results.csv").read_bytes().splitlines(True)[:2]))
    with pytest.raises(InputError, match=r"settings\.sim\.room\.scatterers was 8 and is now 2\. Undo"):
        run_experiment(experiment, tmp_path, rig=load_rig("sim").with_keys({"sim.room.scatterers": 2}), **options)
    assert counts(run_experiment(experiment, tmp_path, **options).folder) == expected


def test_a_node_that_stays_dead_is_recorded_and_the_run_resumes_at_its_new_address(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.rig.nodes.client.CONNECT_DEADLINE_S", 0.3)
    experiment = {"measure": "power", "retries": 0, "grid": {"repeats": 8}}

    def run(node, **options):
        rig = load_rig("sim").with_keys({key: {"node": node.address} for key in ("tx", "rx", "panel")})
        return run_experiment(experiment, tmp_path / "run", rig=rig, report=False, **options)

    with (
        host_roles("sim", ["tx", "rx", "ris"], "tcp://127.0.0.1:0") as node,
        pytest.raises(DeviceError, match="resumes"),
    ):
        run(node, progress=lambda task, done, total: done == 2 and node.close())
    assert list(load_run(tmp_path / "run").faults.point) == [2, 3, 4]
    with host_roles("sim", ["tx", "rx", "ris"], "tcp://127.0.0.1:0") as node:
        run(node)
    assert [start.nodes["rx"] for start in load_run(tmp_path / "run").record.starts] == [versions()] * 2
    assert counts(tmp_path / "run") == counts(
        run_experiment(experiment, tmp_path / "local", workers=1, report=False).folder
    )


def test_a_cluster_that_loses_a_worker_gives_the_same_counts(unbroken, folder):
    from distributed import LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        victim = cluster.workers[0].pid

        def kill_a_worker(task, done, total):
            if (task, done) == ("Measuring points", 10):
                os.kill(victim, signal.SIGKILL)

        run_experiment(EXPERIMENT, folder, cluster=cluster.scheduler_address, report=False, progress=kill_a_worker)
        recorded = {"record": True, "grid": {"repeats": 2}, "stop": {"symbols": 8000}}
        afar = run_experiment(recorded, folder.with_name("afar"), cluster=cluster.scheduler_address, report=False)
    assert counts(folder) == counts(unbroken)
    here = run_experiment(recorded, folder.with_name("here"), workers=1, report=False)
    for name in ("recordings/point-000000.sigmf-data", "recordings/point-000001.sigmf-data"):
        assert (afar.folder / name).read_bytes() == (here.folder / name).read_bytes()
        assert replay(afar.folder / name).tally == replay(here.folder / name).tally
    with pytest.raises(InputError, match="sends back at most 500 MB"):
        run_experiment(recorded | {"stop": {"symbols": 10**8}}, folder.with_name("huge"), cluster="tcp://127.0.0.1:1")


def test_a_node_that_comes_back_with_other_faults_does_not_resume_the_run(tmp_path):
    def run(bench):
        with host_roles(bench, ["tx", "rx", "ris"], "tcp://127.0.0.1:0") as node:
            rig = load_rig("sim").with_keys({key: {"node": node.address} for key in ("tx", "rx", "panel")})
            run_experiment({"measure": "power"}, tmp_path, rig=rig, report=False)

    run("sim")
    (tmp_path / "results.csv").unlink()
    with pytest.raises(InputError, match=r"devices\.tx\.serial was sim-tx-1 and is now sim-tx-1-"):
        run(load_rig("sim").with_keys({"sim.tx.iq_gain_db": 1}))
