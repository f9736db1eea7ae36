"""The figures of docs/figures.md: `python -m tests.benchmarks.bench_codes thresholds|exact|gains [SEED]`."""

import sys

import numpy as np

import testbed
from testbed.learn.links.coded_assessment import assess_coded, counted_packet_curve
from testbed.phy.codes import CODE_NAMES
from testbed.phy.models.standard import STANDARD_BITS
from tests.testbed.phy.codes.test_ldpc import bpsk_soft_bits, random_bits, sum_product


def thresholds(seed):
    for scheme in STANDARD_BITS:
        curves = [
            counted_packet_curve(testbed.load_model(scheme), testbed.load_code(name), seed) for name in CODE_NAMES
        ]
        print(scheme, *(f"{curve.needed_db:.2f}" for curve in curves), sep=" | ", flush=True)


def exact(seed):
    """The same noise through our decoder, and through sum-product in double precision."""
    for rate, data_bits, esn0_db in (("1/2", 972, -1.9), ("5/6", 1620, 2.35)):
        rng, code = np.random.default_rng(seed), testbed.LdpcCode(rate)
        bits = random_bits(rng, 2000, data_bits)
        coded = code.encode(bits)
        for extra_db in (0, 0.05):
            soft_bits = bpsk_soft_bits(coded, esn0_db + extra_db, np.random.default_rng(seed))
            print(f"rate {rate}, +{extra_db} dB: {(code.decode(soft_bits, data_bits) != bits).any(axis=1).sum()} lost")
        soft_bits = bpsk_soft_bits(coded, esn0_db, np.random.default_rng(seed))
        decided = np.concatenate([sum_product(part, 1944, rate, code.iterations) for part in np.split(soft_bits, 100)])
        print(f"rate {rate}, exact: {(decided[:, :data_bits] != bits).any(axis=1).sum()} lost", flush=True)


def gains(seed):
    for bits in (4, 6, 8):
        for name in CODE_NAMES:
            coded = assess_coded(testbed.train_model(bits, seed=seed, code=name), testbed.load_code(name), seed)
            print(f"{bits} bits, {name}: {coded.curve.needed_db:.2f} dB, gain {coded.gain_db:.2f} dB", flush=True)


if __name__ == "__main__":
    {"thresholds": thresholds, "exact": exact, "gains": gains}[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 0)
