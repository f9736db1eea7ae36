"""Finding the training symbols, whatever their level, carrier offset and echoes.

Each sample is multiplied by the conjugate of the one a symbol before (Schmidl and Cox). The products are summed in
short blocks, each scaled to unit variance, and added up with the signs of the training's steps. Those signs sum to
zero, so DC and tones cancel. On noise or payload of any level the score is exponential with mean 1.
"""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import TINY, Reals, angle_turns, average, called_once, clear, kernel, power

THRESHOLD = 12.0  # the shortest training scores about 50 at an Es/N0 of 0 dB
_BLOCKS = 10  # to a symbol


@called_once
def _block_sums(iq: IQ, scale: float, length: int) -> IQ:
    """Block by block, the scaled sum of each sample times the conjugate of the one `length` samples before it."""
    symbols = len(iq) // length
    sums = np.empty(max(symbols - 1, 0) * _BLOCKS, np.complex64)
    before, after = np.empty(length, np.complex64), np.empty(length, np.complex64)
    products = np.empty(length, np.complex64)
    clear(before)
    for symbol in range(symbols):
        source = iq[symbol * length : (symbol + 1) * length]
        mean = average(source)
        for index in range(length):
            after[index] = (source[index] - mean) * np.float32(scale)
        for index in range(length):
            products[index] = after[index] * before[index].conjugate()
        before, after = after, before
        for block in range(_BLOCKS if symbol else 0):
            total, energy = np.complex64(0), np.float32(TINY)
            for index in range(block * length // _BLOCKS, (block + 1) * length // _BLOCKS):
                total += products[np.uint64(index)]
                energy += power(products[np.uint64(index)])
            sums[(symbol - 1) * _BLOCKS + block] = total * (np.float32(1) / math.sqrt(energy))
    return sums


@kernel
def find_training(iq: IQ, scale: float, length: int, steps: int) -> tuple[NDArray[np.int64], Reals]:
    """Each candidate's rough first sample, and the carrier's turn in a symbol of `length` samples, modulo 1.

    `scale` brings the capture's peak near 1. There are `steps` + 1 training symbols.
    """
    blocks = _block_sums(iq, scale, length)
    count = len(blocks) - _BLOCKS + 1
    sums = np.empty(max(count, 0), np.complex64)
    clear(sums)
    for block in range(_BLOCKS):
        later = blocks[block:]
        for index in range(count):
            sums[index] += later[index]
    stride = _BLOCKS
    while stride < steps * _BLOCKS:  # each half of a Thue-Morse sequence is the negative of the other
        count -= stride
        later = sums[stride:]
        for index in range(count):
            sums[index] -= later[index]
        stride *= 2
    reach = (steps + 1) * _BLOCKS
    starts, turns = np.empty(len(sums) // reach + 1, np.int64), np.empty(len(sums) // reach + 1, np.float64)
    found, best, best_index = 0, np.float32(0), -reach
    for index in range(count):
        score = power(sums[index])
        if score < THRESHOLD * steps * _BLOCKS:
            continue
        if index - best_index >= reach:
            found += 1
        elif score <= best:  # a sidelobe
            continue
        best, best_index = score, index
        starts[found - 1], turns[found - 1] = index * length // _BLOCKS, angle_turns(complex(sums[index]))
    return starts[:found], turns[:found]
