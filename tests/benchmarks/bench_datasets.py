"""The targets of arrays and data sets.

usage: python -m tests.benchmarks.bench_datasets [large] [sweep] [kills]
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import testbed
from testbed.store.arrays import ArrayWriter
from tests.testbed.experiments.stored_runs import store_run

POINTS = 100_000
TONES = np.arange(256)
AFTER_IMPORTS = """
import pathlib, sys, time
started = time.perf_counter()
import pandas, xarray, testbed
imported = time.perf_counter()
run = testbed.load_run("large")
{}
peak_kb = pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
seconds = time.perf_counter() - imported
print(f"{{seconds:.2f}} s after {{imported - started:.2f}} s of imports, {{int(peak_kb) >> 10}} MB")
"""


def channel(number):
    return np.exp(1j * TONES * number)


def with_array(rig, point):
    return {"level_db": point["n"], "h": channel(point["n"])}


def without_array(rig, point):
    return {"level_db": point["n"]}


def set_nothing(rig, value):
    pass


def experiment(measure, points):
    return {"grid": {"n": list(range(points))}, "set": {"n": set_nothing}, "measure": measure, "order": "random"}


def large():
    Path("alone").mkdir()
    writer, values, resident_mb = ArrayWriter(Path("alone")), channel(1), []
    taken_ms = np.ones(POINTS)
    for number in range(POINTS):
        started = time.perf_counter()
        writer.write(number, {"h": values})
        taken_ms[number] = 1e3 * (time.perf_counter() - started)
        if number + 1 in (1000, POINTS // 2, POINTS):
            resident_mb.append(psutil.Process().memory_info().rss >> 20)
    print(f"writing: a mean {taken_ms.mean():.2f} and a median {np.median(taken_ms):.2f} ms, in {resident_mb} MB")
    grid = {"angle_deg": range(100), "n": range(POINTS // 100)}
    store_run(Path("large"), grid, lambda point: with_array(None, point), order="random")
    for task in (
        "run.dataset",
        "run.dataset.h.sel(angle_deg=5, n=7).values",
        "run.dataset.h.values",
        "run.export('large.nc')",
        "run.export('large.mat')",
        "run.write_report()",
    ):
        print(task, subprocess.check_output([sys.executable, "-c", AFTER_IMPORTS.format(task)], text=True), end="")


def sweep():
    """What the array adds to a point of a whole sweep."""
    seconds, points = {with_array: [], without_array: []}, 2000
    for turn in range(3):
        for measure, taken in seconds.items():
            started = time.perf_counter()
            testbed.run_experiment(experiment(measure, points), f"{measure.__name__}-{turn}", workers=1, report=False)
            taken.append(time.perf_counter() - started)
    print({measure.__name__: f"{1e3 * min(taken) / points:.2f} ms a point" for measure, taken in seconds.items()})


def kills():
    """Forked, so that each start is quick and the kill finds it measuring."""
    rng, rows, points = random.Random(0), Path("killed/results.csv"), 3000

    def resume():
        return testbed.run_experiment(experiment(with_array, points), "killed", workers=1, report=False)

    testbed.run_experiment(experiment(with_array, 2), "warm", workers=1, report=False)
    finished = set()
    for _ in range(100):
        size = rows.stat().st_size if rows.exists() else 0
        process = multiprocessing.get_context("fork").Process(target=resume)
        process.start()
        while process.is_alive() and (not rows.exists() or rows.stat().st_size <= size):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.01))
        assert process.is_alive()
        process.kill()
        process.join()
        run = testbed.load_run("killed")
        assert finished <= set(run.results.n)
        finished = set(run.results.n)
        assert np.array_equal(run.dataset.h.sel(n=sorted(finished)), [channel(n) for n in sorted(finished)])
    assert np.array_equal(resume().dataset.h, [channel(n) for n in range(points)])
    repeated = len(Path("killed/arrays/index.jsonl").read_bytes().splitlines()) - points
    print(f"100 kills in {len(finished)} points lost no array and mixed none; {repeated} fell between array and row")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTHONPATH"] = str(Path(testbed.__file__).parents[1])
        os.chdir(folder)
        parts = {part.__name__: part for part in (large, sweep, kills)}
        for name in sys.argv[1:] or parts:
            parts[name]()
