"""Finds the OFDM symbols that a burst of interference struck, so that a decoder trusts them less."""

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import TINY, Singles, kernel, power

# A symbol is struck if its noise is this many times the usual. The 12 pilots of three symbols pass that by chance less
# than once in a million.
_STRUCK = 4.0
_MOST_STRUCK = 0.5  # a larger share is no burst: the channel has changed, or the noise


@kernel
def find_struck(grid: IQ, known: IQ, channel: IQ, noise: Singles, first: int, factors: Singles) -> bool:
    """Whether any symbol from `first` on was struck. If so, `factors` get how many times noisier each one is."""
    errors, counts = np.empty(len(grid) + 1, np.float32), np.empty(len(grid) + 1, np.float32)
    errors[first - 1] = counts[first - 1] = errors[len(grid)] = counts[len(grid)] = 0
    for symbol in range(first, len(grid)):
        row, sent = grid[symbol], known[symbol]
        error = count = np.float32(0)
        for column in range(len(channel)):
            error += power(row[column] - channel[column] * sent[column]) * power(sent[column]) / noise[column]
            count += power(sent[column])
        errors[symbol], counts[symbol] = error, count
    struck = 0
    for symbol in range(first, len(grid)):  # one symbol has too few pilots to judge by
        error = errors[symbol - 1] + errors[symbol] + errors[symbol + 1]
        factor = error / (counts[symbol - 1] + counts[symbol] + counts[symbol + 1] + TINY)
        if factor > _STRUCK:
            factors[symbol], struck = factor, struck + 1
    if struck > _MOST_STRUCK * len(grid):
        for symbol in range(len(factors)):
            factors[symbol] = 1
        return False
    return struck > 0
