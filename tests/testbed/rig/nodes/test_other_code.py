"""Nodes and coordinators whose code differs. The released code's messages are as it sent them."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import zmq

import testbed
from testbed import InputError, open_rig, run_experiment
from testbed.rig.nodes.client import Call, NodeClient, silence_node
from testbed.rig.nodes.server import Node
from testbed.store.versions import code_digest, versions
from tests.tones import read_tone, tone

ANY_PORT = "tcp://127.0.0.1:0"


def behind(address):
    return testbed.load_rig("sim").with_keys({key: {"node": address} for key in ("tx", "rx", "panel")})


@pytest.fixture
def node_from_copy(tmp_path):
    """Starts a node from a copy of the source in `tmp_path`, with `added` at the end of a module."""
    for package in ("calibration", "firmware_interface", "sim", "testbed"):
        shutil.copytree(Path(testbed.__file__).parents[1] / package, tmp_path / package)
    processes = []

    def start(added=""):
        with (tmp_path / "testbed/store/versions.py").open("a") as module:
            module.write(added)
        command = [sys.executable, "-m", "testbed", "node", "--bind", ANY_PORT]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE))
        return json.loads(processes[-1].stdout.readline())["address"]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_a_node_of_other_code_is_refused_by_name_and_can_still_be_silenced(node_from_copy):
    address = node_from_copy("# one more line\n")
    both_codes = rf"node {address}: it runs other code.* code (?!{code_digest()})\w{{16}}, .* code {code_digest()}"
    with pytest.raises(InputError, match=both_codes):
        open_rig(behind(address))
    silence_node("the node", address)


def test_the_same_code_elsewhere_is_recorded_and_may_not_change_under_the_node(node_from_copy, tmp_path):
    address = node_from_copy()
    (tmp_path / "testbed/late.py").write_text("")
    with closing(NodeClient("the node", address)) as client:
        assert client.versions == versions()
        with pytest.raises(InputError, match="changed on the disk after it started: restart the node"):
            client.call(Call("rx", "testbed.late:Service", "read"))


def test_a_run_resumes_on_a_node_with_other_libraries_and_records_them(tmp_path, monkeypatch):
    def interrupt(task, done, total):
        if (task, done) == ("Measuring points", 1):
            raise KeyboardInterrupt

    experiment = {"grid": {"esn0_db": [8, 9, 10]}, "stop": {"symbols": 2000}}
    nodes_versions = versions() | {"numpy": "1.0", "torch": "none", "system": "Windows AMD64"}
    with open_rig() as rig, Node({"tx": rig.tx, "rx": rig.rx, "panel": rig.panel}, rig.clock, ANY_PORT) as node:
        with pytest.raises(KeyboardInterrupt):
            run_experiment(experiment, tmp_path, rig=behind(node.address), report=False, progress=interrupt)
        monkeypatch.setattr("testbed.rig.nodes.server.versions", lambda: nodes_versions)
        run = run_experiment(experiment, tmp_path, rig=behind(node.address), report=False)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (len(run.results), len(record["starts"])) == (3, 2)
    assert record["rig"]["nodes"] == dict.fromkeys(("tx", "rx", "panel"), nodes_versions)


def test_a_node_without_the_transmitter_is_not_reported_as_silenced():
    with (
        open_rig() as rig,
        Node({"rx": rig.rx}, rig.clock, ANY_PORT) as node,
        pytest.raises(InputError, match="hosts rx, not tx"),
    ):
        silence_node("the node", node.address)


def test_the_released_coordinator_is_refused_by_name_and_leaves_the_node_silent_and_free():
    join = {"version": 1, "number": 1, "coordinator": "old", "role": None, "service": "session", "method": "join"}
    with (
        open_rig() as rig,
        Node({"tx": rig.tx}, rig.clock, ANY_PORT) as node,
        zmq.Context.instance().socket(zmq.DEALER) as dealer,
    ):
        rig.tx.set_gain(-20)
        rig.tx.transmit(tone())
        dealer.connect(node.address)
        dealer.send(msgspec.msgpack.encode(join | {"arguments": None}))
        reply = msgspec.msgpack.decode(dealer.recv())
        assert reply["error"] == "InputError"
        assert "protocol version 1 and the node speaks 2: install the same" in reply["message"]
        assert not read_tone(rig.rx.capture(4096)).detected
        NodeClient("the node", node.address).close()


def test_the_released_node_is_refused_by_name_and_can_still_be_silenced():
    methods = []

    def answer(router):
        refusal = "the request is of protocol version 2 and the node speaks 1"
        for result, error in ((None, "InputError"), (["tx"], None), (None, None)):
            route, message = router.recv_multipart()
            request = msgspec.msgpack.decode(message)
            methods.append((request["version"], request["method"]))
            reply = {"version": 1, "number": request["number"], "result": result, "error": error}
            reply["message"] = refusal if error else ""
            router.send_multipart([route, msgspec.msgpack.encode(reply)])

    with zmq.Context.instance().socket(zmq.ROUTER) as router:
        address = f"tcp://127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}"
        answering = threading.Thread(target=answer, args=[router], daemon=True)
        answering.start()
        with pytest.raises(InputError, match="the node: the request is of protocol version 2 and the node speaks 1"):
            NodeClient("the node", address)
        silence_node("the node", address)
        answering.join()
    assert methods == [(2, "join"), (1, "join"), (1, "leave")]
