import json
import time
import urllib.request
from pathlib import Path

import testbed
from tests.benchmarks.speed.harness import Job, as_file, case, command, new_folders, node_rig, serving

ONE_CORE = {"workers": 1, "report": False}
SWEEP_SYMBOLS = (100_000, 10_000_000)
SWEEP_POINTS = 4


def sweep(symbols):
    """Every point runs to its budget, so the work is known."""
    grid = {"pattern": "bench", "scheme": ["qpsk", "64qam"], "tx_gain_db": [-31, -21]}
    return {"grid": grid, "stop": {"errors": 10**9, "symbols": symbols}}


def cheap(points, measure="errors"):
    grid = {"pattern": ["plain", "stripes:8"], "tx_gain_db": list(range(-34, -24)), "repeats": points // 20}
    return {"measure": measure, "order": "random", "grid": grid, "stop": {"symbols": 1}}


def running(experiment, items, **options):
    testbed.run_experiment(experiment | {"grid": {}, "stop": {"symbols": 1}}, "warm", **ONE_CORE | options)
    folders = new_folders()
    yield Job(lambda: testbed.run_experiment(experiment, next(folders), **ONE_CORE | options), items)


def finished_run(points):
    """Measuring them all would take minutes, so 200 measured rows are repeated to fill the plan."""
    import pandas as pd

    from testbed.experiments.job import load_job
    from testbed.experiments.store import RunStore

    small = testbed.run_experiment(cheap(min(points, 200)), "small", **ONE_CORE)
    with RunStore(Path("large"), *load_job(cheap(points))) as store:
        store.begin(small.record.rig)
    rows = pd.concat([small.results] * (points // len(small.results))).assign(point=range(points))
    rows.to_csv("large/results.csv", index=False)
    return "large"


def recorded(symbols):
    return {
        "record": True,
        "grid": {"pattern": "bench", "scheme": "16qam"},
        "stop": {"errors": 10**9, "symbols": symbols},
    }


def recording(symbols):
    testbed.run_experiment(recorded(symbols), "recorded", **ONE_CORE)
    data = Path("recorded/recordings/point-000000.sigmf-data")
    return data, data.stat().st_size // 8


@case("`--help`", "CLI", ["all"], "commands")
def show_help(size):
    yield Job(lambda: command("--help"))


@case("Demo, kernels already compiled", "CLI", [20], "points")
def demo(size):
    from testbed.experiments.warm_up import compiling_in_background

    with compiling_in_background():
        pass
    yield Job(lambda: command("demo"))


@case("Sweep of 4 points, no report", "Python", SWEEP_SYMBOLS, "symbols each", "symbol")
def sweep_in_python(symbols):
    yield from running(sweep(symbols), SWEEP_POINTS * symbols)


@case("Sweep of 4 points, no report", "nodes", SWEEP_SYMBOLS, "symbols each", "symbol")
def sweep_through_nodes(symbols):
    with node_rig() as rig_file:
        yield from running(sweep(symbols), SWEEP_POINTS * symbols, rig=rig_file)


@case("Sweep of 4 points on all cores, with its report", "CLI", SWEEP_SYMBOLS, "symbols each", "symbol")
def sweep_command(symbols):
    path, folders = as_file(sweep(symbols)), new_folders()
    yield Job(lambda: command("run", path, "--out", next(folders)), SWEEP_POINTS * symbols)


@case("Estimate of a sweep", "CLI", (20, 100_000), "points")
def dry_run(points):
    path = as_file(cheap(points))
    yield Job(lambda: command("run", path, "--dry-run"))


@case("Points of one frame each", "Python", (20, 1000), "points", "point")
def cheap_points(points):
    yield from running(cheap(points), points)


@case("Power points", "Python", (20, 1000), "points", "point")
def power_points(points):
    yield from running(cheap(points, "power"), points)


@case("Power points", "nodes", (20, 1000), "points", "point")
def power_points_through_nodes(points):
    with node_rig() as rig_file:
        yield from running(cheap(points, "power"), points, rig=rig_file)


@case("Resuming a finished run, no report", "Python", (20, 100_000), "points", "point")
def resume(points):
    folder = finished_run(points)
    yield Job(lambda: testbed.run_experiment(cheap(points), folder, **ONE_CORE), points)


@case("Rebuilding a run's report", "CLI", (20, 100_000), "points")
def report(points):
    folder = finished_run(points)
    yield Job(lambda: command("report", folder))


@case("One point, recorded", "Python", SWEEP_SYMBOLS, "symbols", "symbol")
def record(symbols):
    yield from running(recorded(symbols), symbols)


@case("Replay", "Python", SWEEP_SYMBOLS, "symbols", "S")
def replay(symbols):
    path, samples = recording(symbols)
    replay = testbed.replay
    yield Job(lambda: replay(path), samples)


@case("Replay of a raw file, with a table of frames", "CLI", SWEEP_SYMBOLS, "symbols", "S")
def replay_command(symbols):
    path, samples = recording(symbols)
    options, tables = ("--scheme", "16qam", "--sample-rate-hz", 4e6), (f"{name}.csv" for name in new_folders())
    raw = path.rename("capture.cf32")
    yield Job(lambda: command("replay", raw, *options, "--out", next(tables)), samples)


@case("Monitor: from the command to the first reading", "CLI", ["simulated"], "rig")
def monitor(size):
    def first_reading():
        with serving("monitor", "--port", 0, "--json") as ready:
            while "fresh" not in json.load(urllib.request.urlopen(ready["url"] + "state"))["classes"]:
                time.sleep(0.02)

    yield Job(first_reading)
