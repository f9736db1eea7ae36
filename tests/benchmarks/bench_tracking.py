"""The tracker's loss to the best pattern of each instant, on simulated walks. See docs/figures.md.

python -m tests.benchmarks.bench_tracking [--rooms N] [--first-seed N] [CASE ...]
"""

import argparse

import numpy as np

import testbed
from tests.testbed.surface.tracking.walks import mean_losses_db, scored_walk

INTERVAL_S = 0.009
WALK_S = 5.0
SIDE_BY_SIDE = [{"position_m": [right_m, 0, 0]} for right_m in (-0.16, 0.16)]
APART = [{"position_m": [-0.4, 0, 0], "rotation_deg": [10, 0, 0]}, {"position_m": [0.4, 0, 0]}]
CASES = {
    "standing": {"sim.rx.walk_start_s": 1000},
    "walking": {},
    "hurrying": {"sim.rx.speed_m_per_s": 2},
    "slow readings": {"interval_s": 0.03},
    "weak signal": {"snr_db": 22},
    "under way": {"sim.rx.walk_start_s": 0},
    "blocked": {"sim.room.people": [{"at_s": 3, "through_m": [0.3, 0, 0.8], "heading_deg": 270}]},
    "office": {"rig": "office"},
    "2 bits": {"panel.states": 4},
    "8x8": {"panel.rows": 8, "panel.columns": 8},
    "32x32": {"panel.rows": 32, "panel.columns": 32, "sim.rx.speed_m_per_s": 0.5},
    "1x32": {"panel.rows": 1, "panel.columns": 32},
    "2 tiles": {"panel.tiles": SIDE_BY_SIDE},
    "2 tiles apart": {"panel.tiles": APART, "sim.rx.speed_m_per_s": 0.5},
}


def trial(case, seed):
    """Mean losses in dB, tracked and held, and how often the receiver was lost. The walk is of random waypoints."""
    keys = dict(CASES[case])
    rig, interval_s, snr_db = keys.pop("rig", "sim"), keys.pop("interval_s", INTERVAL_S), keys.pop("snr_db", 40)
    first_m, *waypoints_m = np.random.default_rng(seed).uniform([-1.5, -0.3, 2], [2, 0.2, 4], (12, 3)).tolist()
    walk = {"sim.seed": seed, "sim.rx.position_m": first_m, "sim.rx.waypoints_m": waypoints_m}
    opening = 2 * 100 if "panel.tiles" in keys or keys.get("panel.rows") == 32 else 100
    settings = testbed.load_rig(rig).with_keys(walk | {"sim.rx.walk_start_s": opening * interval_s} | keys)
    track, losses_db = scored_walk(settings, opening + round(WALK_S / interval_s), seed, interval_s, snr_db)
    return *mean_losses_db(losses_db, opening), track.losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--rooms", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    print("| Case | Tracked: median, worst (dB) | Held: median (dB) | Times lost, in all |")
    for case in args.cases:
        tracked, held, lost = np.transpose([trial(case, args.first_seed + room) for room in range(args.rooms)])
        cells = f"{np.median(tracked):.1f}, {tracked.max():.1f} | {np.median(held):.1f} | {lost.sum():.0f}"
        print(f"| {case} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
