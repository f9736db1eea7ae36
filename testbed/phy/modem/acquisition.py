"""From a candidate preamble to a carrier offset and a header."""

import math

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import HEADER_WORDS, PREAMBLE_SYMBOLS, PREFIX_SYMBOLS, WORD_BITS, WORD_SYMBOLS
from testbed.phy.modem.kernels import TINY, TURN, angle_turns, average, clear, correlate, inner, kernel, power, rotate
from testbed.phy.modem.timing import PAD_SYMBOLS

MIN_COHERENCE = 0.12  # the preamble's share of the power: 0.5 at 0 dB, and about 0.02 in noise
_LONGEST_MEMORY = 0.7
_SUMMED = 4  # preamble symbols added up before the frequency search
_SEARCH_STEP = 0.5 / PREAMBLE_SYMBOLS
_SEARCH_STEPS = 40  # each way: five times the detector's error at 3 dB
_SEARCHED = _SEARCH_STEP * np.arange(-_SEARCH_STEPS - 1, _SEARCH_STEPS + 7)  # spare ends, and whole vectors
_COSINES, _SINES = (wave(TURN * _SUMMED * _SEARCHED).astype(np.float32) for wave in (np.cos, np.sin))


@kernel
def level_and_offset(iq: IQ, start: int, offset: float, scale: float, sps: int) -> tuple[float, float]:
    """The scale that gives the preamble unit power, and `offset` with its whole turns a symbol restored."""
    samples = np.empty(PREAMBLE_SYMBOLS * sps, np.complex64)
    source = iq[start : start + len(samples)]
    mean = average(source)
    for index in range(len(samples)):
        samples[index] = (source[index] - mean) * np.float32(scale)
    centroid = sps * angle_turns(complex(correlate(samples[1:], samples[:-1])))
    level = math.sqrt(correlate(samples, samples).real / len(samples) + TINY)
    return scale / level, offset + np.rint(centroid - offset)


@inner
def _residual_offset(values: IQ) -> float:
    """The frequency, in turns a symbol, of the strongest line in the uncovered preamble."""
    lines = np.empty(2 * len(_SEARCHED), np.float32)
    clear(lines)
    for first in range(0, PREAMBLE_SYMBOLS, _SUMMED):  # Horner's rule, for all frequencies at once
        total = np.complex64(0)
        for index in range(_SUMMED):
            total += values[first + index]
        for line in range(len(_SEARCHED)):
            real, imaginary = lines[line], lines[len(_SEARCHED) + line]
            lines[line] = real * _COSINES[line] - imaginary * _SINES[line] + total.real
            lines[len(_SEARCHED) + line] = real * _SINES[line] + imaginary * _COSINES[line] + total.imag
    best = 1
    for line in range(2 * _SEARCH_STEPS + 3):
        real, imaginary = lines[line], lines[len(_SEARCHED) + line]
        lines[line] = math.sqrt(real * real + imaginary * imaginary)
        if 0 < line <= 2 * _SEARCH_STEPS + 1 and lines[line] > lines[best]:
            best = line
    below, peak, above = lines[best - 1], lines[best], lines[best + 1]
    between = (above - below) / max(2.0 * peak - above - below, abs(above - below) + TINY)
    return _SEARCHED[best] + 0.5 * _SEARCH_STEP * between


@kernel
def read_header(filtered: IQ, cover: IQ, code: IQ) -> tuple[int, float, float, float]:
    """The header's bits and margin, the preamble's coherence, and the offset left, in turns a symbol.

    The margin is the least lead of a chosen word over the next best, as a share of its score: 1 on a perfect link.
    """
    values, received = np.empty(PREFIX_SYMBOLS, np.complex64), filtered[PAD_SYMBOLS:]
    for index in range(PREFIX_SYMBOLS):
        values[index] = received[index] * cover[index].conjugate()
    offset = _residual_offset(values)
    rotate(values, 0.0, -offset)
    preamble = values[:PREAMBLE_SYMBOLS]
    coherence = PREAMBLE_SYMBOLS * power(average(preamble)) / (correlate(preamble, preamble).real + TINY)
    # The reference forgets, word by word, to follow phase noise: as fast as the noise allows.
    reference, memory = np.complex64(0), np.float32(min(2 * (1 - coherence), _LONGEST_MEMORY))
    for first in range(0, PREAMBLE_SYMBOLS, WORD_SYMBOLS):
        reference = memory * reference + np.float32(WORD_SYMBOLS) * average(values[first : first + WORD_SYMBOLS])
    header_bits, margin, scores = 0, 1.0, np.empty(2 * WORD_SYMBOLS, np.float32)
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
        row += len(scores) * (scores[row] < 0)
        header_bits = header_bits << WORD_BITS | row
        reference = memory * reference + correlate(received, code[row])
    return header_bits, margin, coherence, offset
