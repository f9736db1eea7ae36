"""A sparse least-squares equaliser that also cancels the receiver's DC and the transmitter's LO leakage.

It is fitted to the known symbols only. A term stays only if it explains clearly more than noise would, so that a
flat channel pays nothing for taps it does not need.
"""

import numpy as np

from firmware_interface.samples import IQ
from testbed.modem.framing import GROUP_PAYLOAD, GROUP_SYMBOLS, PREFIX_SYMBOLS
from testbed.modem.kernels import TINY, Reals, Singles, correlate, inner, kernel, phasor, power
from testbed.modem.timing import CLOCK_BLOCK, PAD_SYMBOLS

REACH = 7  # taps on each side of the centre
_TAPS = 2 * REACH + 1
_LEAKAGE, _DC, _TERMS = _TAPS, _TAPS + 1, _TAPS + 2
_ENTRY = 6.0  # a term that is only noise explains this many times the mean square error once in 400 frames
_ENTRY_AMONG_OTHERS = 2.0  # once there are clear echoes, small taps are likely to be real too
_MAX_SWEEPS = 40


@inner
def _dc_phasor(offset: float, delays: Reals, symbol: int) -> np.complex64:
    """The receiver's DC as the mixer and the symbol clock leave it."""
    turns = -offset * (symbol + delays[(symbol + PAD_SYMBOLS) // CLOCK_BLOCK])
    return phasor(np.float32(turns - np.rint(turns)))


@inner
def _known_terms(filtered: IQ, cover: IQ, phases: Singles, offset: float, delays: Reals) -> IQ:
    """(_TERMS, known symbols), turned so that the weighted sum of each column should be 1."""
    known = PREFIX_SYMBOLS + (len(cover) - PREFIX_SYMBOLS) // GROUP_SYMBOLS
    terms = np.empty((_TERMS, known), np.complex64)
    for column in range(known):
        symbol = column
        if column >= PREFIX_SYMBOLS:
            symbol = PREFIX_SYMBOLS + (column - PREFIX_SYMBOLS) * GROUP_SYMBOLS + GROUP_PAYLOAD
        back = (cover[symbol] * phasor(phases[symbol])).conjugate()
        for tap in range(_TAPS):
            terms[tap, column] = filtered[np.uint64(symbol + PAD_SYMBOLS - REACH + tap)] * back
        terms[_LEAKAGE, column] = cover[symbol].conjugate()
        terms[_DC, column] = _dc_phasor(offset, delays, symbol) * back
    return terms


@inner
def _fit(terms: IQ, weights: IQ) -> int:
    """Coordinate descent with a threshold, centre tap first. Returns the number of terms kept."""
    known = terms.shape[1]
    residual, energies = np.empty(known, np.complex64), np.empty(_TERMS, np.float64)
    for index in range(known):
        residual[index] = 1
    for term in range(_TERMS):
        weights[term], energies[term] = 0, correlate(terms[term], terms[term]).real + TINY
    error, kept, entry = 1.0, 0, _ENTRY
    for _ in range(_MAX_SWEEPS):
        gained, kept, taps = 0.0, 0, 0
        for turn in range(_TERMS):
            term = (turn + REACH) % _TERMS
            row = terms[term]
            weight = weights[term] + correlate(residual, row) * np.float32(1 / energies[term])
            if term == REACH or power(weight) * energies[term] > entry * error:
                kept += 1
                taps += term < _TAPS
            else:
                weight = np.complex64(0)
            change, weights[term] = weight - weights[term], weight
            if power(change) > 0:
                for index in range(known):
                    residual[index] -= change * row[index]
                error = correlate(residual, residual).real / known
                gained += power(change) * energies[term] if term != REACH else 0.0
        if taps > 2 and entry == _ENTRY:
            entry = _ENTRY_AMONG_OTHERS
        elif gained < 0.3 * error:
            break
    return kept


@kernel
def equalise(filtered: IQ, cover: IQ, phases: Singles, offset: float, delays: Reals) -> tuple[IQ, int]:
    """The frame's symbols, still turned by `phases`, and how many terms besides the centre tap were fitted."""
    weights = np.empty(_TERMS, np.complex64)
    fitted = _fit(_known_terms(filtered, cover, phases, offset, delays), weights) - 1
    equalised = np.empty(len(cover), np.complex64)
    for index in range(len(cover)):
        equalised[index] = 0
    for tap in range(_TAPS):
        source, weight = filtered[PAD_SYMBOLS - REACH + tap :], weights[tap]
        for index in range(len(cover) if power(weight) > 0 else 0):
            equalised[index] += weight * source[index]
    leakage, dc = weights[_LEAKAGE], weights[_DC]
    for index in range(len(cover) if power(leakage) > 0 else 0):
        equalised[index] += leakage * phasor(phases[index])
    for block in range(len(delays) if power(dc) > 0 else 0):
        first = max(block * CLOCK_BLOCK - PAD_SYMBOLS, 0)
        part = equalised[first : (block + 1) * CLOCK_BLOCK - PAD_SYMBOLS]
        weight = dc * _dc_phasor(offset, delays, first)
        for index in range(len(part)):
            part[index] += weight * phasor(np.float32(-offset) * np.float32(np.int32(index)))
    return equalised, fitted
