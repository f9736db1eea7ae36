"""Fine-tuning on the example rig with a compressing amplifier, against 64-QAM at its own best transmit gain.

python -m tests.benchmarks.bench_finetune [--emulated] [--start 64qam] [--seed N] [--rounds N] [--cable-loss-db DB]
                                          [--code ldpc-1/2] [--waveform ofdm]
"""

import argparse
from pathlib import Path

from testbed import open_rig, train_model
from testbed.learn.finetune import finetune_model
from testbed.learn.finetune.report import results_table
from testbed.learn.finetune.result import DEFAULT_ROUNDS
from testbed.rig import load_rig

RIG = Path(__file__).parents[2] / "docs/examples/compressing-amplifier.toml"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulated", action="store_true")
    parser.add_argument("--start", help="by default a new 64-point model trained in white noise")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=DEFAULT_ROUNDS)
    parser.add_argument("--cable-loss-db", type=float)
    parser.add_argument("--code")
    parser.add_argument("--waveform", default="single-carrier")
    options = parser.parse_args()
    keys = {f"{role}.device": "emulated" for role in ("tx", "rx", "panel") if options.emulated}
    if options.cable_loss_db is not None:
        keys["sim.channel.cable_loss_db"] = options.cable_loss_db
    with open_rig(load_rig(RIG).with_keys(keys)) as rig:
        start = options.start or train_model(6, seed=options.seed, code=options.code)
        result = finetune_model(
            rig, start, seed=options.seed, rounds=options.rounds, waveform=options.waveform, code=options.code
        )
    for row in results_table(result).rows:
        print(" | ".join(row))
    if options.code:
        return
    baseline = "qam" if "qam" in result.contenders else "start"
    for entry in (result.contenders[baseline], result.contenders[f"{baseline}_retrained"]):
        print(f"SER over that of {entry.label}: {result.winner.tally.ser / entry.tally.ser:.2f}")


if __name__ == "__main__":
    main()
