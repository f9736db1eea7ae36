import subprocess
import sys
import time

import pytest
import tomli_w

from sim.emulators.bench import EmulatedBench
from testbed.rig import load_rig
from testbed.rig.emulated import bench_spec, with_drivers


@pytest.fixture
def bench(libiio):
    with EmulatedBench(bench_spec(load_rig("sim"))) as bench:
        # A radio boots with its carrier on, so "not silent" does not show that a program has begun to send.
        bench.sends_at = lambda gain_db: bench.tx.pluto.chip.tx.gain_db == gain_db and not bench.tx.pluto.is_silent
        yield bench


@pytest.fixture
def rig_file(bench, start, tmp_path):
    """Writes a rig file for the bench. Each argument, such as "tx,rx", puts those radios behind a node process."""

    def write(*nodes):
        settings = with_drivers(load_rig("sim"), bench.addresses)
        (drivers := tmp_path / "drivers.toml").write_text(tomli_w.dumps(settings.to_table()))
        for roles in nodes:
            write.nodes[roles] = node = start("node", "--rig", drivers, "--roles", roles, "--bind", "tcp://127.0.0.1:0")
            settings = settings.with_keys({role: {"node": node.ready["address"]} for role in roles.split(",")})
        (path := tmp_path / "bench.toml").write_text(tomli_w.dumps(settings.to_table()))
        return path

    write.nodes = {}
    return write


@pytest.fixture
def python(tmp_path):
    """Starts Python as a shell starts a job, with both its outputs in one pipe."""
    processes = []

    def run(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [sys.executable, *map(str, arguments)]
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, process_group=0, **pipes))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def wait_until():
    def wait(condition):
        give_up_s = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < give_up_s
            time.sleep(0.002)

    return wait
