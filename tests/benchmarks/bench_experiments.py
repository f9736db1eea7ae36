"""The targets of sweeps and nodes that are no plain timings.

usage: python -m tests.benchmarks.bench_experiments [demo] [scaling] [memory] [kills] [overhead] [silence]
"""

import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import tomli_w

import testbed
from testbed.experiments.tallies import loss_against_theory_db
from testbed.rig import load_rig
from testbed.rig.nodes.server import Node
from tests.benchmarks.speed.harness import COMMAND, EXAMPLES, serving
from tests.tones import read_tone, tone

ROLES = {"tx": "tx", "rx": "rx", "panel": "ris"}


def timed(*arguments, **environment):
    started = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - started


def remote_rig(addresses):
    return load_rig("sim").with_keys({key: {"node": addresses[key]} for key in ROLES})


def counts(folder):
    return testbed.load_run(folder).results.drop(columns="finished_at")


def demo():
    cache = {"NUMBA_CACHE_DIR": str(Path("numba").resolve())}
    print(f"demo, with the first compile: {timed('demo', '--out', 'sim', **cache):.0f} s")
    print(f"demo on emulated devices: {timed('demo', '--rig', 'emulated', '--out', 'emulated'):.0f} s")
    losses = {name: loss_against_theory_db(testbed.load_run(name)) for name in ("sim", "emulated")}
    for name, loss_db in losses.items():
        print(f"  {name}: {loss_db.min():.2f} to {loss_db.max():.2f} dB from theory at {loss_db.count()} points")
    print(f"  emulated against simulated: at most {(losses['emulated'] - losses['sim']).abs().max():.2f} dB")


def scaling():
    grid = {"scheme": ["qpsk", "16qam"], "tx_gain_db": list(range(-24, -16)), "repeats": 2}
    lengths = {Path("medium.toml"): 6_000_000, Path("long.toml"): 15_000_000}
    for path, symbols in lengths.items():
        path.write_text(tomli_w.dumps({"grid": grid, "stop": {"errors": 10**9, "symbols": symbols}}))
    for experiment in (EXAMPLES / "ser-sweep.toml", *lengths):
        folders = [f"{experiment.stem}-{workers}" for workers in (1, 2)]
        one, two = (timed("run", experiment, "--workers", n + 1, "--out", out) for n, out in enumerate(folders))
        same = counts(folders[0]).equals(counts(folders[1]))
        print(f"{experiment.name}: {one:.1f} s on one core, {two:.1f} s on two: {one / two:.2f}x; same counts: {same}")


def memory():
    sizes_mb = {}

    def note(task, done, total):
        if done in (1000, 5000, 10_000):
            sizes_mb[done] = round(psutil.Process().memory_info().rss / 1e6, 1)

    experiment = {"grid": {"tx_gain_db": np.arange(-30, -20), "repeats": 1000}, "stop": {"symbols": 4000}}
    testbed.run_experiment(experiment, "many", workers=1, report=False, progress=note)
    print(f"MB at point: {sizes_mb}")


def kills(count=100):
    experiment = {"order": "random", "grid": {"esn0_db": [5, 7, 9, 11], "repeats": 250}, "stop": {"symbols": 4000}}
    Path("killed.toml").write_text(tomli_w.dumps(experiment))
    results, kept, rng, interrupted = Path("runs/killed/results.csv"), b"", random.Random(0), 0
    for _ in range(count):
        with subprocess.Popen(
            [*COMMAND, "run", "killed.toml", "--workers", "1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            # Most kills fall among the writes; every fifth falls in the start-up.
            if rng.random() < 0.2:
                time.sleep(rng.uniform(0.2, 1.2))
            else:
                while process.poll() is None and (results.stat().st_size if results.exists() else 0) <= len(kept):
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.05))
            interrupted += process.poll() is None
            process.kill()
        now = results.read_bytes() if results.exists() else b""
        assert now.startswith(kept), "a finished row was lost or changed"
        kept = now[: now.rfind(b"\n") + 1]
    timed("run", "killed.toml")
    whole = testbed.run_experiment(experiment, "whole", report=False)
    same = counts("runs/killed").equals(counts(whole.folder))
    print(f"{interrupted} kills lost no row; the {whole.record.points} points equal an unbroken run's: {same}")


def overhead():
    """Against the same work with the devices called directly, and against thread nodes."""
    experiment = {"grid": {"tx_gain_db": [-30, -27, -24, -21]}, "stop": {"errors": 10**9, "symbols": 2_000_000}}

    def sweep_s(rig):
        marks = []
        with tempfile.TemporaryDirectory() as out:
            note = lambda *_: marks.append(time.perf_counter())  # noqa: E731
            testbed.run_experiment(experiment, out, rig=rig, workers=1, report=False, progress=note)
        return marks[-1] - marks[0]

    def direct_s(rig):
        through_nodes = testbed.rig.Rig.service
        testbed.rig.Rig.service = lambda self, kind, deadline_s=0: kind(
            {"tx": self.tx, "rx": self.rx}[kind.role], self.clock
        )
        try:
            return sweep_s(rig)
        finally:
            testbed.rig.Rig.service = through_nodes

    def compare(name, local, remote):
        rounds = [(direct_s(local), sweep_s(local), remote()) for _ in range(6)][1:]
        direct, threads, processes = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(
            f"{name}: {direct:.2f} s without nodes,",
            f"threads {threads / direct - 1:+.1%}, processes {processes / direct - 1:+.1%}",
        )

    with serving("node", "--bind", "tcp://127.0.0.1:0") as node:
        compare("simulated", "sim", lambda: sweep_s(remote_rig(dict.fromkeys(ROLES, node["address"]))))
    experiment["stop"]["symbols"] = 400_000
    with serving("emulate") as near, serving("emulate") as far, ExitStack() as stack:
        options = ("node", "--rig", far["rig_file"], "--bind", "tcp://127.0.0.1:0", "--roles")
        addresses = {key: stack.enter_context(serving(*options, role))["address"] for key, role in ROLES.items()}
        compare("emulated", near["rig_file"], lambda: sweep_s(remote_rig(addresses)))


def silence():
    script = "import testbed, time; from calibration.measure.tone import tone; rig = testbed.open_rig('remote.toml'); "
    script += "rig.tx.set_gain(-20); rig.tx.transmit(tone()); print(flush=True); time.sleep(60)"
    with (
        testbed.open_rig() as rig,
        Node({"tx": rig.tx, "rx": rig.rx, "panel": rig.panel}, rig.clock, "tcp://127.0.0.1:0") as node,
    ):
        Path("remote.toml").write_text(tomli_w.dumps({key: {"node": node.address} for key in ROLES}))
        for how in (signal.SIGKILL, signal.SIGSTOP):
            with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as coordinator:
                coordinator.stdout.readline()
                coordinator.send_signal(how)
                started = time.perf_counter()
                while read_tone(rig.rx.capture(len(tone()))).detected:
                    time.sleep(0.01)
                print(f"silent {time.perf_counter() - started:.2f} s after the coordinator's {how.name}")
                coordinator.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        parts = {part.__name__: part for part in (demo, scaling, memory, kills, overhead, silence)}
        for name in sys.argv[1:] or parts:
            parts[name]()
