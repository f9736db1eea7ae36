"""From a candidate preamble to a carrier offset and a header."""

import math
from functools import cache

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import HEADER_WORDS, PREAMBLE_SYMBOLS, PREFIX_SYMBOLS, WORD_BITS, WORD_SYMBOLS
from testbed.phy.modem.kernels import (
    TINY,
    TURN,
    Singles,
    angle_turns,
    average,
    called_once,
    clear,
    correlate,
    kernel,
    power,
    rotate,
)
from testbed.phy.modem.timing import PAD_SYMBOLS

MIN_COHERENCE = 0.12  # the preamble's share of the power: 0.5 at 0 dB, and about 0.02 in noise
# The share of a header's power in its chosen words. Anything but a header gives 0.17 ± 0.02, and words that are all
# right give 0.3 or more. Like the coherence, it falls as the prefix repeats.
MIN_HEADER_SHARE = 0.23
_LONGEST_MEMORY = 0.7  # the largest share of the header's phase reference that is kept from word to word
_SUMMED = 4  # preamble symbols added up before the frequency search
_SEARCH_STEP = 0.5 / PREAMBLE_SYMBOLS
_SEARCH_STEPS = 40  # on each side of the detector's offset, which covers five times its error at 3 dB


@cache
def search_phasors(repeats: int) -> Singles:
    """(2, lines): cosine and sine of the turn between sums, at each frequency searched."""
    steps = _SEARCH_STEPS * repeats
    searched = _SEARCH_STEP / repeats * np.arange(-steps - 1, steps + 7)  # spare ends, and whole vectors
    return np.array([wave(TURN * _SUMMED * searched) for wave in (np.cos, np.sin)], np.float32)


@kernel
def level_and_offset(iq: IQ, start: int, offset: float, scale: float, sps: int, repeats: int) -> tuple[float, float]:
    """The scale that gives the preamble unit power, and `offset` with its whole turns a symbol restored."""
    samples = np.empty(PREAMBLE_SYMBOLS * repeats * sps, np.complex64)
    source = iq[start : start + len(samples)]
    mean = average(source)
    for index in range(len(samples)):
        samples[index] = (source[index] - mean) * np.float32(scale)
    centroid = sps * angle_turns(complex(correlate(samples[1:], samples[:-1])))
    level = math.sqrt(correlate(samples, samples).real / len(samples) + TINY)
    return scale / level, offset + np.rint(centroid - offset)


@called_once
def _residual_offset(values: IQ, repeats: int, phasors: Singles) -> float:
    """The frequency, in turns a symbol, of the strongest line in the descrambled preamble."""
    cosines, sines, steps = phasors[0], phasors[1], _SEARCH_STEPS * repeats
    reals, imaginaries = np.empty(len(sines), np.float32), np.empty(len(sines), np.float32)
    clear(reals)
    clear(imaginaries)
    for first in range(0, PREAMBLE_SYMBOLS * repeats, _SUMMED):  # Horner's rule, for all frequencies at once
        total = np.complex64(0)
        for index in range(_SUMMED):
            total += values[np.uint64(first + index)]
        for line in range(len(sines)):
            real, imaginary = reals[line], imaginaries[line]
            reals[line] = real * cosines[line] - imaginary * sines[line] + total.real
            imaginaries[line] = real * sines[line] + imaginary * cosines[line] + total.imag
    best = 1
    for line in range(2 * steps + 3):
        real, imaginary = reals[line], imaginaries[line]
        reals[line] = math.sqrt(real * real + imaginary * imaginary)
        if 0 < line <= 2 * steps + 1 and reals[line] > reals[best]:
            best = line
    below, peak, above = reals[best - 1], reals[best], reals[best + 1]
    between = (above - below) / max(2.0 * peak - above - below, abs(above - below) + TINY)
    return (best - steps - 1 + 0.5 * between) * _SEARCH_STEP / repeats


@called_once
def _add_repeats(values: IQ, repeats: int) -> None:
    """Add up each word's repeats, which leaves the descrambled prefix at its plain length at the start of `values`."""
    for index in range(PREFIX_SYMBOLS):
        first, total = index // WORD_SYMBOLS * WORD_SYMBOLS * repeats + index % WORD_SYMBOLS, np.complex64(0)
        for repeat in range(repeats):
            total += values[first + repeat * WORD_SYMBOLS]
        values[index] = total


@kernel
def read_header(
    filtered: IQ, scrambling: IQ, code: IQ, repeats: int, phasors: Singles
) -> tuple[int, float, float, float]:
    """The header's bits and margin, the preamble's coherence, and the offset left, in turns a symbol.

    The margin is the least lead of a chosen word over the next best, as a share of its score: 1 on a perfect link.
    The bits are -1 if what follows the preamble is no header.
    """
    values, received = np.empty(PREFIX_SYMBOLS * repeats, np.complex64), filtered[PAD_SYMBOLS:]
    for index in range(len(values)):
        values[index] = received[index] * scrambling[index].conjugate()
    offset = _residual_offset(values, repeats, phasors)
    rotate(values, 0.0, -offset)
    preamble, header = values[: PREAMBLE_SYMBOLS * repeats], values[PREAMBLE_SYMBOLS * repeats :]
    coherence = len(preamble) * power(average(preamble)) / (correlate(preamble, preamble).real + TINY)
    least_matched = MIN_HEADER_SHARE * WORD_SYMBOLS * correlate(header, header).real
    if repeats > 1:
        _add_repeats(values, repeats)
    # The reference forgets, word by word, to follow phase noise: as fast as the noise allows.
    reference, memory = np.complex64(0), np.float32(min(2 * (1 - coherence), _LONGEST_MEMORY))
    for first in range(0, PREAMBLE_SYMBOLS, WORD_SYMBOLS):
        reference = memory * reference + np.float32(WORD_SYMBOLS) * average(values[first : first + WORD_SYMBOLS])
    header_bits, margin, matched, scores = 0, 1.0, 0.0, np.empty(2 * WORD_SYMBOLS, np.float32)
    for word in range(HEADER_WORDS):
        received = values[PREAMBLE_SYMBOLS + word * WORD_SYMBOLS :]
        for index in range(WORD_SYMBOLS):
            aligned = received[index] * reference.conjugate()
            scores[2 * index], scores[2 * index + 1] = aligned.real, aligned.imag
        for stage in range(WORD_BITS - 1):  # the fast Hadamard transform matches every word of the code
            for index in range(WORD_SYMBOLS):
                low = index + (index >> stage << stage)
                high = low + (1 << stage)
                scores[low], scores[high] = scores[low] + scores[high], scores[low] - scores[high]
        row = 0
        for index in range(len(scores)):
            if abs(scores[index]) > abs(scores[row]):
                row = index
        runner_up = np.float32(0)
        for index in range(len(scores)):
            if index != row:
                runner_up = max(runner_up, abs(scores[index]))
        margin = min(margin, 1 - runner_up / (abs(scores[row]) + TINY))
        matched += 0.5 * scores[row] * scores[row] / (power(reference) + TINY)
        row += len(scores) * (scores[row] < 0)
        header_bits = header_bits << WORD_BITS | row
        reference = memory * reference + correlate(received, code[row])
    return header_bits if matched > least_matched else -1, margin, coherence, offset
