"""Whether intervals hold when frames are counted repeatedly: python -m tests.benchmarks.bench_repeated_counts

A simulated rig passes for an emulated one, so that `FrameLink.count` repeats its frames as it does on radios. The
pooled rate of all of a condition's points stands for the truth, so the radios' gains must not drift. Their usual
0.05 dB would move the true rate by a tenth between points.
"""

import argparse
from dataclasses import replace
from unittest.mock import patch

from testbed.measure import FrameLink
from testbed.measure.tally import Tally
from testbed.phy.modem import Modem
from testbed.rig import Rig
from tests.benchmarks.bench_intervals import ECHO, MAX_SYMBOLS, MIN_ERRORS, Condition, Study, open_at

STEADY_GAINS = {"sim.tx.gain_drift_db": 0, "sim.rx.gain_drift_db": 0}
CONDITIONS = [
    Condition("qpsk", 11.3),
    Condition("qpsk", 15, name="an echo at -6 dB", keys=ECHO),
    Condition("16qam", 18.9, name="100 Hz linewidth", keys={"sim.tx.linewidth_hz": 100}),
    Condition("64qam", 25),
    *(
        Condition("64qam", 26, name=f"saturation at {dbm} dBm", keys={"sim.tx.saturation_dbm": dbm})
        for dbm in (-28, -30, -31, -32)
    ),
    Condition("qpsk", 11.5, bursts=(-8, 0.05, 300e-6)),
]


def count_points(condition, points, seed):
    """Each point's tally, and how often a set of frames was counted on average."""
    tallies, captures, uploads = [], 0, set()
    steady = replace(condition, keys=condition.keys | STEADY_GAINS)
    with open_at(steady, Modem(condition.scheme)) as rig, FrameLink(rig, condition.scheme, seed=seed) as link:
        for _ in range(points):
            sent, receptions = zip(*link.receptions(MIN_ERRORS, 2 * MAX_SYMBOLS), strict=True)
            tallies.append(sum((reception.tally for reception in receptions), Tally()))
            captures, uploads = captures + len(sent), uploads | set(sent)
    return tallies, captures / len(uploads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("Condition | Lost | BER | Its median interval | SER held | BER held | Mean frames | Counts of each frame")
    with patch.object(Rig, "backend", "emulated"):
        for condition in CONDITIONS:
            tallies, passes = count_points(condition, options.points, options.seed)
            print(f"{condition} | {Study(sum(tallies, Tally()), tallies)} | {passes:.1f}", flush=True)


if __name__ == "__main__":
    main()
