"""The LDPC codes of IEEE 802.11, shortened to fit a frame of any length."""

import tomllib
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firmware_interface.errors import InputError, check_whole_number
from testbed.phy.codes.code import Bits, Code, SoftBits
from testbed.phy.codes.ldpc_kernels import COLUMNS, Edges, decode_frames, edges_of, encode_frames

RATES = ("1/2", "2/3", "3/4", "5/6")
BLOCK_BITS = (648, 1296, 1944)
MAX_ITERATIONS = 10_000


@cache
def base_matrix(block_bits: int, rate: str) -> NDArray[np.int64]:
    """The standard's table of shifts, (checks, 24), with -1 for a matrix of zeros."""
    tables = tomllib.loads(Path(__file__).with_name("ieee_802_11.toml").read_text(encoding="utf-8"))
    return np.array(tables[str(block_bits)][rate].replace("-", "-1").split(), np.int64).reshape(-1, COLUMNS)


@cache
def _edges(block_bits: int, rate: str) -> Edges:
    return edges_of(base_matrix(block_bits, rate), block_bits // COLUMNS)


@cache
def _data_bits_of(block_bits: int, rate: str) -> int:
    return int(block_bits * Fraction(rate))


@dataclass(frozen=True)
class LdpcCode(Code):
    """The IEEE 802.11 LDPC code of rate "1/2", "2/3", "3/4" or "5/6", decoded in at most `iterations` passes.

    A frame is shared evenly among the fewest blocks that hold it. Each block is sent as its data, then all its parity.
    The data bits that it has to spare are zeros and are not sent, so a frame's rate is at most the nominal one.
    """

    nominal_rate: str = "1/2"
    iterations: int = 50

    def __post_init__(self) -> None:
        if self.nominal_rate not in RATES:
            raise InputError(f"no LDPC code has the rate {self.nominal_rate!r}: give one of {RATES}")
        object.__setattr__(self, "iterations", check_whole_number("iterations", self.iterations, 1, MAX_ITERATIONS))

    @cached_property
    def name(self) -> str:
        usual = self.iterations == LdpcCode.iterations
        return f"ldpc-{self.nominal_rate}" if usual else f"ldpc-{self.nominal_rate}(iterations={self.iterations})"

    @cached_property
    def rate(self) -> float:
        return float(Fraction(self.nominal_rate))

    def blocks(self, data_bits: int) -> tuple[int, int]:
        """How many blocks carry a frame, and their length before shortening. The lengths follow the standard's rule."""
        data_bits = check_whole_number("data_bits", data_bits, 0, 2**31)
        short, middle, long = BLOCK_BITS
        for count, length in ((0, short), (1, short), (1, middle), (1, long), (2, middle)):
            if data_bits <= count * _data_bits_of(length, self.nominal_rate):
                return count, length
        return -(-data_bits // _data_bits_of(long, self.nominal_rate)), long

    def coded_bits(self, data_bits: int) -> int:
        count, length = self.blocks(data_bits)
        return int(data_bits) + count * (length - _data_bits_of(length, self.nominal_rate))

    def encode(self, bits: Bits) -> Bits:
        bits = np.asarray(bits)
        if bits.ndim != 2 or bits.dtype.kind not in "iub" or (bits.size and not 0 <= bits.min() <= bits.max() <= 1):
            raise InputError(
                f"{self.name} encodes integers that are 0 or 1, of shape (frames, bits), not these {bits.dtype} of "
                f"shape {bits.shape}. np.unpackbits turns bytes into bits"
            )
        count, length = self.blocks(bits.shape[1])
        coded = np.empty((len(bits), self.coded_bits(bits.shape[1])), np.uint8)
        encode_frames(np.require(bits, np.uint8, ["C", "W"]), count, *_edges(length, self.nominal_rate), coded)
        return coded

    def decode(self, soft_bits: SoftBits, data_bits: int) -> Bits:
        soft_bits = np.require(soft_bits, np.float32, ["C", "W"])
        if soft_bits.shape[1:] != (self.coded_bits(data_bits),):
            raise InputError(
                f"{self.name} decodes {data_bits} bits from soft bits of shape (frames, {self.coded_bits(data_bits)}), "
                f"not {soft_bits.shape}"
            )
        if np.isnan(soft_bits).any():
            raise InputError(f"{self.name} cannot decode soft bits that are NaN: give 0 for a bit that is unknown")
        count, length = self.blocks(data_bits)
        bits = np.empty((len(soft_bits), data_bits), np.uint8)
        decode_frames(soft_bits, count, *_edges(length, self.nominal_rate), self.iterations, bits)
        return bits
