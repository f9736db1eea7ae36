"""From a candidate preamble to a carrier offset and a header."""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_interface.samples import IQ
from testbed.modem.framing import HEADER_WORDS, PREAMBLE_SYMBOLS, PREFIX_SYMBOLS, WORD_SYMBOLS
from testbed.modem.kernels import TINY, angle_turns, average, correlate, inner, kernel, phasor, power, rotate
from testbed.modem.timing import PAD_SYMBOLS

MIN_COHERENCE = 0.12  # the preamble's share of the power: 0.5 at 0 dB, and about 0.02 in noise
_SUMMED = 4  # preamble symbols added up before the frequency search
_SUMS = PREAMBLE_SYMBOLS // _SUMMED
_SEARCH_STEP = 0.5 / PREAMBLE_SYMBOLS
_SEARCH_STEPS = 40  # each way: five times the detector's error at 3 dB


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
def _strength_at(sums: IQ, offset: float) -> float:
    total, step = np.complex64(0), np.float32(-offset * _SUMMED)
    for index in range(len(sums)):
        total += sums[index] * phasor(step * np.float32(np.int32(index)))
    return math.sqrt(power(total))


@inner
def _residual_offset(values: IQ) -> float:
    """The frequency, in turns a symbol, of the strongest line in the uncovered preamble."""
    sums = np.empty(_SUMS, np.complex64)
    for index in range(_SUMS):
        sums[index] = average(values[index * _SUMMED : (index + 1) * _SUMMED])
    offset = peak = 0.0
    for step in range(-_SEARCH_STEPS, _SEARCH_STEPS + 1):
        strength = _strength_at(sums, step * _SEARCH_STEP)
        if strength > peak:
            offset, peak = step * _SEARCH_STEP, strength
    below, above = _strength_at(sums, offset - _SEARCH_STEP), _strength_at(sums, offset + _SEARCH_STEP)
    return offset + 0.5 * _SEARCH_STEP * (above - below) / max(2 * peak - above - below, abs(above - below) + TINY)


@kernel
def read_header(filtered: IQ, cover: IQ, code: IQ, words: NDArray[np.int64]) -> tuple[float, float]:
    """Decode the header into `words`. Returns the preamble's coherence and the offset left, in turns a symbol."""
    values, received = np.empty(PREFIX_SYMBOLS, np.complex64), filtered[PAD_SYMBOLS:]
    for index in range(PREFIX_SYMBOLS):
        values[index] = received[index] * cover[index].conjugate()
    offset = _residual_offset(values)
    rotate(values, 0.0, -offset)
    reference, memory = np.complex64(0), np.float32(0.7)  # it forgets, word by word, to follow phase noise
    for first in range(0, PREAMBLE_SYMBOLS, WORD_SYMBOLS):
        reference = memory * reference + np.float32(WORD_SYMBOLS) * average(values[first : first + WORD_SYMBOLS])
    preamble = values[:PREAMBLE_SYMBOLS]
    coherence = PREAMBLE_SYMBOLS * power(average(preamble)) / (correlate(preamble, preamble).real + TINY)
    half = len(code) // 2
    for word in range(HEADER_WORDS):
        received, best, part = values[PREAMBLE_SYMBOLS + word * WORD_SYMBOLS :], -1.0, np.complex64(0)
        for row in range(half):
            match = correlate(received, code[row])
            score = (match * reference.conjugate()).real
            if abs(score) > best:
                best, part = abs(score), match if score > 0 else -match
                words[word] = row if score > 0 else row + half
        reference = memory * reference + part
    return coherence, offset
