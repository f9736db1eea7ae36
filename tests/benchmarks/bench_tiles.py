"""How long a surface of emulated OpenSourceRIS tiles takes to show a pattern, each tile over a pty of its own.

python -m tests.benchmarks.bench_tiles

It is wall-clock time, so run it on a quiet machine. The surfaces take turns, so that other work slows them alike.
"""

import multiprocessing
import time
from contextlib import ExitStack

import numpy as np

from firmware_interface.layout import PanelLayout
from firmware_interface.panel.driver import open_panel
from firmware_interface.panel.settings import SerialPanelSettings, SerialTile
from sim.emulators.panel_firmware import PanelFirmware
from sim.emulators.serial_port import SerialPort

TILE_COUNTS = (1, 2, 4, 8)
PATTERNS = 500


def serve(pipe):
    """In a process of its own, since real firmware does not share the driver's interpreter."""
    ports = [SerialPort(PanelFirmware(PanelLayout(), lambda pattern: None)) for _ in range(sum(TILE_COUNTS))]
    pipe.send([port.path for port in ports])
    pipe.recv()


def surface(paths):
    if len(paths) == 1:
        return SerialPanelSettings(port=paths[0])
    return SerialPanelSettings(tiles=tuple(SerialTile((0.36 * n, 0, 0), port=path) for n, path in enumerate(paths)))


def main():
    pipe, far_end = multiprocessing.Pipe()
    firmware = multiprocessing.Process(target=serve, args=(far_end,), daemon=True)
    firmware.start()
    paths, rng = pipe.recv(), np.random.default_rng(0)
    durations_s = np.empty((PATTERNS, len(TILE_COUNTS)))
    with ExitStack() as stack:
        panels = [stack.enter_context(open_panel(surface([paths.pop() for _ in range(n)]))) for n in TILE_COUNTS]
        for turn, index in np.ndindex(durations_s.shape):
            pattern = panels[index].layout.random_pattern(rng)
            start_s = time.perf_counter()
            panels[index].set_pattern(pattern)
            durations_s[turn, index] = time.perf_counter() - start_s
    pipe.send("done")
    firmware.join()
    medians_s, means_s = np.median(durations_s, axis=0), durations_s.mean(axis=0)
    for count, median_s, mean_s in zip(TILE_COUNTS, medians_s, means_s, strict=True):
        print(
            f"{count} tiles: median {1e3 * median_s:.2f} ms, {median_s / medians_s[0]:.2f} times one panel's; "
            f"mean {1e3 * mean_s:.2f} ms, {mean_s / means_s[0]:.2f} times"
        )


if __name__ == "__main__":
    main()
