"""Node processes that host other sets of devices than tx, rx and a 1-bit panel."""

import json
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import tomli_w

from testbed import DeviceError, InputError, PowerMeter, Service, load_rig, open_rig, run_beside
from testbed.rig.hosting import host_roles
from testbed.rig.nodes import messages
from testbed.rig.nodes.client import NodeClient, silence_node
from testbed.rig.nodes.instruments import InstrumentService
from testbed.rig.nodes.keys import make_keys
from testbed.rig.nodes.plain_data import Packed, pack, unpack
from tests.conftest import COMMAND
from tests.tones import read_tone, tone

ANY_PORT = "tcp://127.0.0.1:0"
OWN_DEVICES = """
import pathlib
import time

import testbed


class Table(testbed.Instrument):
    def __init__(self, setup):
        super().__init__(setup.name)

    def echo(self, *positional, **named):
        return positional, named

    def wait_for(self, path):
        while not pathlib.Path(path).exists():
            time.sleep(0.01)
        return "there"

    def bug(self):
        return 1 / 0

    def unplugged(self):
        raise OSError("no such port")

    def itself(self):
        return self

    def _home(self): ...
"""
BENCH = {
    "panel": {"device": "sim", "states": 4, "tiles": [{"position_m": [x_m, 0, 0]} for x_m in (-0.17, 0.17)]},
    "transmitters": {"jammer": {"position_m": [0.5, 0, 1.5], "max_gain_db": -15}},
    "receivers": {"eve": {"position_m": [-0.6, 0, 2.5]}},
    "instruments": {"turntable": {"device": "sim"}, "analyser": {"device": "sim"}, "table": {"device": "own.py:Table"}},
}
JAM_AND_WAIT = """
import sys, testbed
from calibration.measure.tone import tone
with testbed.open_rig(sys.argv[1]) as rig:
    rig.transmitters["jammer"].set_gain(-20)
    rig.transmitters["jammer"].transmit(tone())
    print("on air", flush=True)
    rig.instruments["table"].wait_for(sys.argv[2])
"""
SPLIT = {"transmitters": "jammer", "receivers": "eve", "instruments": "turntable"}
HEARING = """
import numpy as np


def hear(devices, point):
    turntable = devices.instruments["turntable"]
    turntable.turn(point["angle_deg"])
    iq = devices.receivers["eve"].capture(4096).iq
    spectrum = np.abs(np.fft.fft(iq - iq.mean())) ** 2
    return {"heard": spectrum.max() > 300 * np.median(spectrum), "at_deg": turntable.angle_deg()}
"""


class Level(Service):
    role = "rx"

    def name(self) -> str:
        return self.rx.key


def coordinator_file(folder, address, **stated):
    node = {"node": address, **stated}
    table = dict.fromkeys(("tx", "rx", "panel"), node)
    table |= {group: dict.fromkeys(BENCH[group], node) for group in ("transmitters", "receivers", "instruments")}
    (folder / "remote.toml").write_text(tomli_w.dumps(table))
    return folder / "remote.toml"


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    (folder / "own.py").write_text(OWN_DEVICES)
    (folder / "bench.toml").write_text(tomli_w.dumps(BENCH))
    return folder / "bench.toml"


@pytest.fixture(scope="module")
def ready(bench):
    with subprocess.Popen([*COMMAND, "node", "--rig", bench, "--bind", ANY_PORT], stdout=subprocess.PIPE) as node:
        try:
            yield json.loads(node.stdout.readline())
        finally:
            node.kill()


@pytest.fixture
def rig(ready, tmp_path):
    with open_rig(coordinator_file(tmp_path, ready["address"])) as rig:
        yield rig


def test_a_whole_rig_behind_a_node_reads_what_it_reads_here(rig, bench, ready):
    def readings(rig):
        pattern = rig.panel.layout.random_pattern(np.random.default_rng(0))
        rig.instruments["turntable"].turn(angle_deg=np.float32(20))
        rig.stage.move_antenna("eve", np.array([-0.4, 0, 2]))
        rig.begin_point(1, 0.0)
        with PowerMeter(rig, receivers=["rx", "eve", "analyser"]) as meter:
            powers = [*meter(pattern)]
        assert np.array_equal(rig.panel.read_pattern(), pattern) and rig.panel.read_pattern().dtype == np.int8
        rig.stage.set_panel_present(False)
        powers += [*rig.stage.s21([5.5e9, 5.6e9], sink="eve")]
        rig.stage.set_panel_present(True)
        return powers, rig.panel.layout, rig.receivers["eve"].ranges(), rig.backend

    with open_rig(bench) as local:
        assert readings(rig) == readings(local)
        assert ready["devices"] == local.settings.kinds


def test_a_named_transmitter_keeps_to_the_nodes_ceiling(rig):
    with pytest.raises(InputError, match=r"jammer on .*max_gain_db = -15"):
        rig.transmitters["jammer"].set_gain(-12)
    assert rig.tx.set_gain(-12) == -12


def test_an_instrument_takes_and_gives_plain_data_unchanged(rig):
    table, long = rig.instruments["table"], np.arange(100_000) * 1j
    values = (None, True, -(2**63), 0.5, 1j, "x", b"x", [1, (2, [])], {(1, 2): {"a": 1}})
    assert table.echo(*values, call="its own") == (values, {"call": "its own"})
    assert np.array_equal(table.echo(long)[0][0], long)
    assert table.calls() == ("bug", "echo", "itself", "unplugged", "wait_for")


def test_only_an_instruments_public_methods_can_be_called(rig):
    service = rig.service(InstrumentService, device="table")
    for call in ("_home", "close", "__init__", "name"):
        with pytest.raises(InputError, match=f"table has no call '{call}': use one of bug, echo"):
            service.begin(call, pack((), ""), pack({}, ""))
    with pytest.raises(InputError, match="eve is a receiver, not an instrument"):
        rig.service(InstrumentService, device="eve").begin("capture", pack((1,), ""), pack({}, ""))


def test_an_instruments_errors_are_those_of_a_local_one(rig):
    table = rig.instruments["table"]
    with pytest.raises(ZeroDivisionError) as caught:
        table.bug()
    assert "return 1 / 0" in caught.value.__notes__[0]
    with pytest.raises(DeviceError, match="no such port") as caught:
        table.unplugged()
    assert caught.value.device == "table"
    with pytest.raises(InputError, match=r"result of table.itself holds a value of type Table"):
        table.itself()
    with pytest.raises(InputError, match=r"argument of table.echo holds a value of type function"):
        table.echo(lambda: 0)
    with pytest.raises(InputError, match="angle_deg = 999"):
        rig.instruments["turntable"].turn(999)


def test_a_slow_call_outlasts_the_deadline_and_leaves_the_node_free(rig, tmp_path):
    table, results = rig.instruments["table"], []
    table._node = rig.service(InstrumentService, deadline_s=1.0, device="table")
    waiting = threading.Thread(target=lambda: results.append(table.wait_for(str(tmp_path / "done"))))
    waiting.start()
    time.sleep(1.3)
    assert len(rig.rx.capture(64).iq) == 64 and not results
    (tmp_path / "done").touch()
    waiting.join()
    assert results == ["there"]


@pytest.mark.parametrize("vanishing", [signal.SIGKILL, signal.SIGSTOP, signal.SIGINT])
def test_a_named_transmitter_goes_silent_even_during_a_slow_call(bench, tmp_path, vanishing):
    node_keys, keys = make_keys(tmp_path / "keys")
    with host_roles(bench, None, ANY_PORT, node_keys) as node:
        path, eve = coordinator_file(tmp_path, node.address, keys=str(keys)), node._hosted.receivers["eve"]
        command = [sys.executable, "-c", JAM_AND_WAIT, path, tmp_path / "done"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as coordinator:
            try:
                assert coordinator.stdout.readline() and read_tone(eve.capture(4096)).detected
                coordinator.send_signal(vanishing)
                while read_tone(eve.capture(4096)).detected:  # the suite's time-out ends a failure
                    time.sleep(0.05)
                with open_rig(path) as successor:
                    assert successor.transmitters["jammer"].settings().gain_db == -89.75
            finally:
                coordinator.kill()
                (tmp_path / "done").touch()


def test_a_restarted_node_gets_its_gains_and_its_stage_back_and_stays_silent(bench, tmp_path):
    with host_roles(bench, None, ANY_PORT) as node:
        rig = open_rig(coordinator_file(tmp_path, node.address))
        rig.transmitters["jammer"].set_gain(-25)
        rig.transmitters["jammer"].transmit(tone())
        rig.stage.set_panel_present(False)
        before = rig.stage.s21([5.53e9])
    with host_roles(bench, None, node.address), rig:
        with pytest.raises(DeviceError, match="restarted"):
            rig.instruments["turntable"].angle_deg()
        assert (rig.transmitters["jammer"].settings().gain_db, rig.transmitters["jammer"].is_transmitting()) == (-25, 0)
        assert rig.stage.s21([5.53e9]) == pytest.approx(before, rel=0.3)


def test_silence_reaches_a_node_whose_only_transmitter_is_a_named_one(bench):
    with host_roles(load_rig(bench).with_keys({"tx": {"device": "none"}}), None, ANY_PORT) as node:
        jammer = node._hosted.transmitters["jammer"]
        jammer.transmit(tone())
        silence_node("the node", node.address)
        assert not jammer.is_transmitting()


def test_a_service_runs_beside_any_device_of_its_kind(bench, tmp_path):
    with host_roles(bench, None, ANY_PORT) as node, open_rig(coordinator_file(tmp_path, node.address)) as rig:
        assert (rig.service(Level).name(), rig.service(Level, device="eve").name()) == ("rx", "eve")
        with pytest.raises(InputError, match="Level works beside a receiver, and jammer is none"):
            rig.service(Level, device="jammer").name()


def test_an_instrument_alone_on_a_node_beside_a_simulated_rig(bench, start):
    ready = start("node", "--rig", bench, "--devices", "table", "--bind", ANY_PORT).ready
    assert ready["devices"] == {"table": "instrument"}
    with pytest.raises(InputError, match="hosts table, not eve: check its --devices"):
        NodeClient("the node", ready["address"], devices=["eve"])
    with open_rig(load_rig("sim").with_keys({"instruments.table": {"node": ready["address"]}})) as rig:
        assert rig.instruments["table"].echo(1) == ((1,), {})


def test_unknown_devices_are_refused_with_the_valid_ones(bench):
    cause = "--devices ris,bob is not valid: .* tx, rx, panel, jammer, eve, turntable"
    with pytest.raises(InputError, match=cause), host_roles(bench, ["ris", "bob"], ANY_PORT):
        pass


def test_any_nesting_of_plain_data_survives_the_wire():
    rng = np.random.default_rng(0)
    leaves = [None, False, 2**64 - 1, -1.5, np.inf, 2j, "", "é", b"\0", 1, 1.0]

    def draw(depth):
        kind = rng.integers(4) if depth else 3
        items = [draw(depth - 1) for _ in range(rng.integers(4) * (kind < 3))]
        return (items, tuple(items), dict(enumerate(items)), leaves[rng.integers(len(leaves))])[kind]

    for value in (draw(4) for _ in range(300)):
        assert repr(unpack(messages.decoder(Packed).decode(messages.encode(pack(value, ""))))) == repr(value)


def test_named_emulated_devices_on_two_nodes_and_a_suspended_coordinator(tmp_path, start, libiio):
    emulated = {"device": "emulated"}
    table = {key: {"device": "none"} for key in ("tx", "rx")} | {"panel": emulated}
    table |= {group: {name: BENCH[group][name] | emulated} for group, name in SPLIT.items()}
    (tmp_path / "bench.toml").write_text(tomli_w.dumps(table))
    (tmp_path / "mine.py").write_text(HEARING)
    drivers = start("emulate", "--rig", "bench.toml").ready["rig_file"]
    jamming = start("node", "--rig", drivers, "--devices", "jammer", "--bind", ANY_PORT).ready
    hearing = start("node", "--rig", drivers, "--devices", "eve,turntable", "--code", "mine.py", "--bind", ANY_PORT)
    none, listener = {key: {"device": "none"} for key in ("tx", "rx", "panel")}, {"node": hearing.ready["address"]}
    (tmp_path / "jam.toml").write_text(tomli_w.dumps(none | {"transmitters": {"jammer": {"node": jamming["address"]}}}))
    (tmp_path / "hear.toml").write_text(
        tomli_w.dumps(none | {"receivers": {"eve": listener}, "instruments": {"turntable": listener}})
    )

    def wait_until_heard_is(heard):
        while run_beside(rig, "eve", f"{tmp_path}/mine.py:hear", {"angle_deg": 5}) != {"heard": heard, "at_deg": 5}:
            time.sleep(0.05)

    script = JAM_AND_WAIT.replace('rig.instruments["table"].wait_for(sys.argv[2])', "rig.clock.sleep(1000)")
    command = [sys.executable, "-c", script, tmp_path / "jam.toml"]
    with open_rig(tmp_path / "hear.toml") as rig, subprocess.Popen(command, stdout=subprocess.PIPE) as coordinator:
        try:
            assert coordinator.stdout.readline()
            wait_until_heard_is(True)
            for sent, heard in ((signal.SIGTSTP, False), (signal.SIGCONT, True), (signal.SIGKILL, False)):
                coordinator.send_signal(sent)
                wait_until_heard_is(heard)
        finally:
            coordinator.kill()
