"""The beam that a search finds, seen from a turntable: python beam_pattern.py [sim | emulated]"""

import sys

import testbed

kind = sys.argv[1] if len(sys.argv) > 1 else "sim"
rig = testbed.load_rig(kind).with_keys({"instruments.turntable.device": kind})


def turn(rig: testbed.Rig, angle_deg: float) -> None:
    rig.instruments["turntable"].turn(angle_deg)


grid = {"angle_deg": range(-40, 41, 2), "pattern": ["plain", "search"]}
# `hold` searches once, at 0°, and keeps that beam at every angle.
experiment = {"measure": "power", "grid": grid, "set": {"angle_deg": turn}, "hold": {"angle_deg": 0}}
run = testbed.run_experiment(experiment, f"runs/beam-pattern-{kind}", rig=rig)
print(run.results.pivot_table("power_dbfs", "angle_deg", "pattern"))
