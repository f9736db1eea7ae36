import os
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import testbed
from tests.benchmarks.speed.harness import Job, case, command, node_rig

SIZES_MB = (1, 10)


@contextmanager
def file_and_copies(size_mb):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "file")).write_bytes(os.urandom(size_mb * 10**6))
        yield file, (Path(folder, f"copy-{number}") for number in count())


@case("Sending a file, simulated", "Python", SIZES_MB, "MB")
def sent_file(size_mb):
    with file_and_copies(size_mb) as (file, copies), testbed.open_rig("sim") as rig:
        yield Job(lambda: testbed.send_file(rig, file, next(copies), folder=next(copies)))


@case("Sending a file, simulated", "CLI", SIZES_MB, "MB")
def sent_file_by_command(size_mb):
    with file_and_copies(size_mb) as (file, copies):
        yield Job(lambda: command("send", file, "--out", next(copies)))


@case("Sending a file, simulated", "nodes", SIZES_MB, "MB")
def sent_file_across_a_node(size_mb):
    with file_and_copies(size_mb) as (file, copies), node_rig("sim") as rig:
        yield Job(lambda: command("send", file, "--out", next(copies), "--rig", rig))
