"""The user's functions and services on a node process that was started with their file."""

import json
import runpy
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

from firmware_interface.user_code import load_reference
from testbed import DeviceError, InputError, PowerMeter, RisTestbedError, load_rig, open_rig, run_beside, run_experiment
from testbed.rig.hosting import host_roles
from testbed.rig.nodes.function_service import FunctionService, Loan
from tests.conftest import COMMAND
from tests.tones import read_tone

ANY_PORT = "tcp://127.0.0.1:0"
MINE = """
import sys
import time
from os import getpid

import numpy as np
import testbed
from calibration.measure.tone import tone

SAMPLES = 4096
SCALES = {"level": 1.0}


class Overheated(OSError):
    pass


def level(devices, point):
    devices.tx.set_gain(point["gain_db"])
    devices.tx.transmit(tone())
    iq = devices.rx.capture(SAMPLES).iq
    return {"level": SCALES["level"] * np.var(iq), "iq": iq, "point": point, "names": np.array(list(devices.devices))}


def power(devices, point):
    devices.tx.transmit(tone())
    iq = devices.rx.capture(SAMPLES).iq
    return {"power_dbfs": 10 * np.log10(np.var(iq)), "iq": iq, "process": getpid()}


def where(devices, point):
    time.sleep(point.get("wait_s", 0))
    return {"process": getpid()}


def retune(devices, point):
    for radio in (devices.tx, devices.rx):
        radio.tune(5.874e9, 1e6)  # only this lower rate allows a carrier so near the edge of the band
    devices.rx.set_gain(31)
    devices.tx.stop()
    return {}


def labelled(devices, point):
    import xarray

    return {"taps": xarray.DataArray([1j, 2], {"delay_s": [0, 1e-6]}, attrs={"units": "V"})}


def fail(devices, point):
    match point["how"]:
        case "key":
            return point["absent"]
        case "own":
            raise Overheated("80 degrees")
        case "exit":
            sys.exit(3)
        case "device":
            raise testbed.DeviceError("it fell over", "rx")
        case "file":
            open("no such file")
        case "object":
            return {"taps": object()}
    return 1.0


def jam(devices, point):
    devices.tx.set_gain(-20)
    while True:
        devices.tx.transmit(tone())
        time.sleep(0.01)


class Meter(testbed.Service):
    role = "rx"
    extra = 1

    def samples(self) -> int:
        return len(self.rx.capture(SAMPLES + self.extra).iq)

    def fail(self) -> None:
        return {}["absent"]
"""


def behind(address, **keys):
    return load_rig("sim").with_keys({key: {"node": address} for key in ("tx", "rx", "panel")} | keys)


@contextmanager
def process(*command, cwd):
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE) as started:
        try:
            yield started
        finally:
            started.kill()


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    (folder / "mine.py").write_text(MINE)
    with process(*COMMAND, "node", "--bind", ANY_PORT, "--code", "mine.py", cwd=folder) as started:
        started.ready = json.loads(started.stdout.readline())
        (folder / "mine.py").write_text("raise SystemExit")  # the node keeps to what it was started with
        yield started


@pytest.fixture
def mine(tmp_path):
    """The coordinator's copy, in which only a comment differs."""
    path = tmp_path / "mine.py"
    path.write_text(f"# on the coordinator\n{MINE}")
    return path


@pytest.fixture
def remote(node):
    with open_rig(behind(node.ready["address"])) as rig:
        yield rig


@pytest.fixture(params=["local", "remote"])
def rig(request, node):
    with open_rig("sim" if request.param == "local" else behind(node.ready["address"])) as rig:
        yield rig


def test_a_function_gives_the_same_on_a_node_as_here(remote, mine):
    point = {"gain_db": np.float32(-25), "position_m": (1, 0, 2.5), "wave": 1j, 3: [None, b"x"]}
    with open_rig("sim") as local:
        for rig in (local, remote):
            rig.begin_point(5, 0.0)
        here, there = (run_beside(rig, "rx", f"{mine}:level", point) for rig in (local, remote))
    assert here["level"] == there["level"] > 1e-4 and np.array_equal(here["iq"], there["iq"])
    assert here["point"] == there["point"] == point and there["iq"].dtype == np.complex64
    assert here["names"].tolist() == there["names"].tolist() == ["tx", "rx", "panel"]


def test_a_sweep_measures_the_same_beside_a_node_as_here(node, mine, tmp_path):
    experiment = {"measure": f"{mine}:power", "beside": "rx", "grid": {"tx_gain_db": [-30, -20]}}
    here, there = (
        run_experiment(experiment, tmp_path / name, rig=rig, workers=1, report=False)
        for name, rig in (("here", "sim"), ("there", behind(node.ready["address"])))
    )
    assert here.dataset.iq.equals(there.dataset.iq) and there.results.process.tolist() == [node.pid] * 2
    assert np.diff(there.results.power_dbfs) == pytest.approx(10, abs=0.5)


def test_a_function_runs_in_the_node_however_it_is_given(remote, node, mine):
    for function in (f"{mine}:where", load_reference(f"{mine}:where", ""), runpy.run_path(str(mine))["where"]):
        assert run_beside(remote, "panel", function) == {"process": node.pid}
    assert node.ready["code"] == ["Meter", "fail", "jam", "labelled", "level", "power", "retune", "where"]


def test_a_function_may_outlast_the_usual_deadline(remote, node, mine, monkeypatch):
    monkeypatch.setattr(type(remote).service, "__defaults__", (0.1, None))
    assert run_beside(remote, "rx", f"{mine}:where", {"wait_s": 0.4}) == {"process": node.pid}


def test_an_array_keeps_its_labels(rig, mine):
    taps = run_beside(rig, "rx", f"{mine}:labelled")["taps"]
    assert (taps.values.tolist(), taps.dimensions, taps.units) == ([1j, 2], ("delay_s",), "V")
    assert taps.coordinates["delay_s"].values.tolist() == [0, 1e-6]


def test_the_rig_knows_what_the_function_changed(rig, mine):
    with PowerMeter(rig):
        run_beside(rig, "rx", f"{mine}:retune")
        assert rig.tx.owner is None
    assert (rig.settings.frequency_hz, rig.settings.sample_rate_hz) == (5.874e9, 1e6)
    assert (rig.rx.chosen_gain_db, rig.rx.settings().gain_db) == (31, 31)


def test_the_coordinators_ceiling_holds_in_the_node(node, mine):
    with open_rig(behind(node.ready["address"], max_tx_gain_db=-30)) as rig:
        with pytest.raises(InputError, match="above max_tx_gain_db = -30"):
            run_beside(rig, "rx", f"{mine}:level", {"gain_db": -20})
        assert not rig.tx.is_transmitting()


@pytest.mark.parametrize(
    ("how", "kind", "text", "line"),
    [
        ("key", KeyError, "'absent'", 'point["absent"]'),
        ("own", OSError, "Overheated: 80 degrees", "raise Overheated"),
        ("file", FileNotFoundError, "[Errno 2] No such file or directory: 'no such file'", "open("),
        ("exit", RuntimeError, "SystemExit: 3", "sys.exit(3)"),
        ("device", DeviceError, "it fell over", "raise testbed.DeviceError"),
    ],
)
def test_an_exception_comes_back_with_the_users_traceback(remote, mine, how, kind, text, line):
    with pytest.raises(kind) as caught:
        run_beside(remote, "rx", f"{mine}:fail", {"how": how})
    (note,) = caught.value.__notes__
    assert str(caught.value) == text and line in note and "function_service" not in note
    assert getattr(caught.value, "device", "rx") == "rx"
    remote.check_nodes()


@pytest.mark.parametrize(("how", "cause"), [("object", "type object, which cannot travel"), ("float", "by name")])
def test_a_result_that_is_no_plain_data_is_refused_here_too(rig, mine, how, cause):
    with pytest.raises(InputError, match=cause):
        run_beside(rig, "rx", f"{mine}:fail", {"how": how})


@pytest.mark.parametrize("change", [("np.var", "np.std"), ("= 4096", "= 2048"), ('"level": 1.0', '"level": 2.0')])
def test_changed_code_is_refused_with_the_remedy(remote, mine, change):
    mine.write_text(MINE.replace(*change))
    for function in (f"{mine}:level", load_reference(f"{mine}:level", "")):
        with pytest.raises(InputError, match=r"'level' differs from the coordinator's.*mine.py.*--code FILE.py"):
            run_beside(remote, "rx", function, {"gain_db": -25})


def test_a_node_loads_nothing_that_a_request_names(remote, tmp_path):
    other = tmp_path / "other.py"
    other.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    service = remote.service(FunctionService, device="rx")
    for name in (f"{other}:evm", "getpid", "os:getpid"):
        with pytest.raises(InputError, match=r"has no function .* loads no code on request"):
            service.run(name, "", None, Loan(["rx"], "tx", "rx", {}))
    assert not (tmp_path / "ran").exists()


def test_a_service_of_the_file_is_served_and_shows_its_traceback(remote, mine):
    meter = remote.service(runpy.run_path(str(mine), run_name="script")["Meter"])
    assert meter.samples() == 4097
    with pytest.raises(RisTestbedError, match="KeyError") as caught:
        meter.fail()
    assert '{}["absent"]' in caught.value.__notes__[0]


@pytest.mark.parametrize("change", [("extra = 1", "extra = 2"), ("= 4096", "= 2048"), ("+ self", "- self")])
def test_a_changed_service_is_refused(remote, mine, change):
    mine.write_text(MINE.replace(*change))
    with pytest.raises(InputError, match="service 'Meter' differs from the coordinator's"):
        remote.service(load_reference(f"{mine}:Meter", "")).samples()


@pytest.mark.parametrize(("content", "cause"), [(None, "not a Python file"), ("\n1 / 0", r"(?s)line 2.*ZeroDivision")])
def test_a_node_does_not_start_on_a_bad_file(tmp_path, content, cause):
    if content:
        (tmp_path / "bad.py").write_text(content)
    with pytest.raises(InputError, match=cause), host_roles("sim", None, ANY_PORT, code=[tmp_path / "bad.py"]):
        pass


def test_a_function_that_outlives_its_coordinator_cannot_transmit_again(mine):
    script = "import sys, testbed\nkeys = {key: {'node': sys.argv[1]} for key in ('tx', 'rx', 'panel')}\n"
    script += "with testbed.open_rig(testbed.load_rig('sim').with_keys(keys)) as rig:\n"
    script += "    testbed.run_beside(rig, 'tx', 'mine.py:jam')"
    with (
        host_roles("sim", None, ANY_PORT, code=[mine]) as node,
        process(sys.executable, "-c", script, node.address, cwd=mine.parent) as coordinator,
    ):
        while not node._hosted.tx.is_transmitting():
            assert coordinator.poll() is None
            time.sleep(0.01)
        coordinator.send_signal(signal.SIGKILL)
        while node._lease.is_held():
            time.sleep(0.01)
        with open_rig(behind(node.address)) as successor:  # which has to wait for the function to end
            assert not read_tone(successor.rx.capture(4096)).detected
