import hashlib
from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import fisher_exact

from firmware_interface.errors import InputError
from testbed.phy.codes import LdpcCode
from testbed.phy.codes.ldpc import BLOCK_BITS, RATES, base_matrix

EVERY_CODE = pytest.mark.parametrize(("length", "rate"), list(product(BLOCK_BITS, RATES)))


def parity_checks(length, rate):
    """H, as the standard expands it."""
    side = length // 24
    identity = np.eye(side, dtype=np.float32)
    rows = base_matrix(length, rate)
    return np.block([[np.roll(identity, shift, axis=1) * (shift >= 0) for shift in row] for row in rows])


def random_bits(rng, *shape):
    return rng.integers(2, size=shape, dtype=np.uint8)


def bpsk_soft_bits(coded, esn0_db, rng):
    mean = 4 * 10 ** (esn0_db / 10)
    return mean * (1 - 2 * coded.astype(np.float32)) + (2 * mean) ** 0.5 * rng.standard_normal(coded.shape, np.float32)


def sum_product(soft_bits, length, rate, iterations):
    """The textbook's layered decoder, in double precision."""
    side, base = length // 24, base_matrix(length, rate)
    layers = [[c * side + (np.arange(side) + s) % side for c, s in enumerate(row) if s >= 0] for row in base]
    beliefs, messages = soft_bits.astype(float), [0.0] * len(base)
    for _, (row, places) in product(range(iterations), enumerate(map(np.array, layers))):
        told = beliefs[:, places] - messages[row]
        sureness = np.tanh(told / 2)
        messages[row] = 2 * np.arctanh(np.clip(sureness.prod(axis=1, keepdims=True) / sureness, -1 + 1e-12, 1 - 1e-12))
        beliefs[:, places] = told + messages[row]
    return beliefs < 0


@EVERY_CODE
def test_the_base_matrix_has_the_structure_of_the_standard(length, rate):
    base, side = base_matrix(length, rate), length // 24
    rows = len(base)
    assert Fraction(24 - rows, 24) == Fraction(rate) and base.min() == -1 and base.max() < side
    dual_diagonal = np.eye(rows, rows - 1) + np.eye(rows, rows - 1, k=-1) - 1
    np.testing.assert_array_equal(base[:, 25 - rows :], dual_diagonal)
    first_parity = base[:, 24 - rows]
    assert first_parity[first_parity >= 0].tolist() == [1, 0, 1] and first_parity[0] == first_parity[-1] == 1
    present = base >= 0
    assert 79 <= present.sum() <= 88 and np.ptp(present.sum(axis=1)) <= 1
    assert present[:, : 24 - rows].sum(axis=0).min() >= 3


@EVERY_CODE
def test_the_graph_has_the_girth_of_the_standard(length, rate):
    """Two rows close a cycle of four where two of their columns differ by the same shift. Three tables have some."""
    cycles = 0
    for one, other in combinations(base_matrix(length, rate), 2):
        differences = (one - other)[(one >= 0) & (other >= 0)] % (length // 24)
        cycles += len(differences) - len(set(differences))
    assert cycles == {(648, "3/4"): 2, (1296, "2/3"): 2, (1944, "2/3"): 1}.get((length, rate), 0)


def test_the_tables_have_not_changed():
    """Recordings and other radios depend on every entry."""
    entries = np.concatenate([base_matrix(length, rate) for length, rate in product(BLOCK_BITS, RATES)])
    assert hashlib.sha256(entries.astype(np.int8).tobytes()).hexdigest()[:16] == "6295949a32c7ca8d"


@EVERY_CODE
def test_whole_and_shortened_blocks_satisfy_every_check(length, rate):
    rng, code, whole = np.random.default_rng(0), LdpcCode(rate), int(length * Fraction(rate))
    for data_bits in (whole, whole - int(rng.integers(1, 300))):
        bits = random_bits(rng, 3, data_bits)
        coded = code.encode(bits)
        words = np.hstack([coded[:, :data_bits], np.zeros((3, whole - data_bits)), coded[:, data_bits:]])
        np.testing.assert_array_equal(coded[:, :data_bits], bits)
        assert not (words @ parity_checks(length, rate).T % 2).any()


@pytest.mark.parametrize("rate", RATES)
def test_frames_of_any_length_come_through_noise_and_erasures(rate):
    rng, code = np.random.default_rng(1), LdpcCode(rate)
    edges = [int(length * Fraction(rate)) + extra for length in (*BLOCK_BITS, 2592, 3888) for extra in (0, 1)]
    for data_bits in (0, 1, 7, *edges, *rng.integers(20_000, size=10)):
        bits = random_bits(rng, 2, data_bits)
        coded = code.encode(bits)
        assert coded.shape == (2, code.coded_bits(data_bits)) and data_bits <= code.rate * coded.shape[1] + 1e-9
        soft_bits = bpsk_soft_bits(coded, 5.5, rng) * (rng.random(coded.shape) > 0.01)
        assert (coded != (soft_bits < 0)).any() or data_bits < 8
        np.testing.assert_array_equal(code.decode(soft_bits, data_bits), bits)
    assert (np.diff([code.coded_bits(data_bits) for data_bits in range(6000)]) > 0).all()


@pytest.mark.parametrize("rate", RATES)
def test_certain_bits_do_not_overflow_and_one_that_is_wrong_is_mended(rate):
    rng, code = np.random.default_rng(2), LdpcCode(rate)
    bits = random_bits(rng, 200, 1900)
    soft_bits = np.where(code.encode(bits), -np.inf, np.inf)
    soft_bits[np.arange(200), rng.integers(soft_bits.shape[1], size=200)] *= -1
    np.testing.assert_array_equal(code.decode(soft_bits, 1900), bits)


@pytest.mark.parametrize(
    ("ebn0_db", "frames", "errors"), [(2.5, 149, 119), (3.0, 285, 120), (3.5, 1684, 110), (4.0, 23028, 101)]
)
def test_the_error_rate_is_the_published_one(ebn0_db, frames, errors):
    """AFF3CT's counts for the (648, 540) code under layered sum-product in floats, with 40 iterations.

    From LDPC_N648_K540_hlayered_SPA_i40_Wi-Fi.txt in github.com/aff3ct/error_rate_references.
    """
    rng, code, ours = np.random.default_rng(3), LdpcCode("5/6", iterations=40), max(frames, 2000)
    bits = random_bits(rng, ours, 540)
    decoded = code.decode(bpsk_soft_bits(code.encode(bits), ebn0_db + 10 * np.log10(5 / 6), rng), 540)
    wrong = (decoded != bits).any(axis=1).sum()
    assert fisher_exact([[wrong, ours - wrong], [errors, frames - errors]]).pvalue > 0.001


def test_the_decoder_loses_the_blocks_that_exact_sum_product_loses():
    """At this SNR, a loss of 0.05 dB would cost a quarter more blocks."""
    rng, code = np.random.default_rng(4), LdpcCode("1/2", iterations=15)
    bits = random_bits(rng, 200, 972)
    soft_bits = bpsk_soft_bits(code.encode(bits), -2.0, rng)
    exact = (sum_product(soft_bits, 1944, "1/2", 15)[:, :972] != bits).any(axis=1).sum()
    assert 25 < exact < 100 and (code.decode(soft_bits, 972) != bits).any(axis=1).sum() <= 1.2 * exact


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: LdpcCode("1/3"), "no LDPC code has the rate"),
        (lambda: LdpcCode(iterations=0), "iterations"),
        (lambda: LdpcCode().coded_bits(-1), "data_bits"),
        (lambda: LdpcCode().encode([0, 1]), r"shape \(frames, bits\)"),
        (lambda: LdpcCode().encode([[0, 255]]), "unpackbits"),
        (lambda: LdpcCode().decode(np.zeros((1, 300)), 8), r"shape \(frames, 332\)"),
        (lambda: LdpcCode().decode(np.full((1, 332), np.nan), 8), "NaN"),
    ],
)
def test_bad_input_is_named(call, problem):
    with pytest.raises(InputError, match=problem):
        call()
