import testbed
from tests.benchmarks.speed.harness import Job, case, command, node_rig

DURATIONS_S = (2, 20)


@case("Tracking, 256 elements", "Python", (900, 9000), "readings", "reading")
def tracker(readings):
    room = testbed.Room(seed=2024)
    yield Job(lambda: testbed.track_pattern(room, room.layout, room.frequency_hz, readings=readings), readings)


@case("Tracking with frames, simulated", "CLI", DURATIONS_S, "s of walk")
def tracked_link(duration_s):
    yield Job(lambda: command("track", "--duration-s", duration_s))


@case("Tracking with frames, simulated", "nodes", DURATIONS_S, "s of walk")
def tracked_link_on_a_node(duration_s):
    with node_rig("walk") as rig:
        yield Job(lambda: command("track", "--rig", rig, "--duration-s", duration_s))
