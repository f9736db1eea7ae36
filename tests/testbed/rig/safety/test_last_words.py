"""A transmitter that could not be silenced is the last thing printed, whatever else failed."""

from contextlib import suppress

import pytest

from testbed import DeviceError, open_rig
from testbed.rig import unconfirmed
from tests.tones import tone

SCRIPTS = {
    "with": "with testbed.open_rig(sys.argv[1]) as rig:\n    send(rig)\n    rig.panel.read_pattern()",
    "left open": "rig = testbed.open_rig(sys.argv[1])\nsend(rig)\nprint('results')",
    "caught": "try:\n    with testbed.open_rig(sys.argv[1]) as rig: send(rig)\nexcept Exception: print('results')",
}
SEND = """
import sys, testbed
from calibration.measure.tone import tone
def send(rig):
    rig.tx.transmit(tone())
    print("on air", flush=True)
    input()
"""


def last_line(process):
    return process.communicate("\n")[0].splitlines()[-1]


def unplug(bench):
    for device in (bench.tx, bench.rx, bench.panel):
        device.close()


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_whose_devices_all_die(bench, rig_file, python, script):
    process = python("-c", SEND + SCRIPTS[script], rig_file())
    assert process.stdout.readline() == "on air\n"
    unplug(bench)
    assert f"tx ({bench.tx.uri}) may still be transmitting" in last_line(process)


@pytest.mark.parametrize("nodes", [[], ["tx"]], ids=["all devices die", "the tx node is killed"])
def test_a_run(bench, rig_file, python, tmp_path, wait_until, nodes):
    (tmp_path / "long.toml").write_text("retries = 0\n[grid]\ntx_gain_db = -24\nrepeats = 1000\n")
    process = python("-m", "testbed", "run", "long.toml", "--rig", rig_file(*nodes))
    wait_until(lambda: bench.sends_at(-24))
    if nodes:
        rig_file.nodes["tx"].kill()
        bench.panel.close()
    else:
        unplug(bench)
    assert "may still be transmitting" in last_line(process)
    assert process.returncode == 1


def test_the_warning_ends_once_the_transmitter_is_silenced(bench, rig_file):
    with open_rig(rig_file()) as rig:
        rig.tx.transmit(tone())
        bench.tx.faults.inject("dropped_connection", times=1000)
        with pytest.raises(DeviceError):
            rig.tx.stop()
        assert unconfirmed.TRANSMITTERS
        bench.tx.faults.pending.clear()
    assert bench.tx.pluto.is_silent and not unconfirmed.TRANSMITTERS


@pytest.mark.parametrize(("dead", "call"), [("tx", "capture"), ("rx", "capture"), ("panel", "pattern"), ("tx", "gain")])
def test_an_error_carries_the_device_that_failed(bench, rig_file, dead, call):
    rig = open_rig(rig_file())
    rig.tx.transmit(tone())
    getattr(bench, dead).close()
    calls = {
        "capture": lambda: rig.rx.capture(64),
        "pattern": rig.panel.read_pattern,
        "gain": lambda: rig.tx.set_gain(-30),
    }
    with suppress(DeviceError), rig, pytest.raises(DeviceError) as failure:
        calls[call]()
    assert failure.value.device == dead
