"""How a speed case is declared, and the commands, nodes and peers that cases time."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from testbed.rig.settings import load_rig
from testbed.store.settings_files import to_table

COMMAND = [sys.executable, "-m", "testbed"]
EXAMPLES = Path(__file__).resolve().parents[3] / "docs" / "examples"
PEERS = Path(__file__).resolve().parents[1] / "peers"
PEER_PYTHONS = {
    "GNU Radio": os.environ.get("GNURADIO_PYTHON", "/usr/bin/python3"),
    "Sionna": os.environ.get("SIONNA_PYTHON"),
}
CASES = {}
"""By the module that declares them."""


@dataclass(frozen=True)
class Job:
    work: Callable[[], object]
    """Called once to warm up, then repeatedly; a call of a second or more is timed once and that is all."""
    items: float | None = None
    """What one call processes, in the case's `rate_unit`, to give a rate."""
    peer: Callable[[], float | None] | None = None
    """The best peer's items per second on the same work."""
    against: Callable[[float], str] | None = None
    """In place of a peer: given the seconds of a call, it measures something else, and says how the two compare."""


@dataclass(frozen=True)
class Case:
    feature: str
    interface: str
    sizes: tuple
    size_unit: str
    rate_unit: str
    prepare: Callable


def case(feature, interface, sizes, size_unit, rate_unit=""):
    """Declares a generator that takes a size, prepares in an empty working folder, yields a `Job` and cleans up.

    `interface` is "Python", "CLI" or "nodes". `sizes` are a small one and ten times the usual one.
    """

    def declare(prepare):
        declared = Case(feature, interface, tuple(sizes), size_unit, rate_unit, contextmanager(prepare))
        CASES.setdefault(prepare.__module__, []).append(declared)
        return prepare

    return declare


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def as_file(experiment):
    Path("experiment.toml").write_text(tomli_w.dumps(experiment))
    return "experiment.toml"


def new_folders():
    return (f"run-{number}" for number in itertools.count())


def command(*arguments):
    """Runs `ris-testbed`, and returns what it printed. Leave out `--out`, so that a repeat gets a new folder."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def serving(*arguments):
    """Runs `node` or `emulate`, and yields its first line."""
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


@contextmanager
def node_rig(rig="sim"):
    """Hosts `rig` in a node process, and yields the path of a rig file that reaches it."""
    with serving("node", "--rig", rig, "--bind", "tcp://127.0.0.1:0") as ready:
        table = to_table(load_rig(rig)) | {part: {"node": ready["address"]} for part in ("tx", "rx", "panel")}
        table.pop("sim", None)
        Path("nodes.toml").write_text(tomli_w.dumps(table))
        yield "nodes.toml"


def peer_rate(peer, script, *arguments):
    """The number that a script of `peers/` prints last, or None when the peer is not installed."""
    if (python := PEER_PYTHONS[peer]) is None or not Path(python).exists():
        return None
    done = subprocess.run([python, PEERS / script, *map(str, arguments)], check=True, capture_output=True)
    return float(done.stdout.split()[-1])
