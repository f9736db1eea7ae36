"""Each symbol's carrier phase, which wanders, and its delay, which the sample clock moves along a straight line."""

import math

import numpy as np

from firmware_interface.samples import IQ
from testbed.phy.modem.kernels import TINY, TURN, Reals, Singles, angle_turns, kernel, phasor, power
from testbed.phy.modem.smoothing import MEASURED, SMOOTHED, TIME, TRACK_ROWS, VARIANCE, filter_angle, smooth_angle
from testbed.phy.ofdm.layout import Layout
from testbed.phy.ofdm.windows import Lock, turn_back

MAX_CLOCK_ERROR = 250e-6
_CLOCK_SPREAD = 50e-6  # the clock error's standard deviation before any is measured
_RATE_VARIANCE = 0.02**2  # of the offset that the training leaves, in turns a symbol
_RATE_WANDER = 1e-18  # of that offset, in turns a sample, in each sample
# Turns² a sample. At 4 MS/s these are linewidths from 0.003 Hz to 3 kHz.
_LEAST_WANDER = 1e-10
_WANDER_FACTOR = 4.0
_WANDER_STEPS = 11
_MAX_PASSES = 6
_SETTLED = 0.01  # the error, as a share of the noise, that a move of the delays may leave for want of another pass


class Tracker:
    """Straightens one grid in place, and keeps the sum of what it took off."""

    def __init__(self, grid: IQ, lock: Lock, layout: Layout) -> None:
        self._grid, self._lock, self._layout = grid, lock, layout
        self.phases, self.late = np.zeros(len(grid)), np.zeros(len(grid))
        self._wander = 0.0
        self.phase_variance = 0.0
        """What is left in each symbol, in radians²."""

    def follow(self, expected: IQ, channel: IQ, noise: Singles, snr: float, decided: bool = False) -> None:
        """Line the grid up with `channel` times `expected`, which is zero where nothing is known.

        Decisions follow the noise, so with `decided` the phase noise stays as the pilots showed it.
        """
        lock, centre, length = self._lock, self._layout.centre, self._layout.symbol_samples
        for _ in range(_MAX_PASSES):
            phases, late = np.empty(len(self.phases)), np.empty(len(self.phases))
            sums = _measure(self._grid, expected, channel, noise, centre)
            self._wander, self.phase_variance = _smooth_phases(
                sums, self.phases, self._wander if decided else 0.0, length, phases
            )
            first, stretch = _fit_delays(sums, phases, len(channel), length, lock.clock_error, late)
            lock.start, lock.clock_error = lock.start - first, lock.clock_error - stretch
            turn_back(self._grid, phases, late, centre)
            self.phases += phases
            self.late += late
            # A slope across the band disturbs the phases that were measured with it, by about a tenth of its size.
            edge_radians = TURN * stretch * length * len(late) * centre / len(channel)
            if (edge_radians / 10) ** 2 * max(snr, 10) < _SETTLED:
                break

    def offset_left(self) -> float:
        """The carrier offset that the phases show, in turns a sample."""
        return (self.phases.item(-1) - self.phases.item(0)) / ((len(self.phases) - 1) * self._layout.symbol_samples)


# What `_measure` sums over each symbol, by row. A cell's match is what arrived times the conjugate of what was
# expected, over the noise. Its weight is its expected SNR. Its lever is its subcarrier less the weighted mean.
_MATCH, _WEIGHT, _LEVERED_MATCH, _INERTIA = range(4)


@kernel
def _measure(grid: IQ, expected: IQ, channel: IQ, noise: Singles, centre: int) -> IQ:
    size = len(channel)
    matched, snrs = np.empty(size, np.complex64), np.empty(size, np.float32)
    for column in range(size):
        matched[column] = channel[column].conjugate() * (np.float32(1) / noise[column])
        snrs[column] = power(channel[column]) / noise[column]
    sums = np.empty((4, len(grid)), np.complex128)
    for symbol in range(len(grid)):
        row, sent = grid[symbol], expected[symbol]
        real = imaginary = levered_real = levered_imaginary = weight = moment = inertia = np.float32(0)
        for column in range(size):
            match = row[column] * sent[column].conjugate() * matched[column]
            subcarrier, snr = np.float32(np.int32(column - centre)), power(sent[column]) * snrs[column]
            real, imaginary = real + match.real, imaginary + match.imag
            levered_real += subcarrier * match.real
            levered_imaginary += subcarrier * match.imag
            weight, moment, inertia = weight + snr, moment + subcarrier * snr, inertia + subcarrier * subcarrier * snr
        total, mean = complex(float(real), float(imaginary)), moment / (weight + TINY)
        sums[_MATCH, symbol], sums[_WEIGHT, symbol] = total, weight
        sums[_LEVERED_MATCH, symbol] = complex(levered_real, levered_imaginary) - mean * total
        sums[_INERTIA, symbol] = max(inertia - mean * moment, 0.0)
    return sums


@kernel
def _smooth_phases(sums: IQ, taken: Reals, wander: float, length: int, phases: Reals) -> tuple[float, float]:
    """Fill `phases` with what is left after those `taken`. Returns the wander a symbol and the phases' variance.

    A `wander` of zero asks for the likeliest.
    """
    track, rate_wander = np.empty((TRACK_ROWS, len(phases)), np.float64), _RATE_WANDER * length * length * length
    for symbol in range(len(phases)):
        match = sums[_MATCH, symbol]
        # A match that noise has made small says little, and one that interference has made large says no more.
        weight = min(abs(match), 2 * sums[_WEIGHT, symbol].real)
        track[TIME, symbol], track[MEASURED, symbol] = symbol, taken[symbol] + angle_turns(match)
        track[VARIANCE, symbol] = 1 / (2 * TURN * TURN * weight + 1e-9)
    if not wander:
        least_cost = 1e300
        for step in range(_WANDER_STEPS):
            tried = _LEAST_WANDER * length * _WANDER_FACTOR**step
            cost = filter_angle(track, tried, _RATE_VARIANCE, rate_wander)
            if cost < least_cost:
                wander, least_cost = tried, cost
    filter_angle(track, wander, _RATE_VARIANCE, rate_wander)
    smooth_angle(track)
    for symbol in range(len(phases)):
        phases[symbol] = track[SMOOTHED, symbol] - taken[symbol]
    variance = 1 / (2 * TURN * TURN * sums[_WEIGHT, len(phases) - 1].real + 1e-9)
    return wander, TURN * TURN * variance / math.sqrt(1 + 4 * variance / (wander + TINY))


@kernel
def _fit_delays(
    sums: IQ, phases: Reals, size: int, length: int, clock_error: float, late: Reals
) -> tuple[float, float]:
    """Fill `late` with the line that fits the symbols' slopes. Returns its start, and its rise in a sample."""
    radians = TURN / size  # at each subcarrier, for a window one sample late
    weight = moment = inertia = error = levered_error = 0.0
    for symbol in range(len(phases)):
        time, turn = float(symbol * length), phasor(np.float32(phases[symbol] - np.rint(phases[symbol])))
        precision = 2 * radians * radians * sums[_INERTIA, symbol].real
        pull = 2 * radians * (sums[_LEVERED_MATCH, symbol] * turn.conjugate()).imag
        weight, moment, inertia = weight + precision, moment + precision * time, inertia + precision * time * time
        error, levered_error = error + pull, levered_error + pull * time
    mean_time, prior = moment / (weight + TINY), 1 / _CLOCK_SPREAD**2
    stretch = (levered_error - mean_time * error + prior * clock_error) / (inertia - mean_time * moment + prior)
    stretch = min(max(stretch, clock_error - MAX_CLOCK_ERROR), clock_error + MAX_CLOCK_ERROR)
    first = min(max(error / (weight + TINY) - stretch * mean_time, -1.0), 1.0)
    for symbol in range(len(phases)):
        late[symbol] = first + stretch * symbol * length
    return first, stretch
