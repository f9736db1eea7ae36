"""Searches for objectives on simulated rigs: `python -m tests.benchmarks.bench_objectives [ROW ...] [--rooms N]`.

Each score is the true one of the pattern, set against the best that climbing on the hidden truth finds. All rows take
about fifteen CPU minutes.
"""

import argparse
import time
from dataclasses import dataclass, field

import numpy as np

from testbed import hidden_truth, load_rig, open_rig, search_pattern, search_rig
from testbed.surface.objectives.named import objective_named

FIRST_SEED = 1000
BLENDS, CLIMBS = 2000, 6
CAROL = {"receivers.carol.position_m": [-0.5, 0.3, 2.4]}
TURNED = [{"position_m": [right_m, 0, 0], "rotation_deg": [-100 * right_m, 0, 0]} for right_m in (-0.2, 0.2)]
BURSTS = [{"power_dbm": -80.0, "duty": 0.02, "duration_s": 300e-6}]


@dataclass(frozen=True)
class Row:
    rig: str
    objective: str
    budget: int = 128
    keys: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    has_phase: bool = True
    """If not, the search gets only the true power of each tone, with 0.2 dB of noise."""


UNMOVED = {"sim.seed": load_rig("hall").sim.seed, "sim.rx.position_m": list(load_rig("hall").bench.rx_m)}
WIDE = {"bandwidth_hz": 40e6}
ROWS = {
    "capacity": Row("hall", "capacity", options=WIDE),
    "capacity-unmoved": Row("hall", "capacity", keys=UNMOVED, options=WIDE),
    "capacity-32": Row("hall", "capacity", 32, options=WIDE),
    "capacity-powers": Row("hall", "capacity", options=WIDE, has_phase=False),
    "worst-tone": Row("hall", "worst-tone", options=WIDE),
    "secrecy-rate": Row("bob-and-eve", "secrecy-rate"),
    "secrecy-complex": Row("bob-and-eve", "secrecy-rate", 64, options={"readings": "complex"}),
    "secrecy-bursts": Row("bob-and-eve", "secrecy-rate", keys={"sim.interference.bursts": BURSTS}),
    "sum-rate": Row("bob-and-eve", "sum-rate", keys=CAROL),
    "weakest": Row("bob-and-eve", "weakest", keys=CAROL),
    "weakest-4-states": Row("bob-and-eve", "weakest", keys=CAROL | {"panel.states": 4}),
    "weakest-turned-tiles": Row("bob-and-eve", "weakest", 192, keys=CAROL | {"panel.tiles": TURNED}),
}


def best_known(truths, offsets_hz, score, layout, starts, rng):
    """Climbs one element at a time on the true channels, from `starts` and from the best blends of their beams."""
    models = [
        truth.state_model(offset_hz)[1] for truth in truths for offset_hz in offsets_hz[:: 1 + len(offsets_hz) // 8]
    ]
    blends = rng.random((BLENDS, len(models))) ** 2 * np.exp(2j * np.pi * rng.random((BLENDS, len(models))))
    beams = np.tensordot(blends, [each / np.linalg.norm(each) for each in models], 1).real.argmax(axis=1)
    best = -np.inf
    for pattern in [*starts, *beams[np.argsort(-score(beams))[:CLIMBS]]]:
        pattern, value = np.array(pattern, int), -np.inf
        steps = np.concatenate([step * np.eye(layout.size, dtype=int) for step in range(layout.states)])
        steps = steps[layout.size - 1 :].reshape(-1, *layout.shape)  # the first changes nothing
        while (scores := score(trials := (pattern + steps) % layout.states)).max() > value + 1e-9:
            pattern, value = trials[scores.argmax()], scores.max()
        best = max(best, value)
    return best


def scores_in_room(row, seed):
    """Of full knowledge, the search, the best pattern for rx at the carrier and a plain reflector; and CPU seconds."""
    settings, rng = load_rig(row.rig), np.random.default_rng(seed)
    rx_m = settings.bench.rx_m + rng.uniform(-1, 1, 3) * (0.3, 0.1, 0.3)
    with open_rig(settings.with_keys({"sim.seed": seed, "sim.rx.position_m": rx_m.tolist()} | row.keys)) as rig:
        started, layout = time.process_time(), rig.panel.layout
        budget = row.budget if row.has_phase else 10
        found = search_rig(rig, objective=row.objective, budget=budget, seed=seed, **row.options)
        aim = found.settings.objective
        truths, offsets_hz = [hidden_truth(rig.using(rx=name)) for name in aim.receivers], aim.offsets_hz or (0.0,)

        def powers(patterns):
            patterns = np.asarray(patterns).astype(layout.dtype)
            return np.hstack([np.abs(truth.channels(patterns, np.array(offsets_hz))) ** 2 for truth in truths])

        # The truth is between the antennas' ports, so the readings of the pattern found give each receiver's scale.
        plain = layout.plain_reflector()
        read, true = found.powers + found.outcomes["plain"].powers, powers([found.pattern, plain]).sum(axis=0)
        noise = np.array(found.noise_power) * (true.sum() / read.sum() if aim.is_band else true / read)

        def score(patterns):
            return objective_named(row.objective).function(powers(patterns) / noise)

        def trace(pattern):
            return powers([pattern])[0] * rng.normal(1, 0.045, len(offsets_hz))

        if not row.has_phase:
            options = {"objective": row.objective, "noise_power": noise, "budget": row.budget, "seed": seed}
            found = search_pattern(trace, layout, rig.settings.frequency_hz, **options)
        cpu_s, narrowband = time.process_time() - started, truths[0].best_pattern()
        best = best_known(truths, offsets_hz, score, layout, [found.pattern, narrowband], rng)
        return best, *score([found.pattern, narrowband, plain]), cpu_s


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--rooms", type=int, default=8)
    arguments = parser.parse_args()
    for name in arguments.rows or ROWS:
        seeds = range(FIRST_SEED, FIRST_SEED + arguments.rooms)
        best, found, narrowband, plain, cpu_s = np.transpose([scores_in_room(ROWS[name], seed) for seed in seeds])
        print(
            f"{name:21} medians: best {np.median(best):.2f}, narrowband {np.median(narrowband):.2f}, plain "
            f"{np.median(plain):.2f}; short by {np.median(best - found):.3f}, at worst {np.max(best - found):.3f} "
            f"({np.max(1 - found / best):.1%}); {cpu_s.mean():.1f} CPU s",
            flush=True,
        )
