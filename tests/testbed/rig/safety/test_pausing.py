"""Ctrl-Z and `fg`, with real signals, processes and a real shell, on emulated radios."""

import os
import shlex
import signal
import sys
import time

import numpy as np
import pexpect
import psutil
import pytest

from testbed import load_run
from tests.tones import ROOT

LONGER_THAN_A_LEASE_S = 3.0
TONE = f"""
import sys, testbed
sys.path.append({ROOT!r})
from tests.tones import read_tone, tone
with testbed.open_rig(sys.argv[1]) as rig:
    rig.tx.set_gain(-20)
    rig.tx.transmit(tone())
    print("on air", flush=True)
    exec(sys.argv[2])
"""
# Python handles a signal that comes just before a call such as `input` only when that call returns.
AWAIT_LINE = "import select\nwhile not select.select([sys.stdin], [], [], 0.05)[0]: pass\n"
FRAMES = """
import select, sys, testbed
with testbed.open_rig(sys.argv[1]) as rig, testbed.FrameLink(rig, "qpsk") as link:
    rig.tx.set_gain(-20)
    while not select.select([sys.stdin], [], [], 0)[0]:
        tally = link.count(1, 8000)
        print(tally.frames_lost, tally.esn0_db, flush=True)
"""


def stop(process):
    process.send_signal(signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


@pytest.mark.parametrize("nodes", [["tx", "rx"], ["tx,rx"]], ids=str)
def test_silent_while_stopped_and_no_frame_is_lost(bench, rig_file, python, nodes):
    process = python("-c", FRAMES, rig_file(*nodes))
    lines = [process.stdout.readline()]
    for number, delay_s in enumerate(np.random.default_rng(0).uniform(0, 0.1, 5)):
        time.sleep(delay_s)
        stop(process)
        assert bench.tx.pluto.is_silent
        time.sleep(LONGER_THAN_A_LEASE_S if number == 0 else 0.02)
        process.send_signal(signal.SIGCONT)
        lines += [process.stdout.readline(), process.stdout.readline()]
    lines += process.communicate("\n")[0].splitlines()
    assert process.returncode == 0, lines
    frames_lost, esn0_db = np.array([line.split() for line in lines], float).T
    assert not frames_lost.any() and np.ptp(esn0_db) < 1.5


def test_a_long_capture_delays_no_silence_and_is_taken_again(bench, rig_file, python):
    capture = "iq = rig.rx.capture(1 << 20).iq; print(abs(iq).reshape(256, -1).mean(1).std() / abs(iq).mean())"
    process = python("-c", TONE, rig_file(), f"rig.set_sample_rate(1e6); print(flush=True); {capture}")
    process.stdout.readline(), process.stdout.readline()
    time.sleep(0.2)
    stop(process)
    assert bench.tx.pluto.is_silent
    time.sleep(0.2)
    process.send_signal(signal.SIGCONT)
    assert float(process.communicate()[0].splitlines()[-1]) < 0.02


def test_a_pause_longer_than_a_requests_deadline_fails_no_request(python):
    script = """
import time, testbed
from testbed.rig.nodes.service import Service
class Slow(Service):
    role = "rx"
    def work(self) -> None:
        print("working", flush=True)
        for _ in range(20):
            time.sleep(0.015)
with testbed.open_rig() as rig:
    rig.service(Slow, deadline_s=1.5).work()
    input()
"""
    process = python("-c", script)
    assert process.stdout.readline() == "working\n"
    stop(process)
    time.sleep(1.6)
    process.send_signal(signal.SIGCONT)
    assert process.communicate("\n")[0] == ""


def test_a_stopped_node_is_silent(bench, rig_file, python):
    process = python("-c", TONE, rig_file("tx"), "input()")
    assert process.stdout.readline() == "on air\n"
    stop(rig_file.nodes["tx"])
    assert bench.tx.pluto.is_silent


def test_a_node_taken_during_the_pause_gives_an_error_and_no_reading(rig_file, python, cli):
    path = rig_file("tx,rx")
    process = python("-c", TONE, path, AWAIT_LINE + "print('read', rig.rx.capture(4096))")
    assert process.stdout.readline() == "on air\n"
    stop(process)
    cli("silence", "--rig", path)
    process.send_signal(signal.SIGCONT)
    assert "repeat the measurement" in process.communicate("\n")[0].splitlines()[-1]


def test_a_run_carries_on_with_no_fault_and_no_spoilt_point(bench, rig_file, python, tmp_path, wait_until):
    experiment = {"grid": {"tx_gain_db": -24, "repeats": 4}, "stop": {"symbols": 200_000}, "retries": 0}
    script = f"import sys, testbed; testbed.run_experiment({experiment}, 'run', rig=sys.argv[1], report=False)"
    process = python("-c", script, rig_file())
    for _ in range(3):
        wait_until(lambda: bench.sends_at(-24))
        stop(process)
        assert bench.tx.pluto.is_silent
        process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    run = load_run(tmp_path / "run")
    assert run.faults.empty and list(run.results.frames_lost) == [0] * 4 and np.ptp(run.results.esn0_db) < 0.5


def test_the_keys_of_a_terminal(bench, rig_file, tmp_path, wait_until):
    (tmp_path / "script.py").write_text(TONE)
    then = "while True: input(); print('heard', read_tone(rig.rx.capture(4096)).detected)"
    shell = pexpect.spawn("bash --norc -i", cwd=tmp_path, env=os.environ | {"HISTFILE": "", "LC_ALL": "C"})
    try:
        shell.sendline(shlex.join([sys.executable, "script.py", str(rig_file()), then]))
        shell.expect("on air")
        (job,) = psutil.Process(shell.pid).children()
        shell.sendcontrol("z")
        shell.expect("Stopped")
        assert bench.tx.pluto.is_silent

        shell.sendline("bg; wait %1; echo woke $((1 + 1))")  # reading the terminal stops a background job
        shell.expect("woke 2")
        assert job.status() == psutil.STATUS_STOPPED and bench.tx.pluto.is_silent

        shell.sendline("fg")
        wait_until(lambda: bench.sends_at(-20))
        shell.sendline()
        shell.expect("heard True")
        shell.sendcontrol("\\")
        wait_until(lambda: not job.is_running())
        assert bench.tx.pluto.is_silent
    finally:
        shell.close(force=True)
