"""Rates count data bits. The peer is Sionna's decoder of the 5G code of 1,944 bits at rate 1/2, with its defaults."""

from functools import partial

import numpy as np

import testbed
from tests.benchmarks.speed.harness import Job, case, command, peer_rate

FRAME_BITS = 7776
"""Eight whole blocks at rate 1/2."""
THRESHOLD_ESN0_DB = 1.4
"""Of QPSK at rate 1/2, where about one such frame in twenty is lost."""


def frames_and_symbols(frames):
    rng = np.random.default_rng(7)
    bits = rng.integers(2, size=(frames, FRAME_BITS), dtype=np.uint8)
    symbols = testbed.load_model("qpsk").encode(testbed.LdpcCode().encode(bits).reshape(-1, 2) @ np.uint8([2, 1]))
    noise = rng.standard_normal((len(symbols), 2), np.float32).view(np.complex64)
    return bits, symbols + np.float32((10 ** (-THRESHOLD_ESN0_DB / 10) / 2) ** 0.5) * noise


@case("Encode LDPC at rate 1/2", "Python", (1, 1000), "frames", "bit")
def encode(frames):
    bits = frames_and_symbols(frames)[0]
    yield Job(partial(testbed.LdpcCode().encode, bits), bits.size)


@case("Decode LDPC at rate 1/2, at its threshold", "Python", (1, 1000), "frames", "bit")
def decode(frames):
    bits, symbols = frames_and_symbols(frames)
    soft_bits = testbed.load_model("qpsk").soft_bits(symbols, 10 ** (-THRESHOLD_ESN0_DB / 10)).reshape(frames, -1)
    work = partial(testbed.LdpcCode().decode, soft_bits, FRAME_BITS)
    assert (work() == bits).all(axis=1).mean() > 0.9
    yield Job(work, bits.size, partial(peer_rate, "Sionna", "sionna_ldpc.py", THRESHOLD_ESN0_DB))


def soft_bits_of(model):
    symbols = np.random.default_rng(7).standard_normal((10**6, 2), np.float32).view(np.complex64)
    model.soft_bits(symbols[:1], 0.05)
    yield Job(partial(model.soft_bits, symbols, 0.05), len(symbols))


@case("Soft bits of a million symbols", "Python", ("qpsk", "64qam", "256qam"), "", "symbol")
def soft_bits(scheme):
    yield from soft_bits_of(testbed.load_model(scheme))


@case("Soft bits of a million symbols of a learned model", "Python", (6, 8), "bits", "symbol")
def soft_bits_learned(bits):
    yield from soft_bits_of(testbed.train_model(bits, code="ldpc-1/2"))


@case("Train for LDPC at rate 1/2, with the report", "CLI", (4, 8), "bits")
def train(bits):
    yield Job(partial(command, "train", "--bits", bits, "--code", "ldpc-1/2"))
