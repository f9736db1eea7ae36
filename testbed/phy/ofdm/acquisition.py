"""From a capture to each burst's carrier offset, its strongest path and the place of its FFT windows."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import (
    TINY,
    Reals,
    Singles,
    add_scaled,
    angle_turns,
    average,
    called_once,
    correlate,
    kernel,
    phasor,
    power,
    rotate,
)
from testbed.phy.ofdm.detection import find_training
from testbed.phy.ofdm.layout import Layout
from testbed.phy.ofdm.windows import OfdmLock

MAX_OFFSET = 0.16  # turns a sample: 50 ppm of 5.5 GHz at 1.7 MS/s
_MIN_SCORE = 7.0  # noise scores 1 at each offset tried, and a clean burst nearly 1 for each subcarrier
_FINE_BINS = 4  # to a subcarrier, in the search for the offset
_FINE_DELAYS = 2  # to a sample, in the impulse response
_ECHO_OVER_FLOOR = 6.0  # noise passes it at one delay in 400
_USUAL_LEAD = 0.375  # of the prefix: enough for a pulse's early tail, and more for echoes that are below the noise
_WEAKEST = 1e-6  # a burst's level beside the capture's peak, below which single precision could overflow
_BATCH = 32  # candidates that share each call of the FFT


class Acquirer:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        training = layout.plan(layout.opening_symbols).scrambling[0]
        self._steps = training[1 : layout.used + 1] * training[: layout.used].conj()
        # Without a taper, each path's sidelobes would pass for echoes.
        taper = np.pad(np.hanning(layout.used + 3)[1:-1], (0, layout.subcarriers - layout.used - 1))
        self._matched = (training.conj() * taper).astype(np.complex64)
        spare_band = (1 - layout.used / layout.subcarriers) / 2
        self._most_turns = math.ceil(max(MAX_OFFSET, spare_band) * layout.symbol_samples)

    def locks(self, iq: IQ, peak: float) -> Iterator[OfdmLock]:
        """Lock to each of this layout's trainings in `iq`, in order. `peak` is the largest I or Q."""
        length, symbols = self._layout.symbol_samples, self._layout.training_symbols
        starts, turns = find_training(iq, 1 / peak, length, symbols - 1)
        for first in range(0, len(starts), _BATCH):
            yield from self._lock(iq, peak, starts[first : first + _BATCH], turns[first : first + _BATCH])

    def _lock(self, iq: IQ, peak: float, starts: NDArray[np.int64], turns: Reals) -> Iterator[OfdmLock]:
        layout, size, length = self._layout, self._layout.subcarriers, self._layout.symbol_samples
        folded, mixes = np.zeros((len(starts), size), np.complex64), np.zeros((len(starts), 3), np.complex64)
        _fold(iq, peak, starts, turns, layout.training_signs, layout.prefix, layout.centre, folded, mixes)
        spectra, scores = fft.fft(folded, _FINE_BINS * size), np.empty(len(starts))
        _add_whole_turns(spectra, self._steps, length, self._most_turns, turns, scores, folded)
        responses = fft.ifft(fft.fft(folded) * self._matched, _FINE_DELAYS * size)
        for start, turn, score, response, mix in zip(
            starts.tolist(), turns.tolist(), scores.tolist(), responses, mixes, strict=True
        ):
            if score >= _MIN_SCORE:
                delay, lead = _place_window(response, layout.prefix)
                delay = (delay - layout.prefix // 2 + size / 2) % size - size / 2
                yield OfdmLock(start + delay, turn / length, lead, mix)


@kernel
def _fold(
    iq: IQ,
    peak: float,
    starts: NDArray[np.int64],
    turns: Reals,
    signs: Singles,
    prefix: int,
    centre: int,
    folded: IQ,
    mixes: IQ,
) -> None:
    """Add each candidate's training symbols up in phase into `folded`, in windows that start half a prefix early.

    This also refines `turns`, the carrier's turn in one symbol, and fills `mixes` with each one's `OfdmLock.mix`.
    """
    size = folded.shape[1]
    length, windows = size + prefix, np.empty((len(signs), size), np.complex64)
    for candidate in range(len(starts)):
        samples = iq[starts[candidate] + prefix - prefix // 2 :]
        mean = average(samples[: len(signs) * length - prefix])
        for symbol in range(len(signs)):
            source, weight = samples[symbol * length :], signs[symbol] * np.float32(1 / peak)
            for index in range(size):
                windows[symbol, index] = (source[index] - mean) * weight
        flat = windows.reshape(-1)
        scale = 1 / (math.sqrt(correlate(flat, flat).real / len(flat)) + _WEAKEST)
        mixes[candidate, 0], mixes[candidate, 2] = scale / peak, -scale / peak * mean
        turn, lag = turns[candidate], 1
        while lag < len(signs) - 1:  # each lag resolves the next one's ambiguity
            total = correlate(flat[lag * size :], flat[: len(flat) - lag * size])
            turn += angle_turns(complex(total * phasor(np.float32(-turn * lag)))) / lag
            lag *= 2
        for symbol in range(len(signs)):
            add_scaled(folded[candidate], np.complex64(scale * phasor(np.float32(-turn * symbol))), windows[symbol])
        rotate(folded[candidate], 0.0, centre / size - turn / length)
        turns[candidate] = turn


@kernel
def _add_whole_turns(spectra: IQ, steps: IQ, length: int, most: int, turns: Reals, scores: Reals, folded: IQ) -> None:
    """Add the carrier's whole turns in a symbol to `turns`, take them off `folded`, and fill in their `scores`."""
    for candidate in range(len(turns)):
        whole_turns, scores[candidate] = _whole_turns(spectra[candidate], steps, length, most)
        turns[candidate] += whole_turns
        rotate(folded[candidate], 0.0, -whole_turns / length)


@called_once
def _whole_turns(spectrum: IQ, steps: IQ, length: int, most: int) -> tuple[int, float]:
    """The carrier's whole turns in a symbol of `length` samples, and their score.

    The steps from each subcarrier to the next hardly depend on the channel, and match the training's at one shift.
    """
    size = len(spectrum) // _FINE_BINS
    measured, mean_size = np.empty((_FINE_BINS, 2 * size), np.complex64), np.float32(TINY)
    for index in range(len(spectrum)):
        following = index + _FINE_BINS - len(spectrum) * (index + _FINE_BINS >= len(spectrum))
        step = spectrum[following] * spectrum[index].conjugate()
        measured[index % _FINE_BINS, index // _FINE_BINS] = step
        mean_size += math.sqrt(power(step)) / np.float32(len(spectrum))
    for row in measured:
        for index in range(size):  # limited, so that a tone does not decide; and twice, since the spectrum wraps
            limit = np.float32(1) / np.maximum(np.sqrt(power(row[index])), mean_size)
            row[index] = row[size + index] = row[index] * limit
    best_turns, best, energy = 0, np.float32(0), TINY
    for turns in range(-most, most + 1):
        shift = math.floor(turns * len(spectrum) / length + 0.5) % len(spectrum)
        shifted = measured[shift % _FINE_BINS, shift // _FINE_BINS : shift // _FINE_BINS + len(steps)]
        score = power(correlate(shifted, steps))
        if score > best:
            best_turns, best, energy = turns, score, correlate(shifted, shifted).real
    return best_turns, float(best) / energy


@kernel
def _place_window(response: IQ, prefix: int) -> tuple[float, float]:
    """The strongest path's delay in a circular impulse response, and the `OfdmLock.lead` with least interference."""
    count, strongest = len(response), 0
    for index in range(count):
        if power(response[index]) > power(response[strongest]):
            strongest = index
    powers, middle = np.empty(count, np.float32), count // 2
    for index in range(count):
        powers[index] = power(response[(index + strongest + middle) % count])
    below, top, above = math.sqrt(powers[middle - 1]), math.sqrt(powers[middle]), math.sqrt(powers[middle + 1])
    between = 0.5 * (above - below) / (2 * top - above - below + TINY)
    floor = 0.0
    for index in range(count // 4):  # echoes come late, so the earliest quarter holds only noise
        floor += powers[index] / (count // 4)
    # A path interferes in proportion to its power and to how far it lies outside the prefix. Where several leads
    # are as good, the usual one wins.
    costs = np.empty(prefix + 1, np.float64)
    for lead in range(prefix + 1):
        costs[lead] = floor * abs(lead - _USUAL_LEAD * prefix) / (prefix + 1)
    for index in range(count):
        if powers[index] > _ECHO_OVER_FLOOR * floor:
            for lead in range(prefix + 1):
                place = lead + (index - middle) / _FINE_DELAYS
                costs[lead] += powers[index] * max(-place, place - prefix, 0.0)
    best = 0
    for lead in range(prefix + 1):
        if costs[lead] < costs[best]:
            best = lead
    return (strongest + between) / _FINE_DELAYS, float(best)
