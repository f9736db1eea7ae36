import sys

import numpy as np

import testbed


def genetic(measure, layout, frequency_hz, budget, rng):
    pool = [(measure(pattern), pattern) for pattern in layout.random_patterns(rng, 4)]
    for _ in range(budget - 4):
        (_, mother), (_, father) = sorted(pool, key=lambda entry: entry[0])[-2:]
        child = np.where(rng.random(layout.shape) < 0.5, mother, father)
        child = np.where(rng.random(layout.shape) < 0.1, layout.random_pattern(rng), child)  # mutation
        pool.append((measure(child), child))
    return max(pool, key=lambda entry: entry[0])[1]


with testbed.open_rig(sys.argv[1] if len(sys.argv) > 1 else "sim") as rig:  # "emulated", or your rig file
    print(testbed.compare_on_rig(rig, methods=["channel-fit", genetic], budget=32).summary())
print(testbed.benchmark_methods(["channel-fit", genetic], rooms=6, budgets=[32, 64]).summary())
