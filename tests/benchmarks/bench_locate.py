"""The figures of docs/figures.md: `python -m tests.benchmarks.bench_locate`. Seeds below 200 served for tuning."""

import argparse

from tests.testbed.surface.direction.trials import FARTHEST_M, summary, trial

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=100, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--tape-m", type=float, default=0.0, help="the error of each coordinate of tx_m")
    parser.add_argument("--budget", type=int, default=32)
    parser.add_argument("--radios", action="store_true", help="measure through the simulated radios")
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.rooms)
    rows = [trial(name, seed, asked.tape_m, asked.budget, asked.radios, True) for name in FARTHEST_M for seed in seeds]
    print(summary(rows).round(3).to_string())
    print(*(f"{row['room']} {row['seed']}: {row['refusal']}" for row in rows if "refusal" in row), sep="\n")
