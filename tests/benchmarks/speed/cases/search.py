import numpy as np

import testbed
from tests.benchmarks.speed.harness import Job, case, command, node_rig

BUDGETS = (64, 640)
SEED = 2024


def warm_room(rows=16, columns=16):
    """A room whose readings cost next to nothing, so that the search's own computing is timed."""
    from testbed.surface.rooms import Room

    small = Room(layout=testbed.PanelLayout(4, 4))
    testbed.search_pattern(small, small.layout, small.frequency_hz, budget=24)
    return Room(seed=SEED, layout=testbed.PanelLayout(rows, columns), distance_m=(2, 8))


def searching(room, budget, **options):
    return Job(lambda: testbed.search_pattern(room, room.layout, room.frequency_hz, budget=budget, **options), budget)


@case("Search, 256 elements", "Python", (64, 192, 640), "readings", "reading")
def search(budget):
    yield searching(warm_room(), budget)


@case("Search, 192 readings", "Python", (1024, 4096), "elements", "reading")
def large_panels(elements):
    yield searching(warm_room(*[int(elements**0.5)] * 2), 192)


@case("Search without a budget", "Python", (400, 4096), "elements", "search")
def open_ended(elements):
    room = warm_room(*[int(elements**0.5)] * 2)
    yield Job(lambda: testbed.search_pattern(room, room.layout, room.frequency_hz), 1)


@case("Null, 256 elements", "Python", (128, 1280), "readings", "reading")
def null(budget):
    yield searching(warm_room(), budget, minimise=True)


@case("Following a moved receiver", "Python", (24, 240), "readings", "reading")
def follow(budget):
    room = warm_room()
    earlier = testbed.search_pattern(room, room.layout, room.frequency_hz)
    yield searching(type(room)(room.family, SEED, turn_deg=5), budget, start=earlier)


@case("Greedy baseline, saved as it goes", "Python", (1024, 10_240), "readings", "reading")
def baseline(budget):
    from tempfile import mkdtemp

    room = warm_room()
    options = {"budget": budget, "method": "greedy"}
    yield Job(lambda: testbed.search_pattern(room, room.layout, 5.53e9, out=mkdtemp(dir="."), **options), budget)


@case("Channel fit, 256 elements", "Python", (256, 2560), "readings", "reading")
def fit(readings):
    from calibration.channel_fit import fit_channel

    room = warm_room()
    patterns = np.random.default_rng(SEED).random((readings, *room.layout.shape)) < 0.5
    powers = [room(pattern) for pattern in patterns]
    yield Job(lambda: fit_channel(patterns, powers, room.layout, room.frequency_hz), readings)


@case("Search, simulated rig", "nodes", BUDGETS, "readings", "reading")
def through_nodes(budget):
    with node_rig() as rig_file, testbed.open_rig(rig_file) as rig:
        testbed.search_rig(rig, budget=24)
        yield Job(lambda: testbed.search_rig(rig, budget=budget), budget)


@case("Search, emulated rig", "nodes", BUDGETS[:1], "readings", "reading")
def behind_the_drivers(budget):
    with testbed.open_rig("emulated") as rig:
        testbed.search_rig(rig, budget=24)
        yield Job(lambda: testbed.search_rig(rig, budget=budget), budget)


@case("`search`, with its report", "CLI", BUDGETS, "readings")
def search_command(budget):
    yield Job(lambda: command("search", "--budget", budget))


@case("`search --rig emulated`, with its report", "CLI", BUDGETS[:1], "readings")
def emulated_command(budget):
    yield Job(lambda: command("search", "--rig", "emulated", "--budget", budget))


@case("`search --compare`", "CLI", (32, 256), "readings at most")
def compare_command(budget):
    yield Job(lambda: command("search", "--compare", "--budget", budget))


@case("`report` of a search", "CLI", (10_240,), "readings")
def report_command(budget):
    room = warm_room()
    testbed.search_pattern(room, room.layout, room.frequency_hz, budget=budget, method="random").save("found")
    yield Job(lambda: command("report", "found"))
