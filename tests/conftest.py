import ctypes.util
import gc
import json
import os
import subprocess
import sys
import uuid

import loky
import pytest

from testbed.rig import unconfirmed

# Tests already run one per core.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# Container images often forbid bytecode files, and each of the suite's many processes would then compile the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

COMMAND = [sys.executable, "-m", "testbed"]

# Python's own are 700, 10 and 10, at which the collector takes a sixth of the suite's time.
COLLECTOR_THRESHOLDS = (50_000, 10, 100)


def pytest_addoption(parser):
    parser.addoption("--rig", metavar="FILE", help="run the contract suite, and nothing else, on this rig")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait on emulators and deadlines, so one more worker than cores keeps every core busy."""
    return loky.cpu_count() + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lasts until the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(*COLLECTOR_THRESHOLDS)
        gc.enable()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rig"):
        items[:] = [item for item in items if item.path.name == "test_contract.py"]


@pytest.fixture(scope="session", autouse=True)
def session_state_folder(tmp_path_factory):
    """A bare `silence` must never learn of the user's own radios, nor the user's of a test's emulators."""
    os.environ["RIS_TESTBED_STATE"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """Each test has its own record of transmitters, since another test may since have got an emulator's port."""
    folder = tmp_path_factory.getbasetemp() / "states" / uuid.uuid4().hex
    monkeypatch.setenv("RIS_TESTBED_STATE", str(folder))
    yield folder
    unconfirmed.TRANSMITTERS.clear()


@pytest.fixture(scope="session")
def libiio():
    if not ctypes.util.find_library("iio"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("libiio is not installed: see docs/bench.md")


@pytest.fixture
def cli(tmp_path):
    """Runs `ris-testbed` in an empty folder, and checks its exit status."""

    def run(*arguments, status=0):
        done = subprocess.run([*COMMAND, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def start(tmp_path):
    """Starts `ris-testbed` in the background. With `ready`, waits for its JSON line and keeps that as `.ready`."""
    processes = []

    def run(*arguments, ready=True):
        process = subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        if ready:
            process.ready = json.loads(process.stdout.readline())
        return process

    yield run
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()
