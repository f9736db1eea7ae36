"""The compiled encoder and decoder of the IEEE 802.11 LDPC codes.

The decoder is layered sum-product on int16. One row of the base matrix is up to 81 checks that share no bit, and they
are updated at once, one in each lane. So a single block decodes as fast as one of many, and each stops on its own.

A column's beliefs are stored twice in a row, so that any rotation of them is one load. They are left in the rotation
of the row that last wrote them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_interface.compiling import LoopCompiler
from testbed.phy.codes.code import Bits, SoftBits
from testbed.phy.codes.lanes import LANES, any_negative, load, store

COLUMNS = 24

_STEPS_PER_NAT = 64
# A belief is its soft bit plus at most 12 messages, which these limits keep inside int16. Two messages outweigh any
# soft bit, so that even a parity bit that arrived confidently wrong can be mended.
_MOST_SOFT_BIT = 24 * _STEPS_PER_NAT
_MOST_MESSAGE = 24 * _STEPS_PER_NAT
_KNOWN_ZERO = 200 * _STEPS_PER_NAT
_CORRECTION_ENDS = round(2.7 * _STEPS_PER_NAT)
"""ln(1 + exp(-x)) is taken as a line of slope -1/4 that reaches zero here."""

_COLUMN_SPAN = 2 * LANES
_SIGN_BIT = 15  # shifting by it leaves -1 in the negative lanes, and 0 in the others
_CACHE_LINE_BYTES = 64

Indices = NDArray[np.int64]
Steps = NDArray[np.int16]

_COMPILER = LoopCompiler(fastmath=False)


class Edges(NamedTuple):
    """The entries of a base matrix that are not zero, row by row."""

    lifting: int
    """The side of each entry's matrix."""
    row_starts: Indices
    columns: Indices
    shifts: Indices


def edges_of(base: Indices, lifting: int) -> Edges:
    rows, columns = np.nonzero(base >= 0)
    return Edges(lifting, np.searchsorted(rows, np.arange(len(base) + 1)), columns.copy(), base[rows, columns])


@_COMPILER.inner
def _share(data_bits: int, blocks: int, block: int) -> tuple[int, int]:
    """Where a block's data starts in the frame, and its length. The first blocks take the odd bits."""
    each, odd = divmod(data_bits, blocks)
    return block * each + min(block, odd), each + (block < odd)


@_COMPILER.inner
def _add_rotated(total: Bits, bits: Bits, shift: int) -> None:
    """Add bits[(k + shift) % len(bits)] to total[k], in two runs that need no wrapping index."""
    late, wrapped = bits[shift:], total[len(bits) - shift :]
    for k in range(len(late)):
        total[k] ^= late[k]
    for k in range(len(wrapped)):
        wrapped[k] ^= bits[k]


@_COMPILER.kernel
def encode_frames(
    bits: Bits, blocks: int, lifting: int, row_starts: Indices, columns: Indices, shifts: Indices, coded: Bits
) -> None:
    """Fill `coded` (frames, coded bits) from `bits` (frames, data bits)."""
    rows = len(row_starts) - 1
    first_parity = COLUMNS - rows
    word = np.empty(COLUMNS * lifting, np.uint8)
    by_column = word.reshape(COLUMNS, lifting)
    for frame in range(len(bits)):
        for block in range(blocks):
            start, length = _share(bits.shape[1], blocks, block)
            for k in range(len(word)):
                word[k] = bits[frame, start + k] if k < length else 0
            # The sum of all rows holds only the first parity column, since the others cancel in pairs.
            for edge in range(len(columns)):
                if columns[edge] < first_parity:
                    _add_rotated(by_column[first_parity], by_column[columns[edge]], shifts[edge])
            # Each row's last entry is then its only unknown one.
            for row in range(rows - 1):
                last = row_starts[row + 1] - 1
                for edge in range(row_starts[row], last):
                    _add_rotated(by_column[columns[last]], by_column[columns[edge]], shifts[edge])
            sent = coded[frame, start + block * rows * lifting :]
            for k in range(length + rows * lifting):
                sent[k] = word[k if k < length else k - length + first_parity * lifting]


@_COMPILER.called_once
def _aligned_zeros(count: int) -> Steps:
    spare = np.empty(count + _CACHE_LINE_BYTES, np.int16)
    for k in range(len(spare)):
        spare[k] = 0
    return spare[(_CACHE_LINE_BYTES - np.int64(spare.ctypes.data) % _CACHE_LINE_BYTES) // 2 :]


@_COMPILER.inner
def _quantise(soft_bits: SoftBits, steps: Steps) -> None:
    most = np.float32(_MOST_SOFT_BIT)
    for k in range(len(soft_bits)):
        steps[k] = np.int32(np.rint(min(max(soft_bits[k] * np.float32(_STEPS_PER_NAT), -most), most)))


@_COMPILER.inner
def _store_twice(beliefs: Steps, column: int, lifting: int, lanes: Any) -> None:
    store(beliefs, column * _COLUMN_SPAN, lanes)
    store(beliefs, column * _COLUMN_SPAN + lifting, lanes)


@_COMPILER.inner
def _size(lanes: Any) -> Any:
    return min(max(lanes, 0 - lanes), _MOST_MESSAGE)


@_COMPILER.inner
def _box_plus(a: Any, b: Any) -> Any:
    """How sure the sum of two bits is, from how sure each is: min(a, b) - ln(1 + exp(-|a-b|)) + ln(1 + exp(-a-b))."""
    weaker = min(a, b)
    return weaker - ((min(a + b, _CORRECTION_ENDS) - min(max(a, b) - weaker, _CORRECTION_ENDS)) >> 2)


@_COMPILER.called_once
def _checks_hold(beliefs: Steps, row_starts: Indices, reads: Indices, in_use: Any) -> bool:
    for row in range(len(row_starts) - 1):
        parity = load(beliefs, reads[row_starts[row]])
        for edge in range(row_starts[row] + 1, row_starts[row + 1]):
            parity = parity ^ load(beliefs, reads[edge])
        if any_negative(parity & in_use):
            return False
    return True


@_COMPILER.kernel
def decode_frames(
    soft_bits: SoftBits,
    blocks: int,
    lifting: int,
    row_starts: Indices,
    columns: Indices,
    shifts: Indices,
    iterations: int,
    bits: Bits,
) -> None:
    """Fill `bits` (frames, data bits) from `soft_bits` (frames, coded bits)."""
    rows = len(row_starts) - 1
    parity_bits, first_parity = rows * lifting, COLUMNS - rows

    # Where each edge finds its bits during a pass and between passes, when columns rest as their last row left them.
    resting = np.empty(COLUMNS, np.int64)
    reads, resting_reads = np.empty(len(columns), np.int64), np.empty(len(columns), np.int64)
    for edge in range(len(columns)):
        resting[columns[edge]] = shifts[edge]
    for edge in range(len(columns)):
        resting_reads[edge] = columns[edge] * _COLUMN_SPAN + (shifts[edge] - resting[columns[edge]]) % lifting
    for edge in range(len(columns)):
        reads[edge] = columns[edge] * _COLUMN_SPAN + (shifts[edge] - resting[columns[edge]]) % lifting
        resting[columns[edge]] = shifts[edge]

    size = COLUMNS * _COLUMN_SPAN
    space = _aligned_zeros(4 * size + len(columns) * LANES)
    word, beliefs = space[:size], space[size : 2 * size]
    inputs, before, messages = space[2 * size : 3 * size], space[3 * size : 4 * size], space[4 * size :]
    for k in range(lifting):
        word[k] = -1
    in_use = load(word, 0)

    for frame in range(len(bits)):
        for block in range(blocks):
            start, length = _share(bits.shape[1], blocks, block)
            received = soft_bits[frame, start + block * parity_bits :]
            for column in range(first_parity):
                store(word, column * lifting, _KNOWN_ZERO)
            _quantise(received[:length], word)
            _quantise(received[length : length + parity_bits], word[first_parity * lifting :])
            for column in range(COLUMNS):
                _store_twice(beliefs, column, lifting, load(word, column * lifting))
                _store_twice(beliefs, column, lifting, load(beliefs, column * _COLUMN_SPAN + resting[column]))
            for edge in range(len(columns)):
                store(messages, edge * LANES, 0)

            for _ in range(iterations):
                if _checks_hold(beliefs, row_starts, resting_reads, in_use):
                    break
                for row in range(rows):
                    first, degree = row_starts[row], row_starts[row + 1] - row_starts[row]
                    # Forwards: what each bit tells its check, and what the bits before it say together.
                    signs = load(beliefs, reads[first]) - load(messages, first * LANES)
                    store(inputs, 0, signs)
                    together = _size(signs)
                    for k in range(1, degree):
                        told = load(beliefs, reads[first + k]) - load(messages, (first + k) * LANES)
                        store(inputs, k * LANES, told)
                        store(before, k * LANES, together)
                        signs = signs ^ told
                        if k < degree - 1:
                            together = _box_plus(together, _size(told))
                    # Backwards: each bit hears from those before it and those after it.
                    after = together
                    for k in range(degree - 1, -1, -1):
                        told = load(inputs, k * LANES)
                        if k == degree - 1:
                            message, after = together, _size(told)
                        elif k == 0:
                            message = after
                        else:
                            message, after = _box_plus(load(before, k * LANES), after), _box_plus(after, _size(told))
                        negative = (signs ^ told) >> _SIGN_BIT
                        message = (message ^ negative) - negative
                        store(messages, (first + k) * LANES, message)
                        _store_twice(beliefs, columns[first + k], lifting, told + message)

            for column in range(first_parity):
                store(word, column * lifting, load(beliefs, column * _COLUMN_SPAN + lifting - resting[column]))
            decided = bits[frame, start : start + length]
            for k in range(length):
                decided[k] = word[k] < 0
