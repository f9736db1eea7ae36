"""The user's own functions: an axis and a measurement in a sweep, and a search method in the benchmark."""

from functools import partial
from pathlib import Path

import testbed
from tests.benchmarks.speed.harness import Job, as_file, case, command, new_folders, node_rig

POINTS = (20, 1000)
ROOMS = (6, 60)
METHODS = ("mine.py:best_of_random", "channel-fit")
OWN_CODE = """
import numpy as np


def listen_at(rig, level_db):
    rig.rx.set_gain(level_db)


def level(rig, point):
    iq = rig.rx.capture(1024).iq
    return {"level_dbfs": 10 * np.log10(np.mean(np.abs(iq) ** 2)), "iq": iq}


def best_of_random(measure, layout, frequency_hz, budget, rng):
    return max(layout.random_patterns(rng, budget), key=measure)
"""


def own_sweep(points):
    Path("mine.py").write_text(OWN_CODE)
    grid = {"level_db": list(range(30, 40)), "repeats": points // 10}
    return as_file({"measure": "mine.py:level", "set": {"level_db": "mine.py:listen_at"}, "grid": grid})


def sweeping(rig_name, points):
    run, folders = partial(testbed.run_experiment, rig=rig_name, report=False), new_folders()
    run(own_sweep(10), "warm")
    path = own_sweep(points)
    yield Job(lambda: run(path, next(folders)), points)


@case("An own axis and measurement, with an array a point, no report", "Python", POINTS, "points", "point")
def sweep(points):
    yield from sweeping("sim", points)


@case("An own axis and measurement, with an array a point, no report", "nodes", POINTS, "points", "point")
def sweep_through_nodes(points):
    with node_rig() as rig_file:
        yield from sweeping(rig_file, points)


@case("An own axis and measurement, with the report", "CLI", POINTS, "points", "point")
def sweep_command(points):
    path, folders = own_sweep(points), new_folders()
    yield Job(lambda: command("run", path, "--out", next(folders)), points)


@case("Benchmark of an own method against ours, 32 readings", "Python", ROOMS, "rooms", "room")
def benchmark(rooms):
    Path("mine.py").write_text(OWN_CODE)
    yield Job(partial(testbed.benchmark_methods, METHODS, rooms=rooms, budgets=[32], workers=1), rooms)


@case("`benchmark` of the same on all cores, with its report", "CLI", ROOMS, "rooms", "room")
def benchmark_command(rooms):
    Path("mine.py").write_text(OWN_CODE)
    methods = [word for method in METHODS for word in ("--method", method)]
    yield Job(partial(command, "benchmark", *methods, "--budget", 32, "--rooms", rooms), rooms)
