"""Captures that today's simulator must repeat for a run begun on the release. See README.md."""

import sys

import numpy as np

import testbed

RUNS = {"killed-power-run": "small-panel.toml", "killed-errors-run": "poor-radios.toml"}


def captures(settings):
    """(patterns, samples) of a wideband signal, in the converter's steps."""
    rng = np.random.default_rng(0)
    with testbed.open_rig(settings) as rig:
        rig.begin_point(7, 1.0)
        rig.tx.set_gain(-20)
        rig.tx.transmit(0.3 * np.exp(2j * np.pi * rng.random(1024)))
        blocks = []
        for _ in range(2):
            rig.panel.set_pattern(rng.random(rig.panel.layout.shape) < 0.5)
            blocks.append(rig.rx.capture(1024).iq)
    return np.rint(np.array(blocks).view(np.float32) * 2048).astype(np.int16)


if __name__ == "__main__":
    released, out = sys.argv[1:]
    np.savez_compressed(out, **{run: captures(f"{released}/{rig_file}") for run, rig_file in RUNS.items()})
