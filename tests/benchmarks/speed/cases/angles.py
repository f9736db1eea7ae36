from pathlib import Path

import testbed
from tests.benchmarks.speed.harness import Job, case, command, node_rig

RIG_FILE = Path(__file__).parents[4] / "docs" / "examples" / "outdoor-panel.toml"
SNAPSHOTS = (1, 10)


def sounding(rig_file, snapshots):
    with testbed.open_rig(rig_file) as rig, testbed.Sounder(rig, angles=True) as sounder:
        sounder.snapshot()
        yield Job(lambda: [sounder.snapshot() for _ in range(snapshots)], snapshots)


@case("Sounding with angles, simulation included", "Python", SNAPSHOTS, "snapshots", "snapshot")
def sound(snapshots):
    yield from sounding(RIG_FILE, snapshots)


@case("Sounding with angles, simulation included", "nodes", SNAPSHOTS, "snapshots", "snapshot")
def sound_through_nodes(snapshots):
    with node_rig(str(RIG_FILE)) as rig_file:
        yield from sounding(rig_file, snapshots)


@case("Sounding with angles, with the built-in model's training and the report", "CLI", SNAPSHOTS, "snapshots")
def sound_command(snapshots):
    yield Job(lambda: command("scenario", "sound", "--rig", RIG_FILE, "--angles", "--snapshots", snapshots))
