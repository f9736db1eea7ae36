"""Real Dask workers, in processes with a folder and a copy of the package of their own."""

import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import LocalCluster

import testbed
from testbed import DeviceError, InputError, calibrate_rig, load_rig, load_run, run_experiment
from testbed.experiments.batches import Task
from testbed.experiments.preparing import prepare_job
from testbed.experiments.workers import _join, _measure
from testbed.store.processes import worker_processes
from testbed.store.versions import versions

SOURCE = Path(testbed.__file__).parents[1]
EXPERIMENT = {"grid": {"scheme": "16qam", "repeats": 6}, "stop": {"symbols": 4000}}


def counts(run):
    return run.results.drop(columns="finished_at").to_dict()


@pytest.fixture
def cluster():
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler) as empty:
        yield empty


@pytest.fixture
def join(cluster, tmp_path):
    """Starts a worker on the package in `source`, in a folder of its own, and returns its address and process."""
    processes = []
    (tmp_path / "afar").mkdir()

    def start(source=SOURCE):
        before = set(cluster.scheduler.workers)
        options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
        options = {"cwd": tmp_path / "afar", "env": os.environ | {"PYTHONPATH": str(source)}}
        processes.append(subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], **options))
        while not (joined := set(cluster.scheduler.workers) - before):
            assert processes[-1].poll() is None
            time.sleep(0.02)
        return joined.pop(), processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def other_code(tmp_path):
    for package in ("calibration", "firmware_interface", "sim", "testbed"):
        shutil.copytree(SOURCE / package, tmp_path / "other" / package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "other" / "testbed" / "experiments" / "cluster.py").unlink()
    return tmp_path / "other"


def test_the_profile_travels_with_the_points_and_the_workers_are_recorded(cluster, join, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = load_rig("sim").with_keys({"sim.tx.clock_ppm": 40})
    profile = calibrate_rig(bench, "calibration", only=["clock"]).profile_path
    rig = bench.with_keys({"profile": "profile.json"})
    experiment = EXPERIMENT | {"grid": {"sim.room.obstruction_db": [10, 20, 30], "repeats": 2}}
    shutil.copy(profile, "profile.json")
    expected = counts(run_experiment(experiment, "here", rig=rig, workers=1, report=False))
    assert max(map(abs, expected["cfo_hz"].values())) < 1000

    def spoil_the_profile(task, done, total):
        Path("profile.json").write_text("another file")

    worker, _ = join()
    Path("afar/profile.json").write_text("another file")
    for name, options in {"cluster": {"cluster": cluster.scheduler_address}, "reopened": {"workers": 1}}.items():
        shutil.copy(profile, "profile.json")
        run = run_experiment(experiment, name, rig=rig, report=False, progress=spoil_the_profile, **options)
        assert counts(run) == expected
        assert (run.folder / "rig.toml").read_bytes() == Path("here/rig.toml").read_bytes()
    assert load_run("cluster").record.starts[0].workers == {worker: versions()}


@pytest.mark.parametrize("states_its_code", [True, False], ids=["an edited copy", "like release 0.1.0"])
def test_a_worker_with_other_code_is_refused_by_name_before_anything_is_written(
    cluster, join, other_code, tmp_path, states_its_code
):
    if not states_its_code:
        (other_code / "testbed" / "store" / "versions.py").write_text(
            "def versions():\n    return {'ris-testbed': '0.1.0'}\n"
        )
    worker, _ = join(other_code)
    with pytest.raises(InputError, match=f"{worker} runs other code.*{versions()['code']}.*restart the worker"):
        run_experiment(EXPERIMENT, tmp_path / "run", cluster=cluster.scheduler_address)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("is_seen_joining", [True, False])
def test_a_late_worker_that_cannot_load_the_package_measures_nothing(
    cluster, join, other_code, tmp_path, monkeypatch, is_seen_joining
):
    (other_code / "testbed" / "store" / "versions.py").unlink()
    if not is_seen_joining:
        monkeypatch.setattr("distributed.Client.run", lambda *arguments, **options: {})
    late = []

    def join_once(task, done, total):
        if not late:
            late.extend(join(other_code))

    with pytest.raises(InputError, match=r"cannot run this ris-testbed.*ModuleNotFoundError") as refusal:
        run_experiment(EXPERIMENT, tmp_path / "run", cluster=cluster.scheduler_address, progress=join_once)
    assert late[0] in str(refusal.value) and not (tmp_path / "run" / "results.csv").exists()


def test_a_cluster_without_workers_says_so_and_gives_up(cluster, join, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("testbed.experiments.cluster.WORKER_START_S", 0.2)
    experiment, options = EXPERIMENT | {"retries": 0}, {"cluster": cluster.scheduler_address, "report": False}
    with pytest.raises(DeviceError, match=r"no workers for 0\.2 s.*dask worker"):
        run_experiment(experiment, tmp_path / "run", **options)
    assert f"the cluster at {cluster.scheduler_address} has no workers" in caplog.text
    _, only_worker = join()
    with pytest.raises(DeviceError, match="no workers"):
        run_experiment(
            experiment, tmp_path / "run", progress=lambda _, done, __: done and only_worker.kill(), **options
        )
    resumed = run_experiment(experiment, tmp_path / "run", workers=1, report=False)
    assert counts(resumed) == counts(run_experiment(experiment, tmp_path / "here", workers=1, report=False))


def test_a_worker_process_keeps_the_profile_that_the_run_began_with(tmp_path):
    bench = load_rig("sim").with_keys({"sim.tx.clock_ppm": 40})
    path = calibrate_rig(bench, tmp_path / "calibration", only=["clock"]).profile_path
    job, plan = prepare_job(EXPERIMENT, bench.with_keys({"profile": str(path)}), None)
    path.unlink()
    with worker_processes(1) as (process,):
        process.submit(_join, versions()["code"], pickle.dumps(job), None).result()
        assert abs(process.submit(_measure, Task([plan[0]], {0: None})).result()[0].row["cfo_hz"]) < 1000


def test_a_worker_process_refuses_a_source_that_changed_under_the_command():
    with worker_processes(1) as (process,), pytest.raises(InputError, match="has changed since this program started"):
        process.submit(_join, "0123456789abcdef", pickle.dumps(None), None).result()
