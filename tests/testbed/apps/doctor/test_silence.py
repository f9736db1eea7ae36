"""Transmit safety, with real processes and signals."""

import json
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from msgspec.structs import replace

from testbed import DeviceError, open_rig
from testbed.rig.left_on import WHEREABOUTS_FORMAT, record_files
from tests.tones import tone

SCRIPT = """
import sys, testbed
from calibration.measure.tone import tone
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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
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


def kill(process):
    process.kill()
    process.wait()


def test_the_bare_command_silences_what_was_left_on_and_only_once(bench, on_air, cli):
    assert "--rig FILE" in cli("silence", status=2).stderr
    kill(on_air("input()"))
    assert not bench.tx.pluto.is_silent
    assert cli("silence").stdout == f"tx ({bench.tx.uri}) is silent\n"
    assert bench.tx.pluto.is_silent
    assert json.loads(cli("silence", "--json").stdout)["radios"] == []


def test_a_rig_that_closed_silent_is_off_the_record(on_air):
    process = on_air("input()")
    assert len(record_files()) == 1
    process.communicate(b"\n")
    assert record_files() == []


def test_another_radio_at_a_remembered_address_is_left_alone(bench, on_air, cli):
    kill(on_air("input()"))
    (path,) = record_files()
    path.write_bytes(WHEREABOUTS_FORMAT.encode(replace(WHEREABOUTS_FORMAT.read(path), serial="moved away")))
    done = cli("silence", status=1)
    assert "another radio is at this uri" in done.stdout and "may still be transmitting" in done.stderr
    assert not bench.tx.pluto.is_silent and record_files() == [path]
    cli("silence", "--forget", status=1)
    assert record_files() == []


def test_a_damaged_record_does_not_stop_the_others(bench, on_air, cli):
    kill(on_air("input()"))
    record_files()[0].with_name("0.json").write_text("{")
    assert "0.json is damaged" in cli("silence", status=1).stdout
    assert bench.tx.pluto.is_silent


def test_the_bare_command_silences_the_radio_of_a_killed_node(bench, settings, rig_file, start, cli):
    node = start("node", "--rig", rig_file, "--roles", "tx", "--bind", "tcp://127.0.0.1:0")
    with suppress(DeviceError), open_rig(settings.with_keys({"tx": {"node": node.ready["address"]}})) as rig:
        rig.tx.transmit(tone())
        kill(node)
    assert not bench.tx.pluto.is_silent and len(record_files()) == 2
    cli("silence")
    assert bench.tx.pluto.is_silent and record_files() == []


def test_a_rig_works_where_the_record_cannot_be_written(settings, rig_file, monkeypatch, caplog):
    monkeypatch.setenv("RIS_TESTBED_STATE", str(rig_file))
    with open_rig(settings) as rig:
        rig.tx.transmit(tone())
    assert caplog.text.count("cannot be put on record") == 1
