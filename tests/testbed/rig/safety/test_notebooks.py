"""A rig left open in a real Jupyter kernel, or at Python's prompt."""

import pytest
from jupyter_client.manager import start_new_kernel

from testbed import DeviceError, open_rig
from tests.tones import ROOT

IMPORTS = f"import sys, testbed, time\nsys.path.append({ROOT!r})\nfrom tests.tones import read_tone, tone\n"
OPEN = IMPORTS + "rig = testbed.open_rig({!r})"
SEND = "rig.tx.set_gain(-20); rig.tx.transmit(tone())"
HEARD = "assert read_tone(rig.rx.capture(4096)).detected"


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    manager, client = start_new_kernel(cwd=tmp_path)

    def run(code, interrupt_at=None):
        """The cell's status, and the last thing that it showed."""
        shown = [""]

        def show(message):
            shown.append(message["content"].get("text") or message["content"].get("ename") or shown[-1])
            if interrupt_at and interrupt_at in message["content"].get("text", ""):
                manager.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=show, stop_on_error=False, timeout=60)
        return reply["content"]["status"], shown[-1]

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("nodes", [[], ["tx"]], ids=str)
def test_a_notebook(bench, rig_file, kernel, nodes):
    opening = OPEN.format(str(rig_file(*nodes)))
    assert kernel(opening)[0] == kernel(SEND)[0] == kernel(HEARD)[0] == "ok"

    status, shown = kernel("rig.tx.owner = 'a meter'; 1 / 0")
    assert status == "error" and "is now silent" in shown and bench.tx.pluto.is_silent
    assert kernel("assert rig.tx.owner is None")[0] == "ok"

    busy = f"{SEND}\nprint('sending', flush=True)\nwhile True: rig.rx.capture(1 << 16)"
    assert kernel(busy, interrupt_at="sending")[0] == "error" and bench.tx.pluto.is_silent

    assert kernel(f"{SEND}; {HEARD}; earlier = rig.__enter__()")[0] == kernel(opening)[0] == "ok"
    assert bench.tx.pluto.is_silent
    assert kernel(f"assert earlier.tx.closed; {SEND}; earlier.close(); {HEARD}")[0] == "ok"

    bench.tx.close()
    assert "may still be transmitting" in kernel("rig.rx.capture(4096)")[1].splitlines()[-1]


def test_an_interrupted_request_does_not_start_the_transmitter_afterwards(bench, rig_file, kernel):
    late = """
from testbed.rig.nodes.service import Service
class Late(Service):
    role = "tx"
    def send(self) -> None:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.5)
        self.tx.transmit(tone())
import os, signal
rig.service(Late).send()
"""
    assert kernel(OPEN.format(str(rig_file())))[0] == "ok"
    assert kernel(late)[0] == "error"
    assert kernel("rig.check_nodes()")[0] == "ok"  # waits for the request that was abandoned
    assert bench.tx.pluto.is_silent


def test_an_error_at_the_prompt_silences(bench, rig_file, python):
    process = python("-i", "-c", f"{OPEN.format(str(rig_file()))}\n{SEND}")
    print("1 / 0", "print('still here', flush=True)", sep="\n", file=process.stdin, flush=True)
    assert any("still here" in line for line in process.stdout)
    assert bench.tx.pluto.is_silent


def test_a_rig_in_a_with_block_is_not_taken_over_nor_is_a_simulated_one(rig_file):
    path = rig_file()
    with open_rig(path) as rig:
        with pytest.raises(DeviceError, match="in use") as refusal:
            open_rig(path)
        assert refusal.value.device == "panel" and not rig.tx.closed
    first = open_rig("sim")
    with open_rig("sim"), first:
        assert not first.tx.closed
