"""From roughly found training symbols to the carrier offset, the strongest path and the place of the FFT window."""

import math

import numpy as np
from scipy import fft

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import (
    TINY,
    Singles,
    add_scaled,
    angle_turns,
    average,
    correlate,
    kernel,
    phasor,
    power,
    rotate,
)
from testbed.phy.ofdm.layout import Layout
from testbed.phy.ofdm.windows import Lock, cut

MAX_OFFSET = 0.16  # turns a sample: 50 ppm of 5.5 GHz at 1.7 MS/s
_MIN_SCORE = 7.0  # noise scores 1 at each offset tried, and a clean burst nearly 1 for each subcarrier
_FINE_BINS = 4  # to a subcarrier, in the search for the offset
_FINE_DELAYS = 2  # to a sample, in the impulse response
_ECHO_OVER_FLOOR = 6.0  # noise passes it at one delay in 400
_WEAKEST = 1e-6  # a burst's level beside the capture's peak, below which single precision could overflow


class Acquirer:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        training = layout.plan(layout.opening_symbols).cover[0]
        self._steps = training[1 : layout.used + 1] * training[: layout.used].conj()
        # Without a taper, each path's sidelobes would pass for echoes.
        taper = np.pad(np.hanning(layout.used + 3)[1:-1], (0, layout.subcarriers - layout.used - 1))
        self._matched = (training.conj() * taper).astype(np.complex64)
        spare_band = (1 - layout.used / layout.subcarriers) / 2
        self._most_turns = math.ceil(max(MAX_OFFSET, spare_band) * layout.symbol_samples)

    def lock(self, iq: IQ, peak: float, start: int, turn: float) -> Lock | None:
        """From a candidate of `find_training`. None if it is not this layout's training."""
        layout, size, length = self._layout, self._layout.subcarriers, self._layout.symbol_samples
        lead = layout.prefix // 2
        mix = _levelling(iq[start + length // 2 : start + layout.training_symbols * length], peak)
        lock = Lock(float(start), turn / length, float(lead), mix)
        windows, _ = cut(iq, lock, layout, layout.training_symbols, mix[None])
        folded = np.zeros(_FINE_BINS * size, np.complex64)
        turn += _fold(windows[0], layout.training_signs, folded[:size])
        whole_turns, score = _whole_turns(fft.fft(folded), self._steps, length, self._most_turns)
        if score < _MIN_SCORE:
            return None
        offset = (turn + whole_turns) / length
        _shift(folded[:size], lock.offset - offset)
        response = fft.ifft(fft.fft(folded[:size]) * self._matched, _FINE_DELAYS * size)
        delay, best_lead = _place_window(response, layout.prefix)
        return Lock(start + (delay - lead + size / 2) % size - size / 2, offset, best_lead, mix)


@kernel
def _levelling(samples: IQ, peak: float) -> IQ:
    """The `Lock.mix` that gives these samples zero mean and unit power."""
    mean, energy = average(samples), np.float32(0)
    for index in range(len(samples)):
        energy += power((samples[index] - mean) * np.float32(1 / peak))
    scale = 1 / (peak * (math.sqrt(energy / len(samples)) + _WEAKEST))
    mix = np.zeros(3, np.complex64)
    mix[0], mix[2] = scale, -scale * mean
    return mix


@kernel
def _fold(windows: IQ, signs: Singles, folded: IQ) -> float:
    """Add the training symbols up in phase. Returns the carrier's turn in a symbol, found over ever longer lags."""
    turn, lag = 0.0, 1
    while lag < len(signs) - 1:
        total = np.complex64(0)
        for symbol in range(lag, len(signs)):
            total += correlate(windows[symbol], windows[symbol - lag]) * signs[symbol] * signs[symbol - lag]
        turn += angle_turns(complex(total * phasor(np.float32(-turn * lag)))) / lag
        lag *= 2
    for symbol in range(len(signs)):
        add_scaled(folded, signs[symbol] * phasor(np.float32(-turn * symbol)), windows[symbol])
    return turn


@kernel
def _shift(samples: IQ, turns_a_sample: float) -> None:
    rotate(samples, 0.0, turns_a_sample)


@kernel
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
            limit = np.float32(1) / max(math.sqrt(power(row[index])), mean_size)
            row[index] = row[size + index] = row[index] * limit
    best_turns, best, energy = 0, np.float32(0), TINY
    for turns in range(-most, most + 1):
        shift = math.floor(turns * len(spectrum) / length + 0.5) % len(spectrum)
        shifted = measured[shift % _FINE_BINS, shift // _FINE_BINS : shift // _FINE_BINS + len(steps)]
        score = power(correlate(shifted, steps))
        if score > best:
            best_turns, best, energy = turns, score, correlate(shifted, shifted).real
    return best_turns, best / energy


@kernel
def _place_window(response: IQ, prefix: int) -> tuple[float, float]:
    """The strongest path's delay in a circular impulse response, and the `Lock.lead` with the least interference."""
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
    # A path interferes in proportion to its power and to how far it lies outside the prefix. Where several places
    # are as good, the strongest path goes a quarter into the prefix, which leaves room for echoes below the noise.
    costs = np.empty(prefix + 1, np.float64)
    for lead in range(prefix + 1):
        costs[lead] = floor * abs(lead - prefix / 4) / (prefix + 1)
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
