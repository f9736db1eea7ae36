"""Where a focused beam lands, in a plane 2 m before the panel: python power_map.py [sim | emulated]"""

import sys

import numpy as np

import testbed

kind = sys.argv[1] if len(sys.argv) > 1 else "sim"
rig = testbed.load_rig(kind).with_keys({"instruments.positioner.device": kind})


def move(rig: testbed.Rig, position_m: list[float]) -> None:
    rig.instruments["positioner"].move(position_m)


places = [[right, up, 2.0] for up in np.arange(-4, 5) / 5 for right in np.arange(-3, 6) / 5]
experiment = {"measure": "power", "grid": {"position_m": places, "pattern": "bench"}, "set": {"position_m": move}}
run = testbed.run_experiment(experiment, f"runs/power-map-{kind}", rig=rig)
print("Strongest at", run.results.position_m[run.results.power_dbfs.idxmax()])
