import numpy as np

import testbed
from tests.benchmarks.speed.harness import Job, case, command, node_rig

BUDGETS = (64, 640)


def searching(measure, budget, **options):
    layout = testbed.Room().layout
    testbed.search_pattern(measure, layout, 5.53e9, budget=16, **options)
    return Job(lambda: testbed.search_pattern(measure, layout, 5.53e9, budget=budget, **options), budget)


@case("Weakest of three receivers", "Python", BUDGETS, "readings", "reading")
def weakest(budget):
    rooms = [testbed.Room(seed=seed) for seed in range(3)]
    yield searching(lambda pattern: [room(pattern) for room in rooms], budget, objective="weakest")


@case("Worst of 64 complex tones", "Python", BUDGETS, "readings", "reading")
def band(budget):
    rooms = [testbed.Room(seed=seed) for seed in range(3)]
    delays = np.exp(2j * np.pi * np.outer([0, 1.3, 2.9], np.linspace(0, 1, 64)))
    yield searching(lambda pattern: [room.field(pattern) for room in rooms] @ delays, budget, objective="worst-tone")


@case("Capacity of 20 MHz, simulated rig", "nodes", BUDGETS[:1], "readings", "reading")
def through_nodes(budget):
    with node_rig() as rig_file, testbed.open_rig(rig_file) as rig:
        testbed.search_rig(rig, objective="capacity", budget=16)
        yield Job(lambda: testbed.search_rig(rig, objective="capacity", budget=budget), budget)


@case("`search --objective secrecy-rate`, with its report", "CLI", BUDGETS, "readings")
def secrecy_command(budget):
    yield Job(lambda: command("search", "--rig", "bob-and-eve", "--objective", "secrecy-rate", "--budget", budget))
