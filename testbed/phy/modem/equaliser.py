"""A sparse least-squares equaliser that also cancels DC, LO leakage and both radios' IQ images.

It is fitted to the known symbols only. A term stays only if it explains clearly more than noise would, so that a
flat channel pays nothing for taps it does not need.
"""

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.framing import gather_known, known_count
from testbed.phy.modem.kernels import (
    TINY,
    Reals,
    Singles,
    add_scaled,
    called_once,
    clear,
    correlate,
    dot,
    inner,
    kernel,
    phasor,
    power,
)
from testbed.phy.modem.timing import CLOCK_BLOCK, PAD_SYMBOLS

REACH = 7  # taps on each side of the centre
_TAPS = 2 * REACH + 1
_LEAKAGE, _DC = _TAPS, _TAPS + 2  # each is followed by its radio's image
_TERMS = _TAPS + 4
_ENTRY = 6.0  # a term that is only noise explains this many times the mean square error once in 400 frames
_ENTRY_AMONG_OTHERS = 2.0  # once there are clear echoes, small taps are likely to be real too
_MAX_SWEEPS = 40
_CONVERGED = 0.3  # a sweep that gains less than this many mean square errors is the last
_OVERLAP_REMOVED = 0.999  # not all, so that rounding errors are never all that is left to fit


@called_once
def _mixer_phases(symbols: int, offset: float, delays: Reals) -> Singles:
    """The phase by which mixing down turned each symbol, and with it the receiver's DC."""
    phases = np.empty(symbols, np.float32)
    for block in range(len(delays)):
        first = max(block * CLOCK_BLOCK - PAD_SYMBOLS, 0)
        part, turns = phases[first : (block + 1) * CLOCK_BLOCK - PAD_SYMBOLS], -offset * (first + delays[block])
        base = np.float32(turns - np.rint(turns))
        for index in range(len(part)):
            part[index] = base - np.float32(offset) * np.float32(np.int32(index))
    return phases


@inner
def _tone_and_image(received: IQ, phases: Singles) -> tuple[IQ, IQ]:
    """What a radio adds, each up to a factor: a tone at its own carrier, and an image of the signal about it."""
    tone, image = np.empty(len(phases), np.complex64), np.empty(len(phases), np.complex64)
    for index in range(len(phases)):
        tone[index] = phasor(phases[index])
    for index in range(len(phases)):
        image[index] = received[index].conjugate() * tone[index] * tone[index]
    return tone, image


@inner
def _quarter_turn_back(interleaved: Singles, turned: Singles) -> None:
    """Fill `turned` with the values times -j. A correlation is then two real dot products, which is twice as fast."""
    for index in range(len(interleaved) // 2):
        turned[2 * index], turned[2 * index + 1] = interleaved[2 * index + 1], -interleaved[2 * index]


@called_once
def _fit(terms: IQ, rows: Singles, residual: IQ, interleaved: Singles, weights: IQ) -> tuple[int, float]:
    """Weight the rows of `terms` to add up to `residual`, by coordinate descent with a threshold.

    `rows` and `interleaved` are those two as interleaved I and Q.
    Returns the number of terms kept, and the error that those besides the centre tap removed over what is left.
    """
    known, energies = len(residual), np.empty(_TERMS, np.float64)
    turned = np.empty(2 * known, np.float32)
    for term in range(_TERMS):
        weights[term], energies[term] = 0, dot(rows[term], rows[term]) + TINY
    _quarter_turn_back(interleaved, turned)
    error = first_error = 1.0
    kept, entry = 0, _ENTRY
    for sweep in range(_MAX_SWEEPS):
        gained, kept, taps = 0.0, 0, 0
        for turn in range(_TERMS):
            term = (turn + REACH) % _TERMS
            match = np.complex64(complex(dot(interleaved, rows[term]), dot(turned, rows[term])))
            weight = weights[term] + match * np.float32(1 / energies[term])
            if term == REACH or power(weight) * energies[term] > entry * error:
                kept += 1
                taps += term < _TAPS
            else:
                weight = np.complex64(0)
            change, weights[term] = weights[term] - weight, weight
            if power(change) > 0:
                add_scaled(residual, change, terms[term])
                _quarter_turn_back(interleaved, turned)
                error = dot(interleaved, interleaved) / known + TINY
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
def equalise(
    filtered: IQ, scrambling: IQ, prefix: int, phases: Singles, offset: float, delays: Reals, equalised: IQ
) -> tuple[float, float]:
    """Fill `equalised` with the frame's symbols, still turned by `phases`.

    Returns the terms fitted besides the gain, per known symbol, and the distortion they removed over the noise.
    """
    # The transmitter's faults follow the carrier. The receiver's stand still until the mixer turns them.
    radios, known = (phases, _mixer_phases(len(scrambling), offset, delays)), known_count(len(scrambling), prefix)
    terms, wanted = np.empty((_TERMS, known), np.complex64), np.empty(known, np.complex64)
    for tap in range(_TAPS):
        gather_known(filtered[PAD_SYMBOLS - REACH + tap :], prefix, terms[tap])
    known_phases = np.empty(known, np.float32)
    for radio in range(2):
        gather_known(radios[radio], prefix, known_phases)
        tone, image = _tone_and_image(terms[REACH], known_phases)
        for index in range(known):
            terms[_TAPS + 2 * radio, index], terms[_TAPS + 2 * radio + 1, index] = tone[index], image[index]
    gather_known(scrambling, prefix, wanted)
    for index in range(known):
        wanted[index] *= terms[_LEAKAGE, index]
    # At a small carrier offset the two tones are nearly alike, which would stall the descent.
    overlap = correlate(terms[_DC], terms[_LEAKAGE]) * np.float32(-_OVERLAP_REMOVED / known)
    add_scaled(terms[_DC], overlap, terms[_LEAKAGE])
    weights = np.empty(_TERMS, np.complex64)
    kept, removed = _fit(terms, terms.view(np.float32), wanted, wanted.view(np.float32), weights)
    weights[_LEAKAGE] += overlap * weights[_DC]

    clear(equalised)
    for tap in range(_TAPS):
        if power(weights[tap]) > 0:
            add_scaled(equalised, weights[tap], filtered[PAD_SYMBOLS - REACH + tap :])
    for radio in range(2):
        tone_weight, image_weight = weights[_TAPS + 2 * radio], weights[_TAPS + 2 * radio + 1]
        if power(tone_weight) + power(image_weight) > 0:
            tone, image = _tone_and_image(filtered[PAD_SYMBOLS:], radios[radio])
            add_scaled(equalised, tone_weight, tone)
            add_scaled(equalised, image_weight, image)
    return (kept - 1) / known, removed
