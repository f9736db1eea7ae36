"""Transmit safety, with real processes and signals."""

import json
import signal
import subprocess
import sys

import pytest

SCRIPT = """
import sys, testbed
from calibration.power import tone
rig = testbed.open_rig(sys.argv[1])  # no `with`, and no close
rig.tx.set_gain(-20)
rig.tx.transmit(tone())
print("on air", flush=True)
exec(sys.argv[2])
"""
CAPTURE = "rig.rx.set_sample_rate(521e3); print(flush=True); rig.rx.capture(1 << 24)"


@pytest.fixture
def on_air(bench, rig_file):
    processes = []

    def start(then):
        # A shell's background jobs, such as a test runner, hand an ignored SIGINT on to their children.
        script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SCRIPT
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        processes.append(subprocess.Popen([sys.executable, "-c", script, rig_file, then], **pipes))
        assert processes[-1].stdout.readline() == b"on air\n"
        assert (bench.tx.pluto.chip.tx.gain_db, bench.tx.pluto.chip.tx.powerdown) == (-20, 0)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(("then", "status"), [("input()", 0), ("input(); 1 / 0", 1)])
def test_silent_after_the_end_of_a_script(bench, on_air, then, status):
    process = on_air(then)
    process.communicate(b"\n")
    assert process.returncode == status
    assert bench.tx.pluto.is_silent


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_silent_after_a_signal_during_a_capture(bench, on_air, number):
    process = on_air(CAPTURE)
    process.stdout.readline()
    process.send_signal(number)
    assert process.wait() != 0
    assert bench.tx.pluto.is_silent


def test_a_kill_leaves_a_carrier_and_the_command_ends_it(bench, on_air, rig_file, cli):
    process = on_air("input()")
    process.kill()
    process.wait()
    assert bench.tx.pluto.chip.tx.powerdown == 0
    radios = json.loads(cli("silence", "--rig", rig_file, "--json").stdout)["radios"]
    assert [radio["silent"] for radio in radios] == [True, True]
    assert bench.tx.pluto.is_silent


def test_a_missing_radio_is_reported_and_the_other_still_silenced(bench, cli):
    bench.tx.close()
    printed = cli("silence", "--uri", bench.tx.uri, "--uri", bench.rx.uri, status=1).stdout
    assert f"NOT SILENCED: radio ({bench.tx.uri})" in printed
    assert bench.rx.pluto.is_silent
