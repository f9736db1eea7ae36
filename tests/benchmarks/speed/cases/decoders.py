"""A symbol is one message, however many uses it takes. The peer is Sionna's QAM with as many points."""

from functools import partial

import numpy as np

import testbed
from tests.benchmarks.speed.codes import saved_model
from tests.benchmarks.speed.harness import Job, case, peer_rate

POINTS = ("2 bits in 1 use", "4 bits in 1 use", "6 bits in 1 use")
BLOCK_CODES = ("4 bits in 4 uses", "8 bits in 4 uses")
SIZES = (1000, 10**7)


def monte_carlo(model, symbols):
    testbed.symbol_error_rate(model, 10, 1)
    peer = partial(peer_rate, "Sionna", "sionna_qam.py", model.bits) if model.uses == 1 else None
    yield Job(partial(testbed.symbol_error_rate, model, 10, symbols, seed=7), symbols, peer)


@case("Monte Carlo of a learned code, 10 million symbols", "Python", POINTS + BLOCK_CODES, "", "symbol")
def monte_carlo_by_code(code):
    yield from monte_carlo(testbed.load_model(saved_model(code)), 10**7)


@case("Monte Carlo of 16-QAM", "Python", (10**4, 10**8), "symbols", "symbol")
def monte_carlo_by_length(symbols):
    yield from monte_carlo(testbed.load_model("16qam"), symbols)


def messages_and_symbols(model, count):
    rng = np.random.default_rng(7)
    messages = rng.integers(len(model.points), size=count)
    noise = rng.standard_normal((count, 2 * model.uses), np.float32).view(np.complex64)
    return messages, model.encode(messages) + np.float32(0.1) * noise


@case("Encode 64-QAM", "Python", SIZES, "symbols", "symbol")
def encode(count):
    model = testbed.load_model("64qam")
    yield Job(partial(model.encode, messages_and_symbols(model, count)[0]), count)


def decoding(model, count):
    symbols = messages_and_symbols(model, count)[1]
    model.decode(symbols[:1])
    yield Job(partial(model.decode, symbols), count)


@case("Decode 64-QAM", "Python", SIZES, "symbols", "symbol")
def decode(count):
    yield from decoding(testbed.load_model("64qam"), count)


@case("Decode a learned code, a million symbols", "Python", ("6 bits in 1 use", "8 bits in 4 uses"), "", "symbol")
def decode_learned(code):
    yield from decoding(testbed.load_model(saved_model(code)), 10**6)
