"""Each case is a real interpreter, started in a user's folder."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from testbed.name_clashes import PACKAGES

ROOT = Path(__file__).parents[2]
MUST_NOT_RUN = 'raise SystemExit(f"{__file__} was run")'
LOADS_ALL_THREE = "from calibration.estimates import Estimate\nprint(testbed.load_rig('sim').rx_gain_db)\n"
USERS_MODULE = "noise = devices = errors = settings = estimates = 'mine'\nclass Result: pass\n"


@pytest.fixture
def python(tmp_path):
    """As after an installation, the packages come later on the path than the script's folder."""

    def run(files, *arguments, status=0):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(dedent(text))
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout.split()

    return run


def siblings(text=MUST_NOT_RUN):
    return {f"{name}.py": text for name in PACKAGES}


@pytest.mark.parametrize("arguments", [["calibration.py"], ["-m", "sim"], ["firmware_interface.py"]], ids=str)
def test_a_script_with_a_packages_name_runs_once_and_no_sibling_runs(python, arguments):
    name = arguments[-1].removesuffix(".py")
    script = f"print('started')\nimport testbed\nimport {name}\n" + LOADS_ALL_THREE
    assert python(siblings() | {f"{name}.py": script}, *arguments) == ["started", "40.0"]


def test_the_command_line_runs_among_such_files(python):
    assert python(siblings(), "-m", "testbed", "--version")[0] == "ris-testbed"


def test_folders_with_the_packages_names_are_passed_over(python):
    files = {"sim/__init__.py": MUST_NOT_RUN, "sim/settings.py": MUST_NOT_RUN, "calibration/profile.json": "{}"}
    unpickles = "import pickle\npickle.loads(pickle.dumps(testbed.load_rig('sim')))"
    assert python(files | {"testbed/notes.txt": ""}, "-c", "import testbed\n" + LOADS_ALL_THREE + unpickles) == ["40.0"]


@pytest.mark.parametrize("first", ["", "import testbed", "import testbed; testbed.load_rig('sim')"])
def test_the_users_own_modules_are_imported_whole_before_or_after_ours(python, first):
    script = f"""
        {first}
        import importlib, pickle
        import calibration, firmware_interface, sim
        import testbed
        from sim import noise
        import sim.streams

        importlib.reload(sim)
        rig, result = pickle.loads(pickle.dumps([testbed.load_rig("sim"), sim.Result()]))
        from calibration.estimates import Estimate

        print(noise, sim.settings, calibration.estimates, firmware_interface.errors)
        print(type(result) is sim.Result, rig.frequency_hz, sim.streams.__name__)
    """
    printed = python(siblings(USERS_MODULE) | {"main.py": script}, "main.py")
    assert printed == [*["mine"] * 4, "True", "5530000000.0", "sim.streams"]


@pytest.mark.parametrize("first", ["", "import testbed"])
def test_a_users_package_that_uses_the_testbed_keeps_its_submodules(python, first):
    files = {
        "sim/__init__.py": "import testbed\nrig = testbed.load_rig('sim')\nfrom . import sweep",
        "sim/sweep.py": "steps = 7",
    }
    script = f"{first}\nfrom sim.sweep import steps\nimport sim\nprint(steps, sim.rig.rx_gain_db)"
    assert python(files, "-c", script) == ["7", "40.0"]


@pytest.mark.parametrize("script", ["import sim.settings, testbed", "import testbed\nfrom sim.settings import gain"])
def test_two_submodules_of_one_name_are_refused_with_the_users_file(python, tmp_path, script):
    error = python({"sim/__init__.py": "", "sim/settings.py": "gain = 3"}, "-c", script, status=1).splitlines()[-1]
    assert str(tmp_path / "sim" / "settings.py") in error and "rename your folder sim" in error


def test_a_module_that_came_onto_the_path_too_late_is_named(python, tmp_path):
    script = "import os, testbed\nos.chdir('lab')\nimport sim\nsim.run()"
    assert f"hides {tmp_path / 'lab' / 'sim.py'}: rename" in python({"lab/sim.py": ""}, "-c", script, status=1)


def test_a_users_module_that_failed_is_tried_again_and_spoils_nothing(python):
    script = """
        import testbed
        for attempt in range(2):
            try:
                import sim
            except ZeroDivisionError:
                print("failed")
        print(testbed.load_rig("sim").rx_gain_db)
    """
    assert python({"sim.py": "1 / 0", "main.py": script}, "main.py") == ["failed", "failed", "40.0"]


def test_a_rig_opens_in_the_script_its_workers_and_the_emulators(python, libiio):
    script = """
        import sim
        import testbed
        from testbed.store.processes import worker_processes

        def captured(rig):
            with testbed.open_rig(rig) as opened:
                return len(opened.rx.capture(64).iq)

        with worker_processes(1) as (worker,):
            in_worker = worker.submit(captured, testbed.load_rig("sim"))
            print(captured("emulated"), captured("sim"), in_worker.result(), sim.devices)
    """
    files = siblings() | {"sim.py": USERS_MODULE, "calibration.py": script}
    assert python(files, "calibration.py") == ["64", "64", "64", "mine"]


def test_without_a_clash_pythons_import_is_left_alone(python):
    assert python({}, "-c", "import testbed; print(type(__import__).__name__)") == ["builtin_function_or_method"]


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_defines_nothing_that_a_users_module_would_hide(name):
    (docstring,) = ast.parse((ROOT / name / "__init__.py").read_text()).body
    assert isinstance(docstring, ast.Expr)
