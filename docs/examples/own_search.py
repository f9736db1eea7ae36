import sys

import numpy as np

import testbed


def genetic(measure, layout, frequency_hz, budget, rng):
    pool = [(measure(pattern), pattern) for pattern in layout.random_patterns(rng, 4)]
    for _ in range(budget - 4):
        (_, first), (_, second) = sorted(pool, key=lambda entry: entry[0])[-2:]  # the parents
        child = np.choose(rng.choice(3, layout.shape, p=[0.45, 0.45, 0.1]), [first, second, layout.random_pattern(rng)])
        pool.append((measure(child), child))
    return max(pool, key=lambda entry: entry[0])[1]


if __name__ == "__main__":  # so that `--method own_search.py:genetic` can load this file too
    with testbed.open_rig(sys.argv[1] if len(sys.argv) > 1 else "sim") as rig:  # "emulated", or your rig file
        print(testbed.compare_on_rig(rig, methods=["channel-fit", genetic], budget=32).summary())
    print(testbed.benchmark_methods(["channel-fit", genetic], rooms=6, budgets=[32, 64]).summary())
