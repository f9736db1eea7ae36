"""Complex channels, the data sets that hold them, and locating a receiver from them."""

from functools import partial

import numpy as np

import testbed
from tests.benchmarks.speed.harness import Job, as_file, case, command, new_folders, node_rig

PATTERNS = (50, 500)
BUDGETS = (32, 256)


def metering(rig_name, count):
    with testbed.open_rig(rig_name) as rig, testbed.ChannelMeter(rig, bandwidth_hz=20e6) as meter:
        patterns = rig.panel.layout.random_patterns(np.random.default_rng(7), count)
        meter(patterns[:2])
        yield Job(partial(meter, patterns), count)


@case("`ChannelMeter`, 64 tones over 20 MHz, simulated", "Python", PATTERNS, "patterns", "pattern")
def meter(count):
    yield from metering("sim", count)


@case("`ChannelMeter`, 64 tones over 20 MHz, simulated", "nodes", PATTERNS, "patterns", "pattern")
def meter_through_nodes(count):
    with node_rig() as rig_file:
        yield from metering(rig_file, count)


def channels(count):
    return {"measure": "channel", "bandwidth_hz": 20e6, "grid": {"pattern": f"random:1-{count}", "tx_gain_db": -10}}


def data_set(count, folder):
    return testbed.run_experiment(channels(count), folder, workers=1, report=False)


@case("A data set of channels, no report", "Python", PATTERNS, "patterns", "pattern")
def measure(count):
    data_set(2, "warm")
    folders = new_folders()
    yield Job(lambda: data_set(count, next(folders)), count)


@case("A data set of channels, with its report", "CLI", PATTERNS, "patterns", "pattern")
def measure_command(count):
    path, folders = as_file(channels(count)), new_folders()
    yield Job(lambda: command("run", path, "--out", next(folders)), count)


@case("Opening a data set and reading it whole", "Python", PATTERNS, "patterns", "pattern")
def read(count):
    data_set(count, "channels")
    yield Job(lambda: testbed.load_run("channels").dataset.load(), count)


@case("`export` to netCDF and to MATLAB", "CLI", PATTERNS, "patterns")
def export_command(count):
    data_set(count, "channels")
    names = new_folders()
    yield Job(lambda: [command("export", "channels", "--out", next(names) + suffix) for suffix in (".nc", ".mat")])


def locating(rig_name, budget):
    with testbed.open_rig(rig_name) as rig:
        testbed.locate_receiver(rig, budget=16)
        yield Job(partial(testbed.locate_receiver, rig, budget=budget))


@case("Locating the receiver, simulated", "Python", BUDGETS, "patterns")
def locate(budget):
    yield from locating("sim", budget)


@case("Locating the receiver, simulated", "nodes", BUDGETS[:1], "patterns")
def locate_through_nodes(budget):
    with node_rig() as rig_file:
        yield from locating(rig_file, budget)


@case("`locate`, with its beam sweep and report", "CLI", BUDGETS, "patterns")
def locate_command(budget):
    yield Job(partial(command, "locate", "--budget", budget))
