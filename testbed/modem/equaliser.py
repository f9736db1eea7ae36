"""A sparse least-squares equaliser that also cancels DC, LO leakage and both radios' IQ images.

It is fitted to the known symbols only. A term stays only if it explains clearly more than noise would, so that a
flat channel pays nothing for taps it does not need.
"""

import numpy as np

from firmware_interface.samples import IQ
from testbed.modem.framing import gather_known, known_count
from testbed.modem.kernels import TINY, Reals, Singles, add_scaled, correlate, inner, kernel, phasor, power, rotate
from testbed.modem.timing import CLOCK_BLOCK, PAD_SYMBOLS

REACH = 7  # taps on each side of the centre
_TAPS = 2 * REACH + 1
_LEAKAGE, _DC = _TAPS, _TAPS + 1
_FAULTS = 4
_TERMS = _TAPS + _FAULTS
_ENTRY = 6.0  # a term that is only noise explains this many times the mean square error once in 400 frames
_ENTRY_AMONG_OTHERS = 2.0  # once there are clear echoes, small taps are likely to be real too
_MAX_SWEEPS = 40
_CONVERGED = 0.3  # a sweep that gains less than this many mean square errors is the last
_OVERLAP_REMOVED = 0.999  # not all, so that rounding errors are never all that is left to fit


@inner
def _faults(filtered: IQ, phases: Singles, offset: float, delays: Reals) -> IQ:
    """(4, symbols): what the radios add, each up to a factor. Leakage, DC, transmitter's image, receiver's image.

    The transmitter's faults follow the carrier. The receiver's stand still until the mixer turns them.
    """
    faults, received = np.empty((_FAULTS, len(phases)), np.complex64), filtered[PAD_SYMBOLS:]
    leakage, dc = faults[0], faults[1]
    for index in range(len(phases)):
        leakage[index], dc[index] = phasor(phases[index]), 1
    for block in range(len(delays)):
        first = max(block * CLOCK_BLOCK - PAD_SYMBOLS, 0)
        rotate(dc[first : (block + 1) * CLOCK_BLOCK - PAD_SYMBOLS], -offset * (first + delays[block]), -offset)
    for radio in range(2):
        tone, image = faults[radio], faults[2 + radio]
        for index in range(len(phases)):
            image[index] = received[index].conjugate() * tone[index] * tone[index]
    return faults


@inner
def _source(term: int, filtered: IQ, faults: IQ) -> IQ:
    return filtered[PAD_SYMBOLS - REACH + term :] if term < _TAPS else faults[term - _TAPS]


@inner
def _fit(terms: IQ, residual: IQ, weights: IQ) -> tuple[int, float]:
    """Weight the rows of `terms` to add up to `residual`, by coordinate descent with a threshold.

    Returns the number of terms kept, and the error that those besides the centre tap removed over what is left.
    """
    known, energies = len(residual), np.empty(_TERMS, np.float64)
    for term in range(_TERMS):
        weights[term], energies[term] = 0, correlate(terms[term], terms[term]).real + TINY
    error = first_error = 1.0
    kept, entry = 0, _ENTRY
    for sweep in range(_MAX_SWEEPS):
        gained, kept, taps = 0.0, 0, 0
        for turn in range(_TERMS):
            term = (turn + REACH) % _TERMS
            weight = weights[term] + correlate(residual, terms[term]) * np.float32(1 / energies[term])
            if term == REACH or power(weight) * energies[term] > entry * error:
                kept += 1
                taps += term < _TAPS
            else:
                weight = np.complex64(0)
            change, weights[term] = weights[term] - weight, weight
            if power(change) > 0:
                add_scaled(residual, change, terms[term])
                error = correlate(residual, residual).real / known + TINY
                if sweep == turn == 0:
                    first_error = error
                else:
                    gained += power(change) * energies[term]
        if taps > 2 and entry == _ENTRY:
            entry = _ENTRY_AMONG_OTHERS
        elif gained < _CONVERGED * error:
            break
    return kept, first_error / error - 1


@kernel
def equalise(filtered: IQ, cover: IQ, phases: Singles, offset: float, delays: Reals) -> tuple[IQ, float, float]:
    """The frame's symbols, still turned by `phases`.

    Also returns the terms fitted besides the gain, per known symbol, and the distortion they removed over the noise.
    """
    faults, known = _faults(filtered, phases, offset, delays), known_count(len(cover))
    terms, wanted = np.empty((_TERMS, known), np.complex64), np.empty(known, np.complex64)
    for term in range(_TERMS):
        gather_known(_source(term, filtered, faults), terms[term])
    gather_known(cover, wanted)
    for index in range(known):
        wanted[index] *= terms[_LEAKAGE, index]
    # At a small carrier offset the two tones are nearly alike, which would stall the descent.
    overlap = correlate(terms[_DC], terms[_LEAKAGE]) * np.float32(-_OVERLAP_REMOVED / known)
    add_scaled(terms[_DC], overlap, terms[_LEAKAGE])
    weights = np.empty(_TERMS, np.complex64)
    kept, removed = _fit(terms, wanted, weights)
    weights[_LEAKAGE] += overlap * weights[_DC]

    equalised = np.empty(len(cover), np.complex64)
    for index in range(len(cover)):
        equalised[index] = 0
    for term in range(_TERMS):
        if power(weights[term]) > 0:
            add_scaled(equalised, weights[term], _source(term, filtered, faults))
    return equalised, (kept - 1) / known, removed
