"""The modem's loss against theory: python -m tests.benchmarks.bench_modem"""

import argparse

import numpy as np

from testbed.phy.modem import Modem
from tests.testbed.phy.modem.air import loss_db, send


def accuracy(frames, rng):
    for scheme, esn0_db, channel in [
        ("qpsk", 3, {}),
        ("qpsk", 8, {}),
        ("16qam", 14, {}),
        ("64qam", 20, {}),
        ("16qam", 14, {"echoes": ((0.6, -12), (1.5, -18))}),
        ("16qam", 14, {"linewidth_hz": 100}),
        ("64qam", 20, {"dc": 3, "leakage": 0.1, "tx_image": 0.03, "rx_image": 0.03}),
    ]:
        modem = Modem(scheme)
        found, sent = send(modem, rng, frames, 1024, esn0_db, **channel)
        loss = loss_db(modem, found, sent, esn0_db)
        print(f"{scheme} at {esn0_db} dB {channel}: {len(found)} of {frames} frames, loss {loss:.2f} dB")
    for esn0_db in (3, 1, 0, -1, -2, -3):
        print(f"found at {esn0_db} dB: {len(send(Modem('qpsk'), rng, 5 * frames, 16, esn0_db)[0])} of {5 * frames}")
    for scheme in ("bpsk", "qpsk", "16qam", "64qam"):
        for esn0_db in (3, 14, 25):
            errors = [frame.snr_db - esn0_db for frame in send(Modem(scheme), rng, frames, 256, esn0_db)[0]]
            print(f"SNR error, {scheme} at {esn0_db} dB: mean {np.mean(errors):+.2f}, spread {np.std(errors):.2f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    accuracy(arguments.frames, np.random.default_rng(arguments.seed))
