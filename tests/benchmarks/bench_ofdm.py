"""The OFDM receiver's loss, the frames that it finds, and its SNR's error: python -m tests.benchmarks.bench_ofdm"""

import argparse

import numpy as np

from testbed import Modem, Ofdm
from tests.testbed.phy.modem.air import excess_error_db, send

IMAGES = {"dc": 3, "leakage": 0.1, "tx_image": 0.03, "rx_image": 0.03}


def losses(frames, rng):
    for subcarriers, esn0_db, channel in [
        (64, 3, {}),
        (64, 14, {}),
        (64, 25, {}),
        (64, 14, {"linewidth_hz": 100}),
        (64, 20, IMAGES),
        (256, 14, {}),
        (2048, 14, {}),
        (2048, 25, {}),
    ]:
        modem = Modem("16qam", waveform=Ofdm(subcarriers))
        found, sent = send(modem, rng, frames, 1024, esn0_db, **channel)
        snr_errors = [frame.snr_db - esn0_db for frame in found]
        print(
            f"{subcarriers} subcarriers at {esn0_db} dB {channel}: {len(found)} of {frames} frames, loss "
            f"{excess_error_db(modem, found, sent, esn0_db):.2f} dB, SNR error {np.mean(snr_errors):+.2f} dB with a "
            f"spread of {np.std(snr_errors):.2f}"
        )


def sensitivity(frames, rng):
    for scheme, code, levels_db in [
        ("qpsk", None, (2, 1, 0, -1, -2)),
        ("qpsk", "ldpc-1/2", (0, -1, -2, -3, -4)),
        ("bpsk", "ldpc-1/2", (-3, -4, -5, -6, -7)),
    ]:
        modem = Modem(scheme, waveform="ofdm", code=code)
        for esn0_db in levels_db:
            found, _ = send(modem, rng, frames, 1, esn0_db)
            risk = np.mean([frame.loss_risk for frame in found])
            print(f"{scheme}, {code}, at {esn0_db} dB: found {len(found)} of {frames}, mean loss_risk {risk:.2g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generator = np.random.default_rng(arguments.seed)
    losses(arguments.frames, generator)
    sensitivity(5 * arguments.frames, generator)
