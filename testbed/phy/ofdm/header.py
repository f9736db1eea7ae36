"""The single carrier's header words, dealt out over the header's cells and repeated until those are full."""

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import HEADER_WORDS, WORD_BITS, WORD_SYMBOLS
from testbed.phy.modem.kernels import TINY, Singles, clear, dot, kernel, power
from testbed.phy.ofdm.layout import Cells


@kernel
def write_header(header: int, code: IQ, cells: Cells, scrambling: IQ, grid: IQ) -> None:
    """Write the header's scrambled words into `cells` of `grid`. `code` is `word_code()`."""
    flat_scrambling, flat_grid = scrambling.reshape(-1), grid.reshape(-1)
    for index in range(len(cells)):
        word, place = index % HEADER_WORDS, index // HEADER_WORDS % WORD_SYMBOLS
        row = header >> WORD_BITS * (HEADER_WORDS - 1 - word) & (1 << WORD_BITS) - 1
        flat_grid[cells[index]] = flat_scrambling[cells[index]] * code[row, place]


@kernel
def read_header(
    grid: IQ, scrambling: IQ, cells: Cells, channel: IQ, noise: Singles, code: IQ
) -> tuple[int, float, float]:
    """The likeliest header; how well it matches, about 1 if it was sent; and the weakest word's energy over noise."""
    sums, energies = np.empty((HEADER_WORDS, WORD_SYMBOLS), np.complex64), np.empty(HEADER_WORDS, np.float32)
    for word in range(HEADER_WORDS):
        clear(sums[word])
        energies[word] = 0
    for index in range(len(cells)):
        word, place = index % HEADER_WORDS, index // HEADER_WORDS % WORD_SYMBOLS
        symbol, column = divmod(np.int64(cells[index]), len(channel))
        weight = np.float32(1) / noise[column]
        sums[word, place] += grid[symbol, column] * (scrambling[symbol, column] * channel[column]).conjugate() * weight
        energies[word] += power(channel[column]) * weight
    received, words = sums.view(np.float32), code.view(np.float32)
    header, matched, expected, weakest = 0, 0.0, TINY, energies[0]
    for word in range(HEADER_WORDS):
        best_row, best = 0, np.float32(0)
        for row in range(len(code) // 2):  # the other half are these with the opposite sign
            score = dot(received[word], words[row])
            if abs(score) > best:
                best_row, best = row + len(code) // 2 * (score < 0), abs(score)
        header = header << WORD_BITS | best_row
        matched, expected, weakest = matched + float(best), expected + energies[word], min(weakest, energies[word])
    return header, matched / expected, weakest
