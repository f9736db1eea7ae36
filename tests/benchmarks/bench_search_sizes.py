"""The search without a budget, by the panel's size: `python -m tests.benchmarks.bench_search_sizes [SIDE ...]`.

Losses are in dB below the true optimum. 100 rooms of every size take about ten CPU minutes.
"""

import argparse
import time

import numpy as np

import testbed

SIDES = (8, 16, 24, 32, 48, 64)
FIRST_SEED = 20_000  # none of these rooms served to tune the search


def in_ordinary_room(side, seed, bench_error_m):
    room = testbed.Room(seed=seed, layout=testbed.PanelLayout(side, side), bench_error_m=bench_error_m)
    found = testbed.search_pattern(room, room.layout, room.frequency_hz, seed=seed, bench=room.bench)
    return found, room.loss_db(found.pattern)


def on_simulated_rig(side, seed, bench_error_m):
    """Through the radios of the built-in bench, whose receiver is not quite where `[bench]` says."""
    settings = testbed.load_rig("sim")
    rx_m = np.random.default_rng(seed).normal(settings.bench.rx_m, bench_error_m or 0.0)
    keys = {"panel.rows": side, "panel.columns": side, "sim.seed": seed, "sim.rx.position_m": rx_m.tolist()}
    with testbed.open_rig(settings.with_keys(keys)) as rig:
        found = testbed.search_rig(rig, seed=seed, **({"bench": None} if bench_error_m is None else {}))
        truth = testbed.hidden_truth(rig)
        return found, 20 * np.log10(abs(truth.channel(truth.best_pattern()) / truth.channel(found.pattern)))


def study(search, side, rooms, bench_error_m):
    started = time.process_time()
    results, losses_db = zip(*(search(side, FIRST_SEED + n, bench_error_m) for n in range(rooms)), strict=True)
    errors_db = np.array(losses_db) - [found.left_db for found in results]
    readings = [len(found.readings) for found in results]
    print(
        f"{side} x {side}, {rooms} rooms: loss median {np.median(losses_db):.2f}, worst {max(losses_db):.2f} "
        f"(room {np.argmax(losses_db)}); readings median {np.median(readings):.0f}, most {max(readings)}; "
        f"loss less its estimate median {np.median(errors_db):+.2f}, most {errors_db.max():+.2f}; "
        f"{sum(not found.converged for found in results)} not converged; "
        f"{(time.process_time() - started) / rooms:.2f} CPU s a room",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", type=int, default=SIDES, metavar="SIDE")
    parser.add_argument("--rooms", type=int, default=100)
    parser.add_argument("--rig", action="store_true", help="the built-in simulated rig, in place of ordinary rooms")
    parser.add_argument("--bench-error-m", type=float, help="tell the search the positions, with this rms error")
    arguments = parser.parse_args()
    for side in arguments.sides:
        study(on_simulated_rig if arguments.rig else in_ordinary_room, side, arguments.rooms, arguments.bench_error_m)
