"""What a single-carrier burst holds: preamble, header, then groups of payload symbols that each end in a pilot.

Every symbol goes on the air multiplied by a unit phasor of the *scrambling* sequence, which the receiver knows once it
has the header. Preamble, header and pilots are that sequence alone. Over the payload it is a pseudo-random quarter
turn, so that any constellation has zero mean and no preferred axis on the air.

Preamble and header together are the *prefix*. Under a strong code it is longer by a whole factor, `repeats`: the
preamble's steps come that often, with the signs of a Barker code, and so does each word of the header.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import called_once, inner, kernel
from testbed.phy.modem.packets import pseudo_random_bytes

# The steps from each preamble symbol to the next are a Golay sequence, which correlates in eight additions a sample.
# These delays and signs give low sidelobes to both the steps and the symbols.
GOLAY_DELAYS = (128, 1, 8, 32, 4, 2, 16, 64)
GOLAY_SIGNS = (-1, 1, 1, 1, -1, 1, -1, -1)
PREAMBLE_SYMBOLS = 256

HEADER_WORDS = 10
WORD_BITS = 6
WORD_SYMBOLS = 16
PREFIX_SYMBOLS = PREAMBLE_SYMBOLS + HEADER_WORDS * WORD_SYMBOLS

GROUP_SYMBOLS = 32
GROUP_PAYLOAD = GROUP_SYMBOLS - 1

BARKER_CODES = {
    len(signs): np.array([1 if sign == "+" else -1 for sign in signs], np.float32)
    for signs in ("+", "+-", "++-", "+++-+", "+++--+-", "+++++--++-+-+")
}
"""The signs of the preamble's repeats, by their number."""

_QUARTER_TURNS = np.array([1, 1j, -1, -1j], np.complex64)


def _preamble(repeats: int) -> IQ:
    steps = np.eye(1, PREAMBLE_SYMBOLS)[0]
    partner = steps
    for delay, sign in zip(GOLAY_DELAYS, GOLAY_SIGNS, strict=True):
        delayed = sign * np.roll(partner, delay)
        steps, partner = steps + delayed, steps - delayed
    return np.cumprod(1j * np.kron(BARKER_CODES[repeats], steps)).astype(np.complex64)


@cache
def _blank_scrambling(symbols: int, repeats: int) -> IQ:
    scrambling = _QUARTER_TURNS[pseudo_random_bytes("cover", symbols) % 4]  # the key is part of the format
    scrambling[: PREAMBLE_SYMBOLS * repeats] = _preamble(repeats)
    return scrambling


def blank_scrambling(symbols: int, repeats: int) -> IQ:
    """At least `symbols` of the scrambling, before a header is written into it. Shared: do not change it."""
    return _blank_scrambling(1 << symbols.bit_length(), repeats)


@cache
def word_code() -> IQ:
    """(64, 16): the Reed-Muller (32, 6) code on QPSK. Word 32 + n is the negative of word n."""
    rows: NDArray[np.floating] = np.ones((1, 1))
    while len(rows) < 2 * WORD_SYMBOLS:
        rows = np.kron([[1, 1], [1, -1]], rows)
    return (np.vstack([rows, -rows]) / np.sqrt(2)).astype(np.float32).view(np.complex64)


def write_scrambling(header_bits: int, repeats: int, scrambling: IQ) -> None:
    """Fill `scrambling` for a frame with this header."""
    _write_scrambling(blank_scrambling(len(scrambling), repeats), word_code(), header_bits, repeats, scrambling)


@kernel
def _write_scrambling(blank: IQ, code: IQ, header_bits: int, repeats: int, scrambling: IQ) -> None:
    for index in range(len(scrambling)):
        scrambling[index] = blank[index]
    for word in range(HEADER_WORDS):
        row = header_bits >> WORD_BITS * (HEADER_WORDS - 1 - word) & (1 << WORD_BITS) - 1
        for repeat in range(repeats):
            target = scrambling[(PREAMBLE_SYMBOLS + word * WORD_SYMBOLS) * repeats + repeat * WORD_SYMBOLS :]
            for index in range(WORD_SYMBOLS):
                target[index] *= code[row, index]


def frame_symbols(payload_symbols: int, prefix: int) -> int:
    return prefix + GROUP_SYMBOLS * -(-payload_symbols // GROUP_PAYLOAD)


@inner
def known_count(symbols: int, prefix: int) -> int:
    """How many of a frame's symbols are preamble, header or pilot."""
    return prefix + (symbols - prefix) // GROUP_SYMBOLS


@inner
def gather_known(frame: NDArray[Any], prefix: int, known: NDArray[Any]) -> None:
    """Copy preamble, header and pilots out of `frame`."""
    for index in range(prefix):
        known[index] = frame[index]
    source, target = frame[prefix + GROUP_PAYLOAD :], known[prefix:]
    for pilot in range(len(target)):
        target[pilot] = source[pilot * GROUP_SYMBOLS]


@called_once
def gather_payload(frame: IQ, prefix: int, payload: IQ) -> None:
    """Copy the payload's symbols out of `frame`."""
    for group, first in enumerate(range(0, len(payload), GROUP_PAYLOAD)):
        target, source = payload[first : first + GROUP_PAYLOAD], frame[prefix + group * GROUP_SYMBOLS :]
        for index in range(len(target)):
            target[index] = source[index]


@kernel
def lay_out(payload: IQ, prefix: int, frame: IQ) -> None:
    """Fill `frame` with the payload's symbols in their places, and ones everywhere else."""
    for index in range(len(frame)):
        frame[index] = 1
    for group, first in enumerate(range(0, len(payload), GROUP_PAYLOAD)):
        source, target = payload[first : first + GROUP_PAYLOAD], frame[prefix + group * GROUP_SYMBOLS :]
        for index in range(len(source)):
            target[index] = source[index]
