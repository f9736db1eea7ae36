"""Nodes and coordinators as real processes, which get killed."""

import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from testbed import DeviceError, open_rig, run_experiment
from testbed.rig import load_rig
from testbed.rig.nodes.keys import make_keys
from testbed.rig.nodes.server import Node
from tests.tones import read_tone, tone

TRANSMIT_AND_WAIT = """
import sys, time, testbed
from calibration.measure.tone import tone
with testbed.open_rig(sys.argv[1]) as rig:
    rig.tx.set_gain(-20)
    rig.tx.transmit(tone())
    print("on air", flush=True)
    time.sleep(100)
"""


def rig_file(folder, **nodes):
    path = folder / "remote.toml"
    keys = ', keys = "keys/coordinator"' if (folder / "keys").exists() else ""
    path.write_text("".join(f'{key} = {{ node = "{address}"{keys} }}\n' for key, address in nodes.items()))
    return path


@pytest.mark.parametrize(("vanishing", "with_keys"), [(signal.SIGKILL, False), (signal.SIGSTOP, True)])
def test_a_transmitter_goes_silent_when_its_coordinator_vanishes(tmp_path, vanishing, with_keys):
    """A stopped process keeps its connection open, as a pulled cable does."""
    keys = make_keys(tmp_path / "keys")[0] if with_keys else None
    with (
        open_rig() as rig,
        Node({"tx": rig.tx, "rx": rig.rx, "panel": rig.panel}, rig.clock, "tcp://127.0.0.1:0", keys) as node,
    ):
        path = rig_file(tmp_path, tx=node.address, rx=node.address, panel=node.address)
        with subprocess.Popen([sys.executable, "-c", TRANSMIT_AND_WAIT, path], stdout=subprocess.PIPE) as coordinator:
            try:
                assert coordinator.stdout.readline()
                assert read_tone(rig.rx.capture(4096)).detected
                coordinator.send_signal(vanishing)
                while read_tone(rig.rx.capture(4096)).detected:  # the suite's time-out ends a failure
                    time.sleep(0.05)
                with open_rig(path) as successor:
                    assert successor.tx.settings().gain_db == -89.75
            finally:
                coordinator.kill()


def test_a_dead_node_is_named_and_a_restarted_one_rejoins(tmp_path, start, cli):
    cli("keys")
    node = start("node", "--bind", "tcp://127.0.0.1:0", "--keys", "keys/node")
    address, pattern = node.ready["address"], np.eye(16, dtype=bool)
    with open_rig(rig_file(tmp_path, tx=address, rx=address, panel=address)) as rig:
        rig.set_frequency(5.6e9)
        rig.tx.set_gain(-25)
        rig.panel.set_pattern(pattern)
        rig.tx.transmit(tone())
        node.kill()
        with pytest.raises(DeviceError, match=f"node {address}"):
            rig.rx.capture(4096)
        start("node", "--bind", address, "--keys", "keys/node")
        with pytest.raises(DeviceError, match="restarted"):
            rig.rx.capture(4096)
        assert (rig.tx.settings().gain_db, rig.rx.settings().frequency_hz) == (-25, 5.6e9)
        assert np.array_equal(rig.panel.read_pattern(), pattern)
        assert not read_tone(rig.rx.capture(4096)).detected


def test_a_sweep_through_a_killed_node_gives_the_counts_of_an_unbroken_one(tmp_path, start):
    experiment = {"grid": {"esn0_db": [6, 7, 8, 9]}, "stop": {"symbols": 30_000}, "retries": 8}
    nodes = [start("node", "--bind", "tcp://127.0.0.1:0")]
    address = nodes[0].ready["address"]

    def kill_after_two_points(task, done, total):
        if (task, done) == ("Measuring points", 2):
            nodes[0].kill()
            nodes.append(start("node", "--bind", address, ready=False))

    rig = load_rig("sim").with_keys({key: {"node": address} for key in ("tx", "rx", "panel")})
    broken = run_experiment(experiment, tmp_path / "broken", rig=rig, report=False, progress=kill_after_two_points)
    whole = run_experiment(experiment, tmp_path / "whole", workers=1, report=False)
    assert broken.results.drop(columns="finished_at").equals(whole.results.drop(columns="finished_at"))
    assert address in broken.faults.fault[0]


def test_each_role_in_its_own_process_on_emulated_devices_and_each_killed(tmp_path, start, libiio):
    devices = start("emulate").ready["rig_file"]
    nodes = {
        role: start("node", "--rig", devices, "--roles", role, "--bind", "tcp://127.0.0.1:0")
        for role in ("tx", "rx", "ris")
    }
    addresses = {role: node.ready["address"] for role, node in nodes.items()}
    victims = dict(enumerate(nodes, 1))

    def restart(role):
        nodes[role].kill()
        nodes[role].wait()
        start("node", "--rig", devices, "--roles", role, "--bind", addresses[role], ready=False)

    def kill_during_next_point(task, done, total):
        if task == "Measuring points" and done in victims:
            threading.Timer(0.1, restart, [victims[done]]).start()

    rig = rig_file(tmp_path, tx=addresses["tx"], rx=addresses["rx"], panel=addresses["ris"])
    experiment = {"grid": {"tx_gain_db": -24, "repeats": 5}, "stop": {"symbols": 400_000}, "retries": 8}
    run = run_experiment(experiment, tmp_path / "run", rig=rig, report=False, progress=kill_during_next_point)
    assert list(run.results.point) == [0, 1, 2, 3, 4]
    assert run.results.frames_lost.sum() == 0
    assert np.ptp(run.results.esn0_db) < 0.5
    assert all(address in " ".join(run.faults.fault) for address in addresses.values())


def test_a_receiver_node_needs_no_torch():
    script = "import sys, testbed\nwith testbed.open_rig() as rig, testbed.FrameLink(rig, 'qpsk') as link:\n"
    script += (
        "    rig.tx.set_gain(-20)\n    assert link.count(1, 1).frames_lost == 0\nassert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
